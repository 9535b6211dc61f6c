"""JSON of any size, read a value at a time. The json module does the parsing."""

import codecs
import json
import re
from collections.abc import Iterator
from typing import Any

from profcollect.parsers.errors import ParseError
from profcollect.parsers.source import MAX_LINE, Source

TRUNCATED = "the JSON is truncated; the records before the cut were read"
WRONG_STRUCTURE = (AttributeError, LookupError, TypeError, ValueError, OverflowError, RecursionError)
"""What reading a record raises if it is valid JSON, but not as the profiler writes it."""
_CHUNK = 1 << 20
_SPACE = re.compile(r"\s*")
# A number, a word or an escape, which the next chunk may continue.
_LAST_TOKEN = re.compile(r"[\w.+\\-]*\Z")


class TruncatedError(Exception):
    """The file ends within a value."""


class JsonStream:
    def __init__(self, source: Source, decoder: json.JSONDecoder | None = None) -> None:
        self._chunks, self._name = codecs.iterdecode(source.utf8(_CHUNK), "utf-8", "replace"), source.name
        self._decoder = decoder or json.JSONDecoder(strict=False)
        self._text, self._at = "", 0
        self._line, self._column = 1, 1  # Where `_text` begins.

    def error(self, cause: str, at: int | None = None) -> ParseError:
        line, column = self._place(self._at if at is None else at)
        return ParseError(f"{self._name}, line {line}, column {column}: {cause}")

    def _place(self, at: int) -> tuple[int, int]:
        newline = self._text.rfind("\n", 0, at)
        return self._line + self._text.count("\n", 0, at), self._column + at if newline < 0 else at - newline

    def _read_more(self) -> bool:
        if chunk := next(self._chunks, ""):
            self._line, self._column = self._place(self._at)
            self._text, self._at = self._text[self._at :] + chunk, 0
        return bool(chunk)

    def upcoming(self, size: int) -> str:
        """The next characters, which `advance` skips."""
        while len(self._text) - self._at < size and self._read_more():
            pass
        return self._text[self._at : self._at + size]

    def advance(self, size: int) -> None:
        self._at += size

    def peek(self) -> str:
        """The next character that is not white space; empty at the end."""
        while True:
            space = _SPACE.match(self._text, self._at)
            self._at = space.end() if space else self._at
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def value(self) -> Any:
        """The next value, whole."""
        self.peek()
        while True:
            try:
                value, end = self._decoder.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                if not (_LAST_TOKEN.match(self._text, error.pos) or error.msg.startswith("Unterminated")):
                    raise self.error(f"damaged JSON ({error.msg})", error.pos) from None
                if len(self._text) - self._at > MAX_LINE:
                    raise self.error(f"a record is longer than the limit of {MAX_LINE >> 20} MiB") from None
                if not self._read_more():
                    raise TruncatedError from None
            else:
                if not _LAST_TOKEN.match(self._text, end) or not self._read_more():
                    self._at = end
                    return value

    def _take(self, marks: str) -> str:
        mark = self.peek()
        if not mark:
            raise TruncatedError
        if mark not in marks:
            raise self.error(f"damaged JSON (expecting {' or '.join(marks)})")
        self._at += 1
        return mark

    def elements(self, brackets: str = "[]") -> Iterator[None]:
        """Stops before each element of an array, which the caller must then read or skip."""
        self._take(brackets[0])
        more = self.peek() != brackets[1] or not self._take(brackets[1])
        while more:
            yield
            more = self._take("," + brackets[1]) == ","

    def members(self) -> Iterator[str]:
        """The same for each member of an object."""
        for _ in self.elements("{}"):
            key = self.value()
            self._take(":")
            yield key

    def values(self) -> Iterator[Any]:
        """The elements of an array."""
        return (self.value() for _ in self.elements())

    def skip(self) -> None:
        """Skip a value, holding only one element of any array in it at a time."""
        if self.peek() == "{":
            for _ in self.members():
                self.skip()
        elif self.peek() == "[":
            for _ in self.values():
                pass
        else:
            self.value()
