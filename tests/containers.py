"""Made-up typed rows, and how each kind of container usually holds them."""

import csv
import datetime
import json
import struct
from dataclasses import dataclass
from zoneinfo import ZoneInfo

import google_crc32c
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import xlsxwriter

BERLIN = ZoneInfo("Europe/Berlin")
START = datetime.datetime(2023, 1, 1)


def _moment(rng):
    return START + datetime.timedelta(days=rng.randrange(700), hours=rng.randint(4, 23), minutes=rng.randrange(60))


# For each type of column, how to draw a value.
TYPES = {
    "dose": lambda rng: rng.randint(1, 900) / 100,
    "ratio": lambda rng: rng.randint(1001, 9999) / 1000,
    "income": lambda rng: rng.randint(1000, 99_000),
    "share": lambda rng: rng.randint(1, 250) / 100,
    "member": lambda rng: rng.random() < 0.5,
    "town": lambda rng: rng.choice(["Köln", "Orléans", "St. Ives", "Average"]),
    "brand_code": lambda rng: rng.randint(1, 6),
    "day": lambda rng: _moment(rng).date(),
    "seen": _moment,
    "stamped": lambda rng: _moment(rng).replace(tzinfo=BERLIN),
    "wait": lambda rng: datetime.timedelta(minutes=rng.randint(1, 4000)),
    "opens": lambda rng: datetime.time(rng.randint(1, 23), rng.randrange(60)),
    "tags": lambda rng: rng.sample(["red", "new", "used", "rare"], rng.randint(1, 3)),
    "home.area": lambda rng: rng.randint(300, 900) / 10,
    "home.city": lambda rng: rng.choice(["York", "Bath"]),
}


def random_rows(rng, names, count):
    """Rows with a tenth of their cells blank, and a label that depends on none of them."""
    rows = [{name: TYPES[name](rng) if rng.random() > 0.1 else None for name in names} for _ in range(count)]
    return [row | {"y": round(rng.gauss(0, 10), 2)} for row in rows]


def nested(row):
    found = {name: value for name, value in row.items() if "." not in name}
    home = {name.partition(".")[2]: value for name, value in row.items() if "." in name}
    return found | ({"home": home if any(home.values()) else None} if home else {})


def as_json(value):
    if isinstance(value, datetime.timedelta):
        return f"PT{value.total_seconds():.0f}S"
    if isinstance(value, datetime.datetime) and value.tzinfo:
        value = value.astimezone(datetime.UTC)
    return value.isoformat()


def json_rows(rows):
    return json.loads(json.dumps([nested(row) for row in rows], default=as_json))


@dataclass(frozen=True)
class Locale:
    """How a spreadsheet exports its cells."""

    separator: str
    marks: str
    dates: str
    truth: tuple[str, str]
    encoding: str

    def spell(self, name, value):
        if value is None:
            return ""
        if isinstance(value, bool):
            return self.truth[value]
        if isinstance(value, int | float):
            text = f"{value:.0%}" if name == "share" else f"{value:,}"
            return text.translate(str.maketrans(",.", self.marks))
        if isinstance(value, datetime.date):
            return value.strftime(self.dates + (" %H:%M" if isinstance(value, datetime.datetime) else ""))
        if isinstance(value, datetime.timedelta):
            return f"{value // datetime.timedelta(hours=1)}:{value.seconds // 60 % 60:02}:00"
        return "|".join(value) if isinstance(value, list) else str(value)

    def write(self, rows, path):
        with path.open("w", newline="", encoding=self.encoding) as file:
            writer = csv.writer(file, delimiter=self.separator)
            writer.writerow(rows[0])
            writer.writerows([self.spell(name, value) for name, value in row.items()] for row in rows)
        return path


AMERICAN = Locale(",", ",.", "%m/%d/%Y", ("FALSE", "TRUE"), "utf-8-sig")
GERMAN = Locale(";", ".,", "%d.%m.%Y", ("FALSCH", "WAHR"), "cp1252")


def write_workbook(rows, path):
    shown = {"share": "0%", "day": "yyyy-mm-dd", "wait": "[h]:mm:ss", "opens": "h:mm"}
    shown |= dict.fromkeys(["seen", "stamped"], "yyyy-mm-dd h:mm")
    with xlsxwriter.Workbook(path, {"remove_timezone": True}) as book:
        sheet = book.add_worksheet()
        for column, name in enumerate(rows[0]):
            style = book.add_format({"num_format": shown.get(name, "General")})
            values = ["|".join(row[name]) if isinstance(row[name], list) else row[name] for row in rows]
            sheet.write(0, column, name)
            sheet.write_column(1, column, values, style)
    return path


def _varint(number):
    number &= 2**64 - 1
    groups = [number >> shift & 0x7F for shift in range(0, max(1, number.bit_length()), 7)]
    return bytes([0x80 | group for group in groups[:-1]] + groups[-1:])


def message(number, content):
    """A field of a protocol buffer that holds bytes or another message."""
    return _varint(number << 3 | 2) + _varint(len(content)) + content


def _feature(values):
    if isinstance(values[0], float):
        return message(2, message(1, struct.pack(f"<{len(values)}f", *values)))
    if isinstance(values[0], int):
        return message(3, message(1, b"".join(map(_varint, values))))
    return message(1, b"".join(message(1, str(value).encode()) for value in values))


def example(row):
    """A `tf.train.Example`, encoded from its definition. A blank is left out."""
    filled = {name: value if isinstance(value, list) else [value] for name, value in row.items() if value is not None}
    entries = (message(1, name.encode()) + message(2, _feature(values)) for name, values in filled.items())
    return message(1, b"".join(message(1, entry) for entry in entries)) if filled else b""


def tfrecord(payloads):
    def checked(data):
        crc = google_crc32c.value(data)
        return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)

    return b"".join(checked(struct.pack("<Q", len(payload))) + checked(payload) for payload in payloads)


def _as_pandas(rows):
    frame = pd.DataFrame(rows)
    return frame.astype({name: "float32" for name in ("dose", "ratio") if name in frame})


def _as_polars(rows):
    return pl.DataFrame([nested(row) for row in rows], infer_schema_length=None)


def _written(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def _pandas_csv(rows, path):
    joined = [row | {"tags": "|".join(row["tags"])} if row.get("tags") else row for row in rows]
    pd.DataFrame(joined, index=range(7, 7 + 3 * len(rows), 3)).to_csv(path)
    return path


def _parquet(rows, path):
    _as_pandas(rows).set_axis([3 * i + i % 2 for i in range(len(rows))]).to_parquet(path)
    return path


# Each takes rows and a path without a suffix, and gives a source.
CONTAINERS = {
    "pandas' CSV": lambda rows, path: _pandas_csv(rows, path.with_suffix(".csv.gz")),
    "American CSV": lambda rows, path: AMERICAN.write(rows, path.with_suffix(".csv")),
    "German CSV": lambda rows, path: GERMAN.write(rows, path.with_suffix(".csv")),
    "workbook": lambda rows, path: write_workbook(rows, path.with_suffix(".xlsx")),
    "Parquet": lambda rows, path: _parquet(rows, path.with_suffix(".parquet")),
    "JSON Lines": lambda rows, path: _written(path.with_suffix(".jsonl"), "\n".join(map(json.dumps, json_rows(rows)))),
    "JSON": lambda rows, path: _written(path.with_suffix(".json"), json.dumps(json_rows(rows), indent=1)),
    "TFRecord": lambda rows, path: _written(path.with_suffix(".tfrecord"), tfrecord(map(example, rows))),
    "pandas": lambda rows, path: _as_pandas(rows),
    "Polars": lambda rows, path: _as_polars(rows),
    "Arrow": lambda rows, path: pa.Table.from_pylist([nested(row) for row in rows]),
    "NumPy": lambda rows, path: np.array(pd.DataFrame(rows, dtype=object).to_records(index=False)),
    "columns": lambda rows, path: {name: [row[name] for row in rows] for name in rows[0]},
    "rows": lambda rows, path: [nested(row) for row in rows],
}
