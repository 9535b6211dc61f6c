"""The input: a file or a stream, gzipped or not, read as bytes or as lines of text."""

import codecs
import gzip
import io
import re
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import IO, Any

from profcollect.parsers.block import Block
from profcollect.parsers.errors import ParseError, UnknownFormatError
from profcollect.text import ESCAPE_SEQUENCE

MAX_LINE = 16 * 1024 * 1024
"""Bytes. The widest real rows, ncu's raw page with instance values, stay under a megabyte."""
_CHUNK = 1 << 22  # Large enough to pay for the NumPy calls made on each block.
_LOOK_AHEAD = 1 << 16  # Bytes by which a format is recognised; nsys prints a few lines before its JSON.
_MAX_BLOCK_LINE = 1 << 20  # Blocks are searched a few bytes of each line at a time, so longer ones go alone.
_ESCAPE_SEQUENCE = re.compile(ESCAPE_SEQUENCE.pattern.encode())


class Source:
    """One input, which can be read from its start any number of times, and the options of `parse`."""

    def __init__(self, file: Any, name: str, path: Path | None, decimal: str | None, summary: bool) -> None:
        self.name, self.path, self.decimal, self.summary = name, path, decimal, summary
        self._file, self._gzipped = file, file.read(2) == b"\x1f\x8b"
        self.truncated = False
        """Whether a gzip archive has turned out to end early."""
        self.start = next(self._chunks(_LOOK_AHEAD, _CHUNK))
        """The first bytes, unzipped."""
        # PowerShell redirects a program's output as UTF-16.
        self._is_utf16 = self.start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))

    @cached_property
    def start_text(self) -> str:
        return self.start.decode("utf-16" if self._is_utf16 else "utf-8-sig", "replace")

    def _chunks(self, first_size: int, size: int) -> Iterator[bytes]:
        self._file.seek(0)
        # read1 hands over what it has unzipped before it reports that the archive is cut short.
        read = gzip.open(self._file).read1 if self._gzipped else self._file.read  # noqa: SIM115
        pieces, wanted = [], first_size
        try:
            while piece := read(wanted):
                pieces.append(piece)
                if (wanted := wanted - len(piece)) <= 0:
                    yield b"".join(pieces)
                    pieces, wanted = [], size
        except EOFError:
            self.truncated = True
        except zlib.error as error:
            raise OSError(f"damaged gzip data: {error}") from None
        yield b"".join(pieces)

    def utf8(self, size: int) -> Iterator[bytes]:
        """The text in chunks of UTF-8. The first is short, since a header makes it go line by line."""
        chunks = self._chunks(min(max(size, len(codecs.BOM_UTF8)), _LOOK_AHEAD), size)
        if self._is_utf16:
            decoder = codecs.getincrementaldecoder("utf-16")("replace")
            yield from (decoder.decode(chunk).encode() for chunk in chunks)
        else:
            yield next(chunks).removeprefix(codecs.BOM_UTF8)
            yield from chunks

    def lines(self) -> "Lines":
        return Lines(self.utf8(_CHUNK), self.name)

    @contextmanager
    def on_disk(self, suffix: str = "") -> Iterator[Path]:
        """The content at an absolute path, for SQLite and for vendor tools, which go by the suffix."""
        is_plain_file = isinstance(self._file, io.BufferedReader) and not self._gzipped
        if self.path and is_plain_file and self.path.name.endswith(suffix):
            yield self.path.absolute()
            return
        with scratch_folder() as folder:
            with (path := folder / f"input{suffix}").open("wb") as copy:
                copy.writelines(self._chunks(_CHUNK, _CHUNK))
            yield path


@contextmanager
def open_source(
    file: Path | IO[Any], name: str, decimal: str | None = None, summary: bool = False
) -> Iterator[Source]:
    try:
        with ExitStack() as stack:
            path = file if isinstance(file, Path) else None
            stream: Any = stack.enter_context(path.open("rb")) if path else file
            if not path or not stream.seekable():
                stream = _Rewindable(stream, stack.enter_context(tempfile.SpooledTemporaryFile(_CHUNK)))
            yield Source(stream, name, path, decimal, summary)
    except OSError as error:
        raise ParseError(f"{name}: {error.strerror or error}") from None


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="profcollect-") as folder:
        yield Path(folder)


class _Rewindable:
    """A stream that is copied as it is read: a file's last number can change how its first is read."""

    def __init__(self, stream: IO[Any], copy: IO[bytes]) -> None:
        self._stream, self._copy, self.seek = stream, copy, copy.seek
        self._ended = False

    def read(self, size: int) -> bytes:
        if (copied := self._copy.read(size)) or self._ended:
            return copied
        try:
            chunk = self._stream.read(size) or b""
        except UnicodeError as error:
            raise OSError(f"{error}; open the file in binary mode") from None
        data = chunk.encode(errors="replace") if isinstance(chunk, str) else chunk
        self._ended = not self._copy.write(data)
        return data


class Lines:
    """Text lines, one at a time or a block at once. `number` is that of the last line handed out."""

    def __init__(self, chunks: Iterator[bytes], name: str) -> None:
        # glibc keeps freed memory only up to twice the largest buffer under 32 MiB that it has seen go.
        # Without this one it returns each block's buffers to the system and faults them in again.
        bytes(7 * _CHUNK)
        self._chunks, self._name = chunks, name
        self._block = b""  # Whole lines, and after them the start of the next, which `_rest` repeats.
        self._rest = b""
        self._lines: list[str] = []
        self._at = 0
        self.number = 0
        self.unfinished = False
        """Whether the current line is the last and has no line end."""

    def __iter__(self) -> Iterator[str]:
        while self.buffered or self._split():
            self._at += 1
            self.number += 1
            yield self._lines[self._at - 1]

    def unread(self) -> None:
        """Put the current line back."""
        self._at -= 1
        self.number -= 1

    @property
    def buffered(self) -> int:
        return len(self._lines) - self._at

    def in_blocks(self, take: Callable[[Block], bool]) -> Iterator[str]:
        """Offer whole blocks to `take`, and yield line by line those that it turns down."""
        while self.buffered or self._fill():
            if not self.buffered and not self.unfinished:
                block = Block(self._block)
                if (block.ends - block.starts).max() <= _MAX_BLOCK_LINE and take(block):
                    self._block = b""
                    self.number += len(block)
                    continue
            if not self.buffered:
                self._split()
            yield from islice(self, self.buffered)

    def _split(self) -> bool:
        if not self._fill():
            return False
        self._lines, self._at = self._block.decode(errors="replace").split("\n")[:-1], 0
        self._block = b""
        return True

    def _fill(self) -> bool:
        """Read on until there is a block of whole lines; False at the end of the file."""
        while not self._block:
            if (chunk := next(self._chunks, None)) is None:
                return self._take_last_line()
            text = self._rest + chunk
            if b"\r" in text:
                # A CR at the very end may be half of a CRLF, so it waits for the next chunk.
                text = text.replace(b"\r\n", b"\n")
                text = text[:-1].replace(b"\r", b"\n") + text[-1:]
            end = text.rfind(b"\n") + 1
            if (text.find(b"\n") if end else len(text)) > MAX_LINE:
                raise (ParseError if self.number else UnknownFormatError)(
                    f"{self._name}, line {self.number + 1}: longer than the limit of {MAX_LINE >> 20} MiB, "
                    "so this is not a profiler's table"
                )
            self._block, self._rest = _as_printed(text) if end else b"", text[end:]
        return True

    def _take_last_line(self) -> bool:
        last, self._rest = self._rest.rstrip(b"\0\x1a"), b""  # Without padding and DOS's end-of-file mark.
        if last:
            self._block = _as_printed(last.removesuffix(b"\r")) + b"\n"
            self.unfinished = not last.endswith(b"\r")
        return bool(last)


def _as_printed(text: bytes) -> bytes:
    """Without a terminal's colours, or the no-break spaces of text pasted from a web page."""
    if b"\x1b" in text:
        text = _ESCAPE_SEQUENCE.sub(b"", text)
    # Searching for one byte is much faster than for two.
    return text.replace("\u00a0".encode(), b" ") if b"\xa0" in text else text
