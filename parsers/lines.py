"""A file's text as lines, whatever its encoding and line ends."""

import codecs
import io
import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import IO

from .block import Block
from .errors import ParseError
from .source import head

MAX_LINE = 16 * 1024 * 1024
"""Bytes. The widest real rows, ncu's raw page with instance values, stay under a megabyte."""
_CHUNK = 1 << 22  # Large enough to pay for the NumPy calls made on each block.
_COLOUR = re.compile(rb"\x1b\[[0-9;]{0,20}[A-Za-z]")


class Lines:
    """Text lines, one at a time or a block at once. `number` is that of the last line handed out."""

    def __init__(self, file: IO[bytes], name: str) -> None:
        start = head(file, 4)
        self._recoder: codecs.IncrementalDecoder | None = None
        if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            self._recoder = codecs.getincrementaldecoder("utf-16")("replace")
        elif start[1::2] == b"\0\0":
            self._recoder = codecs.getincrementaldecoder("utf-16-le")("replace")
        elif start.startswith(codecs.BOM_UTF8):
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
                if take(block):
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
        while not self._block:
            # The first block holds the header and so goes line by line: keep it short.
            data = self._file.read(_CHUNK if self.number else _CHUNK // 64)
            if not data:
                last, self._rest = self._rest.rstrip(b"\0\x1a"), b""
                if last:
                    self._block, self.unfinished = last.removesuffix(b"\r") + b"\n", not last.endswith(b"\r")
                return bool(last)
            plain = isinstance(self._file, io.BufferedReader | io.BufferedRandom) and not self._recoder
            if self._recoder:
                data = self._recoder.decode(data).encode()
            if b"\r" in data or self._rest.endswith(b"\r"):
                # A CR at the very end may be half of a CRLF, so it waits for the next chunk.
                data, self._rest = (self._rest + data).replace(b"\r\n", b"\n"), b""
                data, plain = data[:-1].replace(b"\r", b"\n") + data[-1:], False
            end = data.rfind(b"\n") + 1
            if len(self._rest) + (data.find(b"\n") if end else len(data)) > MAX_LINE:
                raise ParseError(
                    f"{self._name}, line {self.number + 1}: longer than the limit of {MAX_LINE >> 20} MiB, "
                    "so this is not a profiler's table"
                )
            if end and plain and not self._rest:
                # Reading the last part of a line again costs less than copying the block without it.
                self._file.seek(end - len(data), io.SEEK_CUR)
                self._block = data
            elif end:
                self._block, self._rest = self._rest + memoryview(data)[:end], data[end:]
            else:
                self._rest += data
            if b"\x1b" in self._block:
                self._block = _COLOUR.sub(b"", self._block)
        return True
