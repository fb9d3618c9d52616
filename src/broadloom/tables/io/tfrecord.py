"""TFRecord files of `tf.train.Example`, without TensorFlow.

Each record is a 64-bit length, the length's checksum, the data and the data's checksum, all little-endian.
"""

import dataclasses
import struct
from collections.abc import Iterator
from functools import cache, partial
from itertools import count
from typing import Any

from broadloom import limits
from broadloom.errors import BroadloomError, needs_extra
from broadloom.tables.io.byte_source import ByteSource
from broadloom.tables.io.read_options import ReadOptions
from broadloom.tables.io.record_files import Record, RecordFragment
from broadloom.tables.parse import cells

_LENGTH_BYTES = 8
_CHECKSUM_BYTES = 4
_HEAD_BYTES = _LENGTH_BYTES + _CHECKSUM_BYTES
_MASK_DELTA = 0xA282EAD8
"""TensorFlow rotates each CRC right by 15 bits, and adds this."""
_EMPTY_RECORD = bytes(_LENGTH_BYTES) + b"\x29\x03\x98\x07"
"""A length of 0, and its checksum."""
_FIRST_TAGS = (b"\x0a", b"\x12")
"""A protocol buffer message starts with the tag of its field 1 or 2."""


def is_tfrecord(start: bytes) -> bool:
    """Whether a file begins with a length below 4 GiB and a protocol buffer, or with an empty record."""
    if start.startswith(_EMPTY_RECORD):
        return True
    high_bytes_of_length = start[_LENGTH_BYTES // 2 : _LENGTH_BYTES]
    first_tag = start[_HEAD_BYTES : _HEAD_BYTES + 1]
    return not any(high_bytes_of_length) and first_tag in _FIRST_TAGS


def open_tfrecord(source: ByteSource, options: ReadOptions) -> RecordFragment:
    """Open a file, and verify all its checksums."""
    fragment = RecordFragment.open(source, partial(_examples, source), "record", options)
    return dataclasses.replace(fragment, float32=True)


def _examples(source: ByteSource) -> Iterator[Record]:
    with needs_extra("tfrecord", f"Reading {source.path}"):
        from google.protobuf.message import DecodeError

    for number, data in enumerate(_payloads(source), 1):
        try:
            example = _example_class().FromString(data)
        except DecodeError as error:
            raise BroadloomError(
                f"{source.path}, record {number} is not a tf.train.Example. Write the rows in that form."
            ) from error
        if example.feature_lists:
            raise BroadloomError(
                f"{source.path}, record {number} is a tf.train.SequenceExample, which Broadloom does not read. "
                "Write each row as a tf.train.Example."
            )
        features = sorted(example.features.feature, key=lambda entry: entry.key)
        yield Record(number, len(data) + _HEAD_BYTES, {entry.key: _value(entry.value) for entry in features})


def _payloads(source: ByteSource) -> Iterator[bytes]:
    """The data of each record, once its checksums are verified."""
    with needs_extra("tfrecord", f"Reading {source.path}"):
        import google_crc32c

    def checksum(data: bytes) -> bytes:
        crc = google_crc32c.value(data)
        rotated = (crc >> 15) | (crc << 17)
        return struct.pack("<I", (rotated + _MASK_DELTA) & 0xFFFFFFFF)

    with source.open() as stream:
        for number in count(1):
            head = stream.read(_HEAD_BYTES)
            if not head:
                return
            length = int.from_bytes(head[:_LENGTH_BYTES], "little")
            is_intact = head[_LENGTH_BYTES:] == checksum(head[:_LENGTH_BYTES])
            if is_intact and length > limits.MAX_ROW_BYTES:
                raise BroadloomError(
                    f"{source.path}, record {number} is past the limit of {limits.MAX_ROW_BYTES >> 20} MiB. "
                    "Make it smaller."
                )
            data = stream.read(length) if is_intact else b""
            if not is_intact or stream.read(_CHECKSUM_BYTES) != checksum(data):
                raise BroadloomError(f"{source.path}, record {number} is cut off or damaged. Copy or write it again.")
            yield data


def _value(feature: Any) -> Any:
    """A feature's list, or its one value, or None."""
    values = list(feature.float_list.value or feature.int64_list.value or map(cells.spell, feature.bytes_list.value))
    if not values:
        return None
    return values[0] if len(values) == 1 else values


@cache
def _example_class() -> Any:
    """Declare the messages to protobuf. On the wire, a map is a list of entries and a oneof is optional fields."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    types = descriptor_pb2.FieldDescriptorProto
    one = types.LABEL_OPTIONAL
    many = types.LABEL_REPEATED
    # For each message, the name, label and type of its fields, in the order of their numbers.
    messages: dict[str, list[tuple[str, int, int | str]]] = {
        "Bytes": [("value", many, types.TYPE_BYTES)],
        "Floats": [("value", many, types.TYPE_FLOAT)],
        "Ints": [("value", many, types.TYPE_INT64)],
        "Feature": [("bytes_list", one, "Bytes"), ("float_list", one, "Floats"), ("int64_list", one, "Ints")],
        "Entry": [("key", one, types.TYPE_STRING), ("value", one, "Feature")],
        "Features": [("feature", many, "Entry")],
        # A SequenceExample is an Example with a second field.
        "Example": [("features", one, "Features"), ("feature_lists", one, types.TYPE_BYTES)],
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
