"""The one place where a file's bytes become text: blocks of whole lines in UTF-8, which is what Polars parses."""

import codecs
import io
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

from broadloom import limits
from broadloom.errors import BroadloomError
from broadloom.tables.io.byte_source import ByteSource

_UTF_8 = "utf-8"
_UTF_8_WITH_BOM = "utf-8-sig"
"""UTF-8 that may begin with a byte-order mark (BOM)."""
_NEEDING_BOM = ("utf-16", "utf-32")
"""These are recognised only by their byte-order marks."""
_WINDOWS = "cp1252"
"""What Excel's plain CSV is in, in western Europe and the Americas."""
_SAMPLE_BYTES = 1 << 16
"""An encoding or a format is chosen from this much text."""
_LINE_SEARCH_BYTES = 1 << 18
"""A chunk is extended to the end of its line, if that is this near."""

_ASCII = bytes(range(128))
_NOT_ASCII = re.compile(rb"[\x80-\xff]")
_WHOLE_LETTERS = re.compile(rb"(?:..)*[\x00-\x7f]{2}", re.DOTALL)
"""The longest start of a sample that cuts no letter in two, in UTF-8 or in UTF-16."""
_LONE_RETURN = re.compile(rb"\r(?!\n)")
_UTF_8_LETTER = re.compile(rb"[\xc2-\xf4][\x80-\xbf]")


def check_encoding(name: str) -> str:
    """Python's own name for a text encoding."""
    try:
        "".encode(name)
    except (LookupError, TypeError, ValueError) as error:
        raise BroadloomError(f"There is no encoding called {name!r}. Give one such as utf-8 or cp1251.") from error
    return codecs.lookup(name).name


@dataclass(eq=False)
class TextFile:
    """A file of text.

    ASCII reads the same in every likely encoding. So unless the user names one, it is chosen once, when the first
    other byte is met, and a large file needs no pass of its own for that.
    """

    source: ByteSource
    encoding: str | None
    """None until it is known."""
    legacy_encoding: str = _WINDOWS
    """What the file is in if it is not Unicode."""
    _is_guessed: bool = False
    """It is read as Windows-1252 only because it is not Unicode."""

    @classmethod
    def of(cls, source: ByteSource, named: str | None, remembered: str | None) -> "TextFile":
        """Open a file of text.

        Args:
            source: Its bytes.
            named: The encoding that the user names for it.
            remembered: The one that they named for a model's training table. This file is in that, or in Unicode.
        """
        if named is not None:
            return cls(source, _UTF_8_WITH_BOM if named == _UTF_8 else named)
        if remembered is None or remembered.startswith(_UTF_8):
            return cls(source, encoding=None)
        if _extends_ascii(remembered) or remembered in _NEEDING_BOM:
            return cls(source, encoding=None, legacy_encoding=remembered)
        return cls(source, remembered)  # such as UTF-16 without a BOM, which cannot be told from the others

    @property
    def origin(self) -> str:
        """What messages call the file."""
        return str(self.source.path)

    @property
    def seekable(self) -> bool:
        """Whether a line can be found from any offset, which rules out compression and UTF-16."""
        return self.source.compression is None and _extends_ascii(self.encoding)

    def blocks(self, size: int, start: int = 0, stop: int | None = None) -> Iterator[bytes]:
        """About `size` bytes at a time from a range of the file. Every line in a block ends in a line feed."""
        rest = b""
        chunks = self.transcoded(size, start, stop)
        for chunk in chunks:
            block = rest + chunk
            if not block.endswith(b"\n"):  # look ahead, so that an unfinished last line is no block of its own
                block += next(chunks, b"\n")
            end = block.rfind(b"\n") + 1
            block, rest = block[:end], block[end:]
            if len(rest) > limits.MAX_ROW_BYTES:
                raise BroadloomError(
                    f"{self.source.path} has a line longer than the limit of {limits.MAX_ROW_BYTES >> 20} MiB. "
                    "Check that it is a table with one row per line."
                )
            if block:
                yield block
        if rest:
            yield rest + b"\n"

    def head(self) -> str:
        """The text at the top of the file, which may end within a line."""
        start = next(self.transcoded(_SAMPLE_BYTES), b"")
        return "".join(decode_lines(start, self.origin, 1))

    def chunks(self, size: int, start: int = 0, stop: int | None = None) -> Iterator[bytes]:
        """The bytes of a range as they are, cut after a line feed wherever one is near."""
        with self.source.open() as stream:
            stream.seek(start)
            while chunk := self._next_chunk(stream, size, stop):
                yield chunk

    def _next_chunk(self, stream: IO[bytes], size: int, stop: int | None) -> bytes:
        if self.source.compression:
            return stream.read(size) + stream.readline(_LINE_SEARCH_BYTES)
        here = stream.tell()  # finding the end first saves a copy of the chunk
        end = stream.seek(here + size) + len(stream.readline(_LINE_SEARCH_BYTES))
        if stop is not None:
            end = min(end, stop)
        stream.seek(here)
        return stream.read(end - here)

    def transcoded(self, size: int, start: int = 0, stop: int | None = None) -> Iterator[bytes]:
        """The chunks in UTF-8. The standard library's decoders see to byte-order marks and line ends."""
        decoder = None
        line_ends = io.IncrementalNewlineDecoder(None, translate=True)
        offset = start
        at_line_start = True
        for chunk in self.chunks(size, start, stop):
            if self.encoding is None and not chunk.isascii():
                self._choose_encoding(offset + _first_not_ascii(chunk))
            if decoder is None and self.encoding is not None:
                decoder = codecs.getincrementaldecoder(self.encoding)()
            if at_line_start and self._needs_no_decoding(chunk, offset):
                yield chunk
            else:
                yield line_ends.decode(self._decode(decoder, chunk, offset)).encode()
            offset += len(chunk)
            at_line_start = chunk.endswith(b"\n")
        if last := line_ends.decode(self._decode(decoder, b"", offset), final=True):
            yield last.encode()

    def _choose_encoding(self, offset: int) -> None:
        """Choose from the text at `offset`, where the first byte beyond ASCII is."""
        sample = self.source.read(_SAMPLE_BYTES, offset)
        if len(sample) == _SAMPLE_BYTES and (whole := _WHOLE_LETTERS.match(sample)):
            sample = whole[0]
        self.encoding = _unicode_encoding(sample) or self.legacy_encoding
        self._is_guessed = self.encoding == _WINDOWS

    def _needs_no_decoding(self, chunk: bytes, offset: int) -> bool:
        """Most chunks are UTF-8 already, and decoding one takes as long as parsing it. The parser checks those."""
        is_utf_8 = self.encoding in (None, _UTF_8) or (self.encoding == _UTF_8_WITH_BOM and offset > 0)
        if not is_utf_8 and not (_extends_ascii(self.encoding) and chunk.isascii()):
            return False
        return chunk.endswith(b"\n") and (b"\r" not in chunk or not _LONE_RETURN.search(chunk))

    def _decode(self, decoder: codecs.IncrementalDecoder | None, chunk: bytes, offset: int) -> str:
        """Decode the chunk at `offset`. An empty one ends the file, and without a decoder all was ASCII so far."""
        if decoder is None:
            return chunk.decode("ascii")
        if self._is_guessed:
            self._refuse_mixed(chunk, offset)
        try:
            return decoder.decode(chunk, final=not chunk)
        except UnicodeDecodeError as error:
            held_back = len(error.object) - len(chunk)  # the decoder kept these bytes from the chunk before
            raise self._not_text(offset - held_back + error.start) from error
        except UnicodeError as error:
            raise self._not_text(offset) from error

    def _refuse_mixed(self, chunk: bytes, offset: int) -> None:
        """Nearly any bytes pass for Windows-1252, so one bad byte in UTF-8 would garble every other accent."""
        if not _UTF_8_LETTER.search(chunk.translate(None, _ASCII)):  # far quicker than the search below
            return
        line_end = 0
        while letter := _UTF_8_LETTER.search(chunk, line_end):
            line_start = chunk.rfind(b"\n", 0, letter.start()) + 1
            line_feed = chunk.find(b"\n", letter.end())
            line_end = len(chunk) if line_feed == -1 else line_feed + 1
            if _first_not_utf_8(chunk[line_start:line_end]) is None:  # a whole line of UTF-8 is no coincidence
                bad_byte = _first_not_utf_8(chunk)
                raise self._not_text(offset + (line_start if bad_byte is None else bad_byte))

    def _not_text(self, offset: int) -> BroadloomError:
        """The error for the byte at `offset`, which names its line."""
        line = 1
        with self.source.open() as stream:
            for done in range(0, offset, _LINE_SEARCH_BYTES):
                line += stream.read(min(_LINE_SEARCH_BYTES, offset - done)).count(b"\n")
        return not_text(f"{self.origin}, line {line}")


def _unicode_encoding(sample: bytes) -> str | None:
    """The Unicode encoding that a sample is in, if any.

    The library is not asked to rank legacy encodings too, or to judge whether the text is plausible. On a table of
    prices it would take the `£` of UTF-8 for Windows-1252, or refuse both.
    """
    import charset_normalizer

    match = charset_normalizer.from_bytes(
        sample, cp_isolation=[_UTF_8, *_NEEDING_BOM], threshold=math.inf, preemptive_behaviour=False
    ).best()
    if match is None:
        return None
    encoding = codecs.lookup(match.encoding).name
    return _UTF_8_WITH_BOM if encoding == _UTF_8 and match.bom else encoding


def decode_lines(block: bytes, origin: str, first_line: int) -> list[str]:
    """The lines of a block of `TextFile.blocks`, with their ends."""
    try:
        return io.StringIO(block.decode(), newline="\n").readlines()
    except UnicodeDecodeError as error:
        line = first_line + block.count(b"\n", 0, error.start)
        raise not_text(f"{origin}, line {line}") from error


def not_text(place: str) -> BroadloomError:
    """The error for a file, or a line of one, that cannot be decoded."""
    return BroadloomError(
        f"{place} is not text in a known encoding, or mixes several. Save it as UTF-8, or give `encoding`."
    )


def _extends_ascii(encoding: str | None) -> bool:
    """Whether ASCII bytes always mean themselves."""
    if encoding is None or encoding == _UTF_8_WITH_BOM:
        return True
    is_stateful = encoding.startswith(("iso2022", "utf-7", "hz"))
    return not is_stateful and "a\n".encode(encoding) == b"a\n"


def _first_not_ascii(chunk: bytes) -> int:
    found = _NOT_ASCII.search(chunk)
    assert found is not None
    return found.start()


def _first_not_utf_8(data: bytes) -> int | None:
    try:
        data.decode()
    except UnicodeDecodeError as error:
        return error.start
    return None
