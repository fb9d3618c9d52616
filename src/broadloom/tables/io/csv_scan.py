"""Quick checks on a block of CSV with NumPy, which decide whether Polars can be trusted with it."""

from typing import NamedTuple

import numpy as np

from broadloom import limits

_STEP = 1 << 18  # scratch arrays of this size stay in the processor's cache


class RowEnds(NamedTuple):
    """Where the rows of a block lie."""

    lines: np.ndarray
    """The number of lines before each row, and after the last."""
    end: int
    """The offset at which the last whole row ends."""


def positions(block: bytes, character: str) -> np.ndarray:
    """Where a character occurs."""
    if character.encode() not in block:
        return np.empty(0, np.intp)
    data = np.frombuffer(block, np.uint8)
    starts = range(0, len(data), _STEP)
    return np.concatenate([start + np.flatnonzero(data[start : start + _STEP] == ord(character)) for start in starts])


def _count_before(block: bytes, character: str, offsets: np.ndarray) -> np.ndarray:
    """How often a character occurs before each offset. A bit mask lets 64 bytes be counted at a time."""
    data = np.frombuffer(block, np.uint8)
    words = np.zeros(len(data) // 64 + 1, "<u8")
    for start in range(0, len(data), _STEP):
        bits = np.packbits(data[start : start + _STEP] == ord(character), bitorder="little")
        words.view(np.uint8)[start // 8 : start // 8 + len(bits)] = bits
    up_to_word_end = np.cumsum(np.bitwise_count(words), dtype=np.int64)
    word, bit = offsets >> 6, (offsets & 63).astype(np.uint64)
    return up_to_word_end[word] - np.bitwise_count(words[word] >> bit)


def regular_quotes(block: bytes, separator: str) -> np.ndarray | None:
    """The positions of the quotes, provided that each opens a cell, closes one or is doubled."""
    quotes = positions(block, '"')
    data = np.frombuffer(block, np.uint8)
    is_edge = np.zeros(256, bool)
    is_edge[list(f'{separator}\r\n"'.encode())] = True
    before_opening = data[quotes[::2] - 1]  # a block ends with a line feed, so index -1 does for its very start
    after_closing = data[quotes[1::2] + 1]
    return quotes if is_edge[before_opening].all() and is_edge[after_closing].all() else None


def regular_rows(block: bytes, separator: str, width: int) -> RowEnds | None:
    """Find the rows of a block, provided that the quoting is regular and each has `width` cells of modest length."""
    quotes = regular_quotes(block, separator)
    if quotes is None:
        return None
    feeds = positions(block, "\n")
    last_lines = np.flatnonzero(np.searchsorted(quotes, feeds) % 2 == 0) if len(quotes) else np.arange(len(feeds))
    ends = feeds[last_lines]
    if not len(ends) or np.diff(ends, prepend=0).max() > limits.MAX_CELL_BYTES:
        return None
    counts = _count_before(block, separator, np.concatenate([ends, quotes]))
    at_ends, at_quotes = np.split(counts, [len(ends)])
    if len(quotes):  # separators between quotes part nothing
        quoted = np.cumsum(np.concatenate([[0], at_quotes[1::2] - at_quotes[:-1:2]]))
        at_ends = at_ends - quoted[np.searchsorted(quotes, ends) // 2]
    if (np.diff(at_ends, prepend=0) != width - 1).any():
        return None
    return RowEnds(np.concatenate([[0], last_lines + 1]), int(ends[-1]) + 1)


def has_long_line(block: bytes) -> bool:
    """Whether some line may hold a cell past the limit."""
    half = limits.MAX_CELL_BYTES // 2
    return any(block.find(b"\n", start, start + half) < 0 for start in range(0, len(block), half))


def is_tidy(block: bytes, separator: str) -> bool:
    """Whether all is ASCII, and no cell can begin or end with padding."""
    if b'"' in block:
        return False
    data = np.frombuffer(block, np.int8)  # signed, so that bytes beyond ASCII are below the space too
    for start in range(0, len(data), _STEP):
        piece = data[max(0, start - 1) : start + _STEP + 1]
        is_low, is_edge = piece <= ord(" "), piece == ord("\n")
        if np.count_nonzero(is_low) == np.count_nonzero(is_edge):
            continue
        is_edge |= (piece == ord("\r")) | (piece == ord(separator))
        is_padding = is_low & ~is_edge
        pads_a_cell = (is_padding[1:] & is_edge[:-1]) | (is_padding[:-1] & is_edge[1:])
        if piece.min() < 0 or (start == 0 and is_padding[0]) or pads_a_cell.any():
            return False
    return True
