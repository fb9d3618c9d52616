"""The bytes of one file, whether it is on disk, in a pipe or compressed."""

import dataclasses
import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Literal, cast

from broadloom.errors import BroadloomError

_CHUNK_BYTES = 1 << 20
_TRIAL_BYTES = 1 << 18
"""This much of a compressed file shows how much it expands."""
_MAX_TRIAL_OUTPUT = 1 << 24
"""The trial ends here, since a few bytes can expand a thousandfold."""
_GZIP_OR_ZLIB = 47
"""zlib's `wbits` for either header."""


class EmptyFileError(BroadloomError):
    """A file has neither names nor rows. Among several files, that is no fault."""

    def __init__(self, origin: str, skipped: int = 0) -> None:
        after = f" after its first {skipped} lines" if skipped else ""
        super().__init__(f"{origin} is empty{after}. Check that it was written in full.")

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return BroadloomError, (str(self),)  # pickle would pass the whole message to `__init__` as the origin


@dataclass(frozen=True)
class ByteSource:
    """A file that can be read any number of times."""

    path: Path
    content: bytes | None = dataclasses.field(default=None, repr=False)
    """The bytes of a pipe, which can be read only once."""
    compression: Literal["gzip", "zlib"] | None = None

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """A stream of the uncompressed bytes. A fault in reading it becomes a `BroadloomError`."""
        try:
            with self.path.open("rb") if self.content is None else io.BytesIO(self.content) as stream:
                yield self._uncompressed(stream)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise damaged(self.path, error) from error
        except OSError as error:
            raise BroadloomError(f"Cannot read {self.path}: {error.strerror or error}. Check the path.") from error

    def _uncompressed(self, stream: IO[bytes]) -> IO[bytes]:
        if self.compression == "gzip":
            return cast(IO[bytes], gzip.GzipFile(fileobj=stream))
        if self.compression == "zlib":
            return io.BufferedReader(_ZlibStream(stream))
        return stream

    def read(self, size: int = -1, start: int = 0) -> bytes:
        """Up to `size` uncompressed bytes, or all, from the offset `start`."""
        with self.open() as stream:
            if start:
                stream.seek(start)
            return stream.read(size)

    def stored_chunks(self) -> Iterator[bytes]:
        """The bytes as they are stored, in pieces."""
        with dataclasses.replace(self, compression=None).open() as stream:
            while chunk := stream.read(_CHUNK_BYTES):
                yield chunk

    @property
    def size(self) -> int:
        """The uncompressed bytes; an estimate if the file is compressed."""
        stored = self.path.stat().st_size if self.content is None else len(self.content)
        if self.compression is None:
            return stored
        trial = dataclasses.replace(self, compression=None).read(_TRIAL_BYTES)
        decompressor = zlib.decompressobj(_GZIP_OR_ZLIB)
        try:
            expanded = len(decompressor.decompress(trial, _MAX_TRIAL_OUTPUT))
        except zlib.error:
            return stored
        used = len(trial) - len(decompressor.unconsumed_tail) - len(decompressor.unused_data)
        return stored * expanded // max(1, used)


def damaged(path: Path, cause: object) -> BroadloomError:
    """The error for a file that a library cannot read. `cause` is what the library said."""
    return BroadloomError(f"{path} is cut off or damaged ({cause}). Copy or export it again.")


def first_line_of(error: BaseException) -> str:
    """What an error of Polars or Arrow says, without the query plan or the stack that follows."""
    line, _, _ = str(error).partition("\n")
    return line


class _ZlibStream(io.RawIOBase):
    """What `gzip.GzipFile` is for gzip. It cannot seek."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self._decompressor = zlib.decompressobj()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = b""
        while not data and not self._decompressor.eof:
            compressed = self._decompressor.unconsumed_tail or self._stream.read(io.DEFAULT_BUFFER_SIZE)
            data = self._decompressor.decompress(compressed, len(buffer))
            if not data and not compressed:
                raise EOFError("the compressed stream ends early")
        buffer[: len(data)] = data
        return len(data)
