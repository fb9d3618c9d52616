"""Made-up tables, and short ways to read them."""

import random

import polars as pl

from broadloom import tables

HEADER = ["area", "rooms", "city", "listed", "sold", "price"]


def houses(n=40, seed=0):
    rng = random.Random(seed)
    return [
        [
            f"{rng.uniform(-500, 4000):.2f}",
            str(rng.randint(1, 6)),
            rng.choice(["Paris", "Orléans", "New York"]),
            f"2024-{rng.randint(1, 12):02}-{rng.randint(1, 28):02}",
            rng.choice(["yes", "no"]),
            f"{rng.uniform(10, 900):.1f}",
        ]
        for _ in range(n)
    ]


def as_csv(rows, separator=",", end="\n"):
    return "".join(separator.join(row) + end for row in rows)


def write(folder, content, name="data.csv"):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def load(source, target=None, names=None, **request):
    return tables.load(tables.open_table(source, names=names), tables.Request(target, **request))


def read(source, schema, **options):
    return pl.concat(tables.read(tables.open_table(source, like=schema), schema, **options))


def column(values, name="x", **hint):
    """The first field of a column of values, and the typed values with None for blanks."""
    schema, frame = load({name: values}, hints={name: tables.Hint(**hint)})
    field = schema.fields[0]
    return field, plain(frame[field.key])


def plain(series):
    return [None if value != value else value for value in series.to_list()]
