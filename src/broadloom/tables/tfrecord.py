"""TFRecord files of `tf.train.Example`, without TensorFlow.

Each record is a 64-bit length, the length's checksum, the data and the data's checksum, all little-endian.
"""

import struct
from collections.abc import Iterator
from functools import cache
from itertools import count
from typing import Any

from broadloom import limits
from broadloom.errors import BroadloomError, needs_extra
from broadloom.tables.parts import Stored
from broadloom.tables.records import Record


def examples(stored: Stored) -> Iterator[Record]:
    with needs_extra("tfrecord", f"Reading {stored.path}"):
        import google_crc32c
        from google.protobuf.message import DecodeError

    def checksum(data: bytes) -> bytes:
        crc = google_crc32c.value(data)
        return struct.pack("<I", (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF)

    example = _example_class()
    with stored.open() as stream:
        for number in count(1):
            if not (head := stream.read(12)):
                return
            place = f"{stored.path}, record {number}"
            length = int.from_bytes(head[:8], "little")
            intact = head[8:] == checksum(head[:8])
            if intact and length > limits.MAX_ROW_BYTES:
                raise BroadloomError(f"{place} is past the limit of {limits.MAX_ROW_BYTES >> 20} MiB. Make it smaller.")
            data = stream.read(length) if intact else b""
            if not intact or stream.read(4) != checksum(data):
                raise BroadloomError(f"{place} is cut off or damaged. Copy or write the file again.")
            try:
                features = example.FromString(data).features.feature
            except DecodeError as error:
                raise BroadloomError(f"{place} is not a tf.train.Example. Write the rows in that form.") from error
            yield number, length, {entry.key: _value(entry.value) for entry in sorted(features, key=lambda e: e.key)}


def _value(feature: Any) -> Any:
    values = list(feature.bytes_list.value or feature.float_list.value or feature.int64_list.value)
    if values and isinstance(values[0], bytes):
        values = [value.decode(errors="backslashreplace") for value in values]
    return values if len(values) > 1 else next(iter(values), None)


@cache
def _example_class() -> Any:
    """Declare the messages to protobuf. On the wire, a map is a list of entries and a oneof is optional fields."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    types = descriptor_pb2.FieldDescriptorProto
    one, many = types.LABEL_OPTIONAL, types.LABEL_REPEATED
    messages: dict[str, list[tuple[str, Any, Any]]] = {
        "Bytes": [("value", many, types.TYPE_BYTES)],
        "Floats": [("value", many, types.TYPE_FLOAT)],
        "Ints": [("value", many, types.TYPE_INT64)],
        "Feature": [("bytes_list", one, "Bytes"), ("float_list", one, "Floats"), ("int64_list", one, "Ints")],
        "Entry": [("key", one, types.TYPE_STRING), ("value", one, "Feature")],
        "Features": [("feature", many, "Entry")],
        "Example": [("features", one, "Features")],
    }
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")
    for name, fields in messages.items():
        message = file.message_type.add(name=name)
        for number, (field, label, kind) in enumerate(fields, 1):
            typed = {"type_name": kind} if isinstance(kind, str) else {"type": kind}
            message.field.add(name=field, number=number, label=label, **typed)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))
