"""The feature columns of a user's network that has no `Input` layer, and the order of any such network's inputs."""

from typing import NamedTuple

from broadloom import columns
from broadloom.architectures import default_columns
from broadloom.architectures.custom.network import ALWAYS_ZERO
from broadloom.columns import Column, DatasetStats, Encoder
from broadloom.tables import Schema
from broadloom.tables.schema import ALL_MISSING, CONSTANT


class NetworkInput(NamedTuple):
    position: int
    """In `Blocks.deep()`, or `ALWAYS_ZERO`."""
    name: str


def automatic_columns(stats: DatasetStats, scale_numbers: bool) -> tuple[Column, ...]:
    """The DNN's columns in the table's order, but a column of numbers is one input and never a category as well."""
    number_names = {field.name for field in stats.schema.fields if field.inferred and field.kind == "number"}
    chosen = []
    for column in default_columns.deep(stats):
        source = column.refs()[0]
        if source.name not in number_names:
            chosen.append(column)
        elif source.kind == "number":
            chosen.append(column if scale_numbers else columns.numeric(source.name, "none"))
    table_positions = {field.name: position for position, field in enumerate(stats.schema.fields)}
    return tuple(sorted(chosen, key=lambda column: table_positions[column.refs()[0].name]))


def inputs_in_declared_order(encoder: Encoder) -> list[NetworkInput]:
    """All of the encoder's inputs, in the order in which its columns were given."""
    inputs = encoder.inputs_of("deep")
    return [NetworkInput(position, inputs[position].name) for position in encoder.declared_order().tolist()]


def inputs_of_fixed_width(encoder: Encoder, schema: Schema) -> list[NetworkInput]:
    """The inputs in the table's order, for a network whose width the user chose by counting the table's columns.

    So missing values add no flag, and a column that was left out because it never varies still gives an input.
    """
    by_table_column: dict[str, list[NetworkInput]] = {name: [] for name in schema.layout.names}
    flags = {span.start for span in encoder.block_layout.of_deep() if span.is_missing_flag}
    inputs = encoder.inputs_of("deep")
    for network_input in inputs_in_declared_order(encoder):
        if network_input.position not in flags:
            source = inputs[network_input.position].column.refs()[0]
            by_table_column[source.name].append(network_input)
    for name, reason in schema.left_out.items():
        if reason in (CONSTANT, ALL_MISSING):
            by_table_column[name].append(NetworkInput(ALWAYS_ZERO, name))
    return [network_input for of_column in by_table_column.values() for network_input in of_column]
