"""Quick checks on a block of CSV with NumPy, which decide whether Polars can be trusted with it."""

from typing import NamedTuple

import numpy as np

from broadloom import limits

_STEP_BYTES = 1 << 18
"""A block is scanned in steps, since scratch arrays of this size stay in the processor's cache."""
_WORD_BITS = 64


class RegularRows(NamedTuple):
    """Where the whole rows of a block lie."""

    first_lines: np.ndarray
    """For each row, the line on which it starts, counted from 0."""
    line_count: int
    """How many lines they take."""
    end: int
    """The offset at which the last one ends."""

    @property
    def height(self) -> int:
        """The number of rows."""
        return len(self.first_lines)


def positions(block: bytes, character: str) -> np.ndarray:
    """The offsets at which a character occurs."""
    if character.encode() not in block:
        return np.empty(0, np.intp)
    data = np.frombuffer(block, np.uint8)
    found = []
    for start in range(0, len(data), _STEP_BYTES):
        found.append(start + np.flatnonzero(data[start : start + _STEP_BYTES] == ord(character)))
    return np.concatenate(found)


def _count_before(block: bytes, character: str, offsets: np.ndarray) -> np.ndarray:
    """How often a character occurs before each offset.

    Each byte of the block becomes one bit of a mask, so that counting the bits of a word covers 64 bytes at once.
    """
    data = np.frombuffer(block, np.uint8)
    words = np.zeros(len(data) // _WORD_BITS + 1, "<u8")
    for start in range(0, len(data), _STEP_BYTES):
        mask = np.packbits(data[start : start + _STEP_BYTES] == ord(character), bitorder="little")
        words.view(np.uint8)[start // 8 : start // 8 + len(mask)] = mask
    up_to_word_end = np.cumsum(np.bitwise_count(words), dtype=np.int64)
    word = offsets // _WORD_BITS
    bit = (offsets - word * _WORD_BITS).astype(np.uint64)
    from_offset_to_word_end = np.bitwise_count(words[word] >> bit)
    return up_to_word_end[word] - from_offset_to_word_end


def regular_quotes(block: bytes, separator: str) -> np.ndarray | None:
    """The offsets of the quotes if each opens a cell, closes one or is doubled, and otherwise None."""
    quotes = positions(block, '"')
    data = np.frombuffer(block, np.uint8)
    is_edge = np.zeros(256, bool)
    is_edge[list(f'{separator}\r\n"'.encode())] = True
    before_opening = data[quotes[::2] - 1]  # a block ends with a line feed, so index -1 does for its very start
    after_closing = data[quotes[1::2] + 1]
    return quotes if is_edge[before_opening].all() and is_edge[after_closing].all() else None


def regular_rows(block: bytes, separator: str, width: int) -> RegularRows | None:
    """Find the rows of a block, provided that the quoting is regular and each has `width` cells of modest length."""
    quotes = regular_quotes(block, separator)
    if quotes is None:
        return None
    line_ends = positions(block, "\n")
    if len(quotes):
        is_outside_quotes = np.searchsorted(quotes, line_ends) % 2 == 0
        last_lines = np.flatnonzero(is_outside_quotes)
    else:
        last_lines = np.arange(len(line_ends))
    row_ends = line_ends[last_lines]
    if not len(row_ends) or np.diff(row_ends, prepend=0).max() > limits.MAX_CELL_BYTES:
        return None
    if (_separators_per_row(block, separator, row_ends, quotes) != width - 1).any():
        return None
    first_lines = np.concatenate([[0], last_lines[:-1] + 1])
    return RegularRows(first_lines, line_count=int(last_lines[-1]) + 1, end=int(row_ends[-1]) + 1)


def _separators_per_row(block: bytes, separator: str, row_ends: np.ndarray, quotes: np.ndarray) -> np.ndarray:
    """How many separators each row has, apart from those between quotes."""
    counts = _count_before(block, separator, np.concatenate([row_ends, quotes]))
    before_row_end, before_quote = np.split(counts, [len(row_ends)])
    if len(quotes):
        within_each_pair = before_quote[1::2] - before_quote[:-1:2]
        within_earlier_pairs = np.cumsum(np.concatenate([[0], within_each_pair]))
        pairs_before_row_end = np.searchsorted(quotes, row_ends) // 2
        before_row_end = before_row_end - within_earlier_pairs[pairs_before_row_end]
    return np.diff(before_row_end, prepend=0)


def has_long_line(block: bytes) -> bool:
    """Whether some line may hold a cell past the limit."""
    half = limits.MAX_CELL_BYTES // 2
    return any(block.find(b"\n", start, start + half) < 0 for start in range(0, len(block), half))


def is_tidy(block: bytes, separator: str) -> bool:
    """Whether all is ASCII, and no cell can begin or end with padding."""
    if b'"' in block:
        return False
    data = np.frombuffer(block, np.int8)  # signed, so that bytes beyond ASCII are below the space too
    for start in range(0, len(data), _STEP_BYTES):
        piece = data[max(0, start - 1) : start + _STEP_BYTES + 1]  # with its neighbours on both sides
        is_low = piece <= ord(" ")
        is_edge = piece == ord("\n")
        if np.count_nonzero(is_low) == np.count_nonzero(is_edge):
            continue  # the usual case: nothing but line feeds is low
        is_edge |= (piece == ord("\r")) | (piece == ord(separator))
        is_padding = is_low & ~is_edge
        pads_a_cell = (is_padding[1:] & is_edge[:-1]) | (is_padding[:-1] & is_edge[1:])
        if piece.min() < 0 or (start == 0 and is_padding[0]) or pads_a_cell.any():
            return False
    return True
