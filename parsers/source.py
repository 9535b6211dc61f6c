"""A path or a stream as a file that can be read twice."""

import gzip
import io
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

_COPIED = 1 << 20  # Bytes taken from a stream at a time.
_GZIP = b"\x1f\x8b"


@contextmanager
def opened(source: Path | IO[Any]) -> Iterator[IO[bytes]]:
    """The bytes of a file or a stream, seekable and unzipped."""
    with ExitStack() as stack:
        file: Any = stack.enter_context(source.open("rb")) if isinstance(source, Path) else source
        if not isinstance(source, Path) or not file.seekable():
            file = _Spooled(file, stack.enter_context(tempfile.SpooledTemporaryFile(_COPIED)))
        if head(file, 2) == _GZIP:
            file = stack.enter_context(_Unzipped(fileobj=file, mode="rb"))
        yield file


class _Spooled(io.BufferedIOBase):
    """Copies a stream only as far as it is read, so that an endless one can still be refused."""

    def __init__(self, stream: IO[Any], spool: IO[bytes]) -> None:
        self._stream, self._spool = stream, spool
        self._ended = False

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._spool.seek(offset, whence)

    def read(self, size: int | None = -1) -> bytes:
        at, end = self._spool.tell(), self._spool.seek(0, io.SEEK_END)
        while not self._ended and (size is None or size < 0 or end < at + size):
            chunk = self._next_chunk()
            self._ended = not chunk
            end += self._spool.write(chunk)
        self._spool.seek(at)
        return self._spool.read(-1 if size is None else size)

    def _next_chunk(self) -> bytes:
        try:
            chunk = self._stream.read(_COPIED) or b""
        except UnicodeError as error:
            raise OSError(f"{error}; open the file in binary mode") from None
        return chunk.encode(errors="replace") if isinstance(chunk, str) else chunk


class _Unzipped(gzip.GzipFile):
    """Ends where a truncated archive ends, so that the rows before the cut are kept."""

    cut = False

    def read(self, size: int | None = -1) -> bytes:
        data = bytearray()
        try:
            while len(data) != size and (piece := self.read1(size - len(data) if size and size > 0 else -1)):
                data += piece
        except EOFError:
            self.cut = True
        except zlib.error as error:
            raise OSError(f"damaged gzip data: {error}") from None
        return bytes(data)


def head(file: IO[bytes], size: int) -> bytes:
    file.seek(0)
    start = file.read(size)
    file.seek(0)
    return start


def is_zipped(file: IO[bytes]) -> bool:
    """If so, seeking backwards means unzipping from the start."""
    return isinstance(file, _Unzipped)


def was_cut(file: IO[bytes]) -> bool:
    return isinstance(file, _Unzipped) and file.cut


@contextmanager
def on_disk(file: IO[bytes], source: Path | IO[Any], suffix: str) -> Iterator[Path]:
    """The content at an absolute path, for SQLite and for vendor tools, which go by the suffix."""
    if isinstance(source, Path) and isinstance(file, io.BufferedReader) and source.name.endswith(suffix):
        yield source.absolute()
        return
    with tempfile.TemporaryDirectory(prefix="profcollect-") as folder:
        path = Path(folder, f"input{suffix}")
        with path.open("wb") as copy:
            shutil.copyfileobj(file, copy)
        yield path
