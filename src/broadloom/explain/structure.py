"""A model's parts and layers as plain values, for the report and for `bl.plots.architecture`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from broadloom import formatting
from broadloom.architectures.summary import LayerSummary
from broadloom.arrays import count_weights
from broadloom.columns import Column, Encoder, LinearScore
from broadloom.columns.embeddings import Lookup
from broadloom.prediction.members import Member

if TYPE_CHECKING:
    from broadloom.model import Model

_NOUNS = {"indicator": "one-hot column", "deep": "embedding", "fixed": "target encoding", "wide": "categorical column"}
"""What a lookup is called, by its role."""


@dataclass(frozen=True)
class Structure:
    """Of an ensemble, `wide` and `deep` describe the member with the most weight."""

    wide: list[LayerSummary]
    deep: list[LayerSummary]
    output: LayerSummary
    members: int
    parameters: int
    """Those that were trained, in all members."""
    crosses: list[str]


def structure(model: "Model") -> Structure:
    task = model.predictor.task
    encoder = model.predictor.encoder
    members = model.predictor.members
    heaviest = max(members, key=lambda member: member.weight)
    wide = _wide_part(encoder, heaviest, task.n_outputs) if encoder.wide else []
    deep = _deep_part(encoder, heaviest, task.n_outputs) if encoder.deep else []
    link = task.presentation.output_layer(heaviest.network.ends_in_exponential)
    output = LayerSummary("Sum" if wide and deep else "Output", link, task.n_outputs)

    in_lookup_tables = _lookup_table_size(encoder, "wide") + _lookup_table_size(encoder, "deep")
    parameters = sum(_trained_size(member) + in_lookup_tables for member in members)
    return Structure(wide, deep, output, len(members), parameters, _crosses(encoder))


def _wide_part(encoder: Encoder, member: Member, n_outputs: int) -> list[LayerSummary]:
    n_ids = sum(lookup.rows for lookup in encoder.lookup_tables.values() if lookup.role == "wide")
    n_weights = count_weights(member.params.get("wide", {})) + _lookup_table_size(encoder, "wide")
    return [
        LayerSummary("Inputs", _count_by_kind(encoder.wide), len(encoder.inputs_of("wide")) + n_ids),
        LayerSummary("Linear", "a weight for each input", n_outputs, n_weights),
    ]


def _deep_part(encoder: Encoder, member: Member, n_outputs: int) -> list[LayerSummary]:
    n_inputs = member.network.input_width(len(encoder.inputs_of("deep")))
    inputs = LayerSummary("Inputs", _count_by_kind(encoder.deep), n_inputs, _lookup_table_size(encoder, "deep"))
    return [inputs, *member.network.describe_layers(member.params.get("deep", {}), n_inputs, n_outputs)]


def _crosses(encoder: Encoder) -> list[str]:
    sources = [column.source for column in encoder.wide + encoder.deep if isinstance(column, Lookup)]
    return list(dict.fromkeys(source.label for source in sources if hasattr(source, "sources")))


def _trained_size(member: Member) -> int:
    return count_weights(member.params) - sum(
        count_weights(member.params["deep"][name]) for name in member.network.frozen
    )


def _lookup_table_size(encoder: Encoder, role: str) -> int:
    return sum(lookup.rows * lookup.dim for lookup in encoder.lookup_tables.values() if lookup.role == role)


def _count_by_kind(columns: Sequence[Column]) -> str:
    """Such as "3 numbers, 2 embeddings"."""
    counts = Counter(_noun(column) for column in columns if not getattr(column, "is_padding", False))
    return ", ".join(formatting.count(number, noun) for noun, number in counts.items())


def _noun(column: Column) -> str:
    if isinstance(column, LinearScore):
        return "linear score"
    return _NOUNS[column.role] if isinstance(column, Lookup) else "number"
