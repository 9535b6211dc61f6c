"""A file's text as lines, whatever its encoding and line ends."""

import codecs
import io
import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import IO

from profcollect.parsers.block import Block
from profcollect.parsers.errors import ParseError, UnknownFormatError
from profcollect.parsers.source import head, is_zipped

MAX_LINE = 16 * 1024 * 1024
"""Bytes. The widest real rows, ncu's raw page with instance values, stay under a megabyte."""
_CHUNK = 1 << 22  # Large enough to pay for the NumPy calls made on each block.
_MAX_BLOCK_LINE = 1 << 20  # Blocks are searched a few bytes of each line at a time, so longer ones go alone.
_COLOUR = re.compile(rb"\x1b\[[0-9;]{0,20}[A-Za-z]")


def _as_printed(text: bytes) -> bytes:
    """Without a terminal's colours, or the no-break spaces of text pasted from a web page."""
    if b"\x1b" in text:
        text = _COLOUR.sub(b"", text)
    # One byte is found much sooner than two.
    return text.replace("\u00a0".encode(), b" ") if b"\xa0" in text else text


def encoding_of(file: IO[bytes]) -> str:
    """PowerShell redirects a program's output as UTF-16."""
    start = head(file, 4)
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    return "utf-16-le" if start[1::2] == b"\0\0" else "utf-8-sig"


class Lines:
    """Text lines, one at a time or a block at once. `number` is that of the last line handed out."""

    def __init__(self, file: IO[bytes], name: str) -> None:
        self._recoder: codecs.IncrementalDecoder | None = None
        if (encoding := encoding_of(file)).startswith("utf-16"):
            self._recoder = codecs.getincrementaldecoder(encoding)("replace")
        elif head(file, 3) == codecs.BOM_UTF8:
            file.read(len(codecs.BOM_UTF8))
        # glibc keeps freed memory only up to twice the largest buffer under 32 MiB that it has seen go.
        # Without this one it returns each block's buffers to the system and faults them in again.
        bytes(7 * _CHUNK)
        self._file, self._name = file, name
        self._rest = b""
        self._block = b""
        self._lines: list[str] = []
        self._at = 0
        self.number = 0
        self.unfinished = False
        """Whether the line in hand is the last and has no line end."""

    def __iter__(self) -> Iterator[str]:
        while self.buffered or self._split():
            self._at += 1
            self.number += 1
            yield self._lines[self._at - 1]

    def unread(self) -> None:
        """Put back the line in hand."""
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
        """Have a block of whole lines in hand, unless the file has ended."""
        while not self._block:
            # The first block holds the header and so goes line by line: keep it short.
            data = self._file.read(_CHUNK if self.number or self._rest else _CHUNK // 64)
            if not data:
                return self._take_last_line()
            as_is = not self._recoder and b"\r" not in data and not self._rest.endswith(b"\r")
            text = data if as_is else self._as_utf8_lines(data)
            end = text.rfind(b"\n") + 1
            if len(self._rest) + (text.find(b"\n") if end else len(text)) > MAX_LINE:
                raise (ParseError if self.number else UnknownFormatError)(
                    f"{self._name}, line {self.number + 1}: longer than the limit of {MAX_LINE >> 20} MiB, "
                    "so this is not a profiler's table"
                )
            if not end:
                self._rest += text
            elif as_is and not self._rest and not is_zipped(self._file):
                # Reading the last part of a line again costs less than copying the block without it.
                self._file.seek(end - len(data), io.SEEK_CUR)
                self._block = data
            else:
                self._block, self._rest = self._rest + memoryview(text)[:end], text[end:]
            self._block = _as_printed(self._block)
        return True

    def _as_utf8_lines(self, data: bytes) -> bytes:
        """The chunk in UTF-8 with LF line ends."""
        if self._recoder:
            data = self._recoder.decode(data).encode()
        # A CR at the very end may be half of a CRLF, so it waits for the next chunk.
        data, self._rest = (self._rest + data).replace(b"\r\n", b"\n"), b""
        return data[:-1].replace(b"\r", b"\n") + data[-1:]

    def _take_last_line(self) -> bool:
        last, self._rest = self._rest.rstrip(b"\0\x1a"), b""  # Less padding, and DOS's end-of-file mark.
        if last:
            self._block = _as_printed(last.removesuffix(b"\r")) + b"\n"
            self.unfinished = not last.endswith(b"\r")
        return bool(last)
