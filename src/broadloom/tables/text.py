"""A text file as blocks of whole lines in UTF-8, and quick ways to find the rows in a block."""

import codecs
from collections.abc import Iterator
from typing import IO

import numpy as np

from broadloom import limits
from broadloom.errors import BroadloomError
from broadloom.tables.parts import Stored

_STEP = 1 << 18  # scratch arrays of this size stay in the processor's cache


def encoding_of(lines: bytes) -> str:
    """Which of the encodings that Excel writes these lines are in."""
    from bs4.dammit import UnicodeDammit

    even = lines + b"\n" * (len(lines) % 2)
    return UnicodeDammit(even, user_encodings=["utf-8", "windows-1252"]).original_encoding or "utf-8"


def blocks(stored: Stored, encoding: str | None, size: int, start: int = 0, stop: int | None = None) -> Iterator[bytes]:
    """Yield about `size` bytes at a time, up to a line end. Lone carriage returns become line feeds."""
    rest = b""
    chunks = _chunks(stored, encoding, size, start, stop)
    for chunk in chunks:
        block = rest + chunk
        if not block.endswith(b"\n"):  # look ahead, so that an unfinished last line is no block of its own
            block += next(chunks, b"\n")
        end = block.rfind(b"\n") + 1 or block.rfind(b"\r", 0, -1) + 1
        block, rest = block[:end], block[end:]
        if len(rest) > limits.MAX_ROW_BYTES:
            raise BroadloomError(
                f"{stored.path} has a line longer than the limit of {limits.MAX_ROW_BYTES >> 20} MiB. "
                "Check that it is a table with one row per line."
            )
        if block:
            yield _with_line_feeds(block)
    if rest:
        yield _with_line_feeds(rest + b"\n")


def _chunks(stored: Stored, encoding: str | None, size: int, start: int, stop: int | None) -> Iterator[bytes]:
    decoder = None
    with stored.open() as stream:
        stream.seek(start)
        while chunk := _read_lines(stream, size, stop, stored.packed):
            if encoding is None and not chunk.isascii():
                encoding = encoding_of(chunk[: chunk.rfind(b"\r") + 1] if b"\n" not in chunk else chunk)
            if decoder is None and encoding and codecs.lookup(encoding).name != "utf-8":
                decoder = codecs.getincrementaldecoder(encoding)()
            try:
                yield decoder.decode(chunk).encode() if decoder else chunk
            except UnicodeError as error:
                raise not_text(str(stored.path)) from error


def _read_lines(stream: IO[bytes], size: int, stop: int | None, packed: bool) -> bytes:
    """Read on to the end of a line if one is near, which saves copying the block to cut it there."""
    here = stream.tell()
    if packed:
        return stream.read(size) + stream.readline(_STEP)
    end = stream.seek(here + size) + len(stream.readline(_STEP))
    stream.seek(here)
    return stream.read((end if stop is None else min(end, stop)) - here)


def not_text(place: str) -> BroadloomError:
    return BroadloomError(
        f"{place} is not text in a known encoding, or mixes several. Save it as UTF-8, or give --encoding."
    )


def _with_line_feeds(block: bytes) -> bytes:
    if b"\r" not in block:
        return block
    data = np.frombuffer(block, np.uint8)
    returns = positions(block, "\r")
    lone = returns[data[np.minimum(returns + 1, len(data) - 1)] != ord("\n")]
    if not len(lone):
        return block
    data = data.copy()
    data[lone] = ord("\n")
    return data.tobytes()


def positions(block: bytes, character: str) -> np.ndarray:
    """Where a character occurs."""
    if character.encode() not in block:
        return np.empty(0, np.intp)
    data = np.frombuffer(block, np.uint8)
    return np.concatenate(
        [np.flatnonzero(data[i : i + _STEP] == ord(character)) + i for i in range(0, len(data), _STEP)]
    )


def occurrences_before(block: bytes, character: str, ends: np.ndarray) -> np.ndarray:
    """How often a character occurs before each of `ends`, counted 64 bytes at a time in a bit mask."""
    data = np.frombuffer(block, np.uint8)
    words = np.zeros(len(data) // 64 + 1, "<u8")
    for i in range(0, len(data), _STEP):
        bits = np.packbits(data[i : i + _STEP] == ord(character), bitorder="little")
        words.view(np.uint8)[i // 8 : i // 8 + len(bits)] = bits
    counts = np.bitwise_count(words)
    through = np.cumsum(counts, dtype=np.int64)
    return through[ends >> 6] - np.bitwise_count(words[ends >> 6] >> (ends & 63).astype(np.uint64))


def regular_quotes(block: bytes, separator: str) -> np.ndarray | None:
    """The positions of the quotes, provided that each opens a cell, closes one or is doubled."""
    quotes = positions(block, '"')
    data = np.frombuffer(block, np.uint8)
    is_edge = np.zeros(256, bool)
    is_edge[list(f'{separator}\r\n"'.encode())] = True
    # A block ends with a line feed, so index -1 does for a quote at its very start.
    return quotes if is_edge[data[quotes[::2] - 1]].all() and is_edge[data[quotes[1::2] + 1]].all() else None


def regular_rows(block: bytes, separator: str, width: int) -> tuple[np.ndarray, int] | None:
    """Find the rows of a block, provided that the quoting is regular and each has `width` cells of modest length.

    Returns the number of lines before each row and after the last, and the offset at which the last whole row ends.
    """
    quotes = regular_quotes(block, separator)
    if quotes is None:
        return None
    feeds = positions(block, "\n")
    last_lines = np.flatnonzero(np.searchsorted(quotes, feeds) % 2 == 0) if len(quotes) else np.arange(len(feeds))
    ends = feeds[last_lines]
    if not len(ends) or np.diff(ends, prepend=0).max() > limits.MAX_CELL_BYTES:
        return None
    separators, at_quotes = np.split(occurrences_before(block, separator, np.concatenate([ends, quotes])), [len(ends)])
    if len(quotes):
        quoted = np.cumsum(np.concatenate([[0], at_quotes[1::2] - at_quotes[:-1:2]]))
        separators = separators - quoted[np.searchsorted(quotes, ends) // 2]
    if (np.diff(separators, prepend=0) != width - 1).any():
        return None
    return np.concatenate([[0], last_lines + 1]), int(ends[-1]) + 1


def has_long_line(block: bytes) -> bool:
    """Whether some line may hold a cell past the limit."""
    half = limits.MAX_CELL_BYTES // 2
    return any(block.find(b"\n", i, i + half) < 0 for i in range(0, len(block), half))


def is_tidy(block: bytes, separator: str) -> bool:
    """Whether all is ASCII, and no cell can begin or end with padding."""
    if b'"' in block:
        return False
    data = np.frombuffer(block, np.int8)  # signed, so that bytes beyond ASCII are below the space too
    for i in range(0, len(data), _STEP):
        piece = data[max(0, i - 1) : i + _STEP + 1]
        low, edges = piece <= ord(" "), piece == ord("\n")
        if np.count_nonzero(low) == np.count_nonzero(edges):
            continue
        edges |= (piece == ord("\r")) | (piece == ord(separator))
        padding = low & ~edges
        if piece.min() < 0 or (i == 0 and padding[0]) or (padding[1:] & edges[:-1] | padding[:-1] & edges[1:]).any():
            return False
    return True
