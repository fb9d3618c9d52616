"""One member while it trains: its state on the device, and the chunks that it takes from a slab."""

import math
import time
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from broadloom.arrays import leaves
from broadloom.columns import Encoder
from broadloom.optimizers.settings import Optimizer
from broadloom.optimizers.transformations import Rule
from broadloom.training.batching import Dealer
from broadloom.training.encoded_rows import FOLD, RowEncoder
from broadloom.training.jobs import Course, Job, Result
from broadloom.training.row_cache import Page
from broadloom.training.step import Chunk, Part, Program, Settings, State, Unknown

DROP = 0.25
"""What each plateau multiplies the learning rate by."""
_FIXED_BYTES = 2 << 20
"""Steps never pass over a whole fixed table, so it can be padded generously."""


@dataclass
class Clock:
    """The time that a run may take, by `time.time()` so that workers can read it too."""

    start: float
    deadline: float = math.inf

    def progress(self) -> float:
        return (time.time() - self.start) / max(self.deadline - self.start, 1e-9)


@dataclass
class Trainee:
    course: Course
    valid: int | None
    seed: int
    state: State
    settings: Settings
    result: Result = field(default_factory=Result)
    planned: int = 1
    """How many steps the whole course has."""
    out_of_time: bool = False
    lane: int = 0

    @property
    def exhausted(self) -> bool:
        return self.result.done or self.out_of_time or self.result.steps >= self.planned

    @property
    def cut_short(self) -> bool:
        """Whether the clock ended its course."""
        return self.out_of_time and not self.result.done and self.result.steps < self.planned

    @property
    def progress(self) -> float:
        return 1.0 if self.exhausted else self.result.steps / self.planned

    def rates(self, progress: np.ndarray) -> np.ndarray:
        return self.course.rates(progress) * DROP**self.result.drops

    def chunks(
        self, page: Page, visit: tuple[int, ...], dealer: Dealer, clock: Clock, stopping: Callable[[], bool]
    ) -> Iterator[Chunk]:
        """The rest of one shuffled pass over the slab's training rows, until `stopping()`."""
        order = np.arange(len(page.folds)) if self.valid is None else np.flatnonzero(page.folds != self.valid)
        np.random.default_rng([self.seed, *visit]).shuffle(order)
        most, batch, _ = dealer.shape
        for start in range(self.result.slab_steps * batch, len(order), most * batch):
            if self.exhausted or stopping():
                return
            count = min(most, math.ceil((len(order) - start) / batch), self.planned - self.result.steps)
            # The last batch is filled up with real rows of weight 0, so that batch normalisation stays sound.
            chosen = order.take(np.arange(start, start + count * batch), mode="wrap")
            rows = dealer(page, chosen, len(order) - start)
            elapsed = clock.progress()
            self.out_of_time = elapsed >= 1
            progress = np.clip((self.result.steps + 0.5 + np.arange(most)) / self.planned, min(elapsed, 0.99), 1)
            yield Chunk(
                rows, self.rates(progress).astype(np.float32), np.array([self.result.steps % 2**30, count], np.int32)
            )
            self.result.steps += count
            self.result.slab_steps += count

    def freeze(self, rows: Mapping[str, np.ndarray]) -> None:
        """Keep the marked rows of these guarded tables from learning."""
        for name, frozen in rows.items():
            bits = np.packbits(~frozen)
            self.settings.trainable[name][: len(bits)] = bits

    def add(self, totals: Any) -> None:
        loss, weight = np.asarray(totals).tolist()
        self.result.totals = self.result.totals[0] + loss, self.result.totals[1] + weight


def prepare(
    network: Any,
    loss: Any,
    row_encoder: RowEncoder,
    sample: np.ndarray,
    job: Job,
    batch: int,
    rows: int,
    seed: int,
    guarded: Collection[str] = (),
) -> tuple[Program, Trainee]:
    """A member before its first step, with its state still on the host. `sample` holds some of the `rows` rows.

    The tables of the `guarded` groups get a mask of the rows that may learn, which at first allows all.
    """
    encoder, rng = row_encoder.encoder, np.random.default_rng([seed, job.seed])
    encoded = row_encoder.layout.unpack(sample)
    start = {
        name: job.tables[name] if name in job.tables else g.initial(rng) for name, g in encoder.lookup_tables.items()
    }
    blocks = encoder.blocks(encoded, start, lambda table, ids: table[(ids, encoded[FOLD]) if table.ndim == 3 else ids])
    params = job.init(blocks, rng) if job.init else network.init(blocks, row_encoder.objective, rng)

    state, parts, table_rules, numbers = State({}, {}, {}, {}), [], [], {}
    for name, tree in params.items():
        optimizer = Optimizer("sgd") if job.tables_only else job.optimizers[name]
        part = Part.of(name, Rule.of(optimizer), tree)
        numbers[name] = _floats({"learning_rate": 0} if job.tables_only else optimizer.settings)
        if part.rule.kind == "adamw":  # biases and scales do not decay
            decay = np.concatenate([np.full(value.size, value.ndim > 1) for value in leaves(tree).values()])
            numbers[name]["weight_decay"] = numbers[name]["weight_decay"] * decay
        state.params[name] = part.pack(tree)
        state.moments[name] = part.rule.init(numbers[name], state.params[name])
        parts.append(part)
    for name, group in encoder.lookup_tables.items():
        if group.role == "fixed":
            continue
        optimizer = job.optimizers.get("embeddings" if group.role == "deep" else "", job.optimizers[group.role])
        rule, numbers[name] = Rule.of(optimizer), _floats(optimizer.settings)
        state.tables[name] = _padded(start[name])
        state.moments[name] = rule.init(numbers[name], state.tables[name])
        if rule.elementwise and group.rows > 1024 + 4 * batch * group.spec.ids(encoded).shape[1]:
            state.scratch[name] = np.zeros(len(state.tables[name]), np.int32)
        table_rules.append((name, rule))

    settings = Settings(
        seed=rng.integers(2**32, dtype=np.uint32),
        optimizers=numbers,
        hyperparameters=_floats(job.hyperparameters),
        loss=row_encoder.objective.settings,
        rows_per_step=np.float32(min(batch, rows)),
        unknown=_unknown(encoder) if job.trains_unknown else {},
        unknown_rate=np.float32(np.clip(0.5 / math.sqrt(rows), 0.002, 0.05)),
        fixed={
            name: _padded(table, _FIXED_BYTES // table[0].nbytes, 1 << 20)
            for name, table in start.items()
            if name not in state.tables
        },
        trainable={name: np.packbits(np.ones(len(state.tables[name]), bool)) for name in guarded},
    )
    program = Program(network, loss, row_encoder.layout, encoder.specs, tuple(parts), tuple(table_rules))
    return program, Trainee(job.course, job.valid, int(rng.integers(2**63)), state, settings)


def _floats(values: Any) -> dict[str, Any]:
    return dict(jax.tree.map(np.float32, dict(values)))


def _padded(table: np.ndarray, least: int = 64, most: int = 65_536) -> np.ndarray:
    """Round a small table's rows up to a power of two, so that slightly different vocabularies share a compilation."""
    spare = (1 << (max(least, len(table)) - 1).bit_length()) - len(table) if len(table) < most else 0
    return np.concatenate([table, np.zeros((spare, *table.shape[1:]), np.float32)]) if spare else table


def _unknown(encoder: Encoder) -> dict[str, Unknown]:
    found = {}
    for name, group in encoder.lookups.items():
        slots = [
            (start + 1, min(column.source.unknown, 1 << 14), zlib.crc32(column.label.encode()))
            for column, start in zip(group.columns, group.starts, strict=True)
        ]
        plain = group.spec.plain
        for key, some in [
            (name, slots[:plain]),
            *((bag, [slot]) for bag, slot in zip(group.bags, slots[plain:], strict=True)),
        ]:
            if any(count for _, count, _ in some):
                first, count, salt = zip(*some, strict=True)
                found[key] = Unknown(np.array(first, np.int32), np.array(count, np.int32), np.array(salt, np.uint32))
    return found
