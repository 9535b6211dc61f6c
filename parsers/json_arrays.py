"""One huge array inside a JSON file, decoded by msgspec a piece at a time."""

import codecs
import re
from collections.abc import Iterator
from typing import Generic, TypeVar

import msgspec

from profcollect.parsers.errors import ParseError
from profcollect.parsers.source import MAX_LINE, Source

Item = TypeVar("Item")

_CHUNK = 1 << 19  # Small enough for the decoded objects to stay in the processor's cache.
_NEXT_OBJECT = re.compile(rb"\}\s*,\s*(?=\{)")
# Python and C++ print these for a division by zero, and JSON has no spelling for them.
_NOT_FINITE = re.compile(rb'(?<=":)\s*-?(?:NaN|nan|Infinity|inf)\b(?=\s*[,}])')
_BYTE = re.compile(r"JSON is malformed: (.*) \(byte (\d+)\)")


class LargeArray(Generic[Item]):
    """The array of objects under `key` in the file's object, or the array that is the whole file."""

    def __init__(self, source: Source, key: str, item: type[Item]) -> None:
        self._source, self._key = source, key
        self._chunks = map(str.encode, codecs.iterdecode(source.utf8(_CHUNK), "utf-8", "replace"))
        self._decoder = msgspec.json.Decoder(list[item], strict=False)  # type: ignore[valid-type]
        self._text, self._offset = b"", 0
        self.outside = b""
        """Once `pieces` has ended: the file's JSON with the array emptied."""

    def pieces(self) -> Iterator[list[Item]]:
        """Raises ParseError for a file that is cut short or damaged."""
        before = self._skip_to_array()
        while True:
            is_last = not self._read_more()
            cuts = [] if is_last else self._cuts()
            for end, following in cuts or [(len(self._text), 0)] * is_last:
                items, closed_at = self._decode(end)
                if closed_at is not None:
                    yield self._decode(closed_at)[0] or []
                    self._drop(closed_at)
                    self.outside = _finite(before + self._rest())
                    return
                if items is not None and not is_last:
                    yield items
                    self._drop(following)
                    break
            if is_last:
                raise self.truncated()

    def truncated(self) -> ParseError:
        return ParseError(f"{self._source.name}: the JSON is truncated, so events are missing")

    def _skip_to_array(self) -> bytes:
        """Returns the text up to and including the array's opening bracket."""
        opening = re.compile(rb'\A\s*\[|"%b"\s*:\s*\[' % self._key.encode())
        while self._read_more():
            for match in opening.finditer(self._text):
                before = self._text[: match.end()]
                if before.strip() == b"[" or _is_json(before + b"]}"):  # The key may be a nested one.
                    self._drop(match.end())
                    return before
        if _is_json(self._text):
            raise ParseError(f"{self._source.name}: the JSON has no list `{self._key}`")
        raise ParseError(f"{self._source.name}: the JSON is damaged or truncated before `{self._key}`")

    def _read_more(self) -> bool:
        if len(self._text) > MAX_LINE:
            raise self._error(0, f"a value is longer than the limit of {MAX_LINE >> 20} MiB")
        chunk = next(self._chunks, None)
        self._text += chunk or b""
        return chunk is not None

    def _rest(self) -> bytes:
        while self._read_more():
            pass
        return self._text

    def _drop(self, size: int) -> None:
        self._text, self._offset = self._text[size:], self._offset + size

    def _cuts(self) -> list[tuple[int, int]]:
        """The last few places that seem to lie between two items. Only decoding can tell if one does."""
        for reach in (1 << 12, len(self._text)):
            if found := list(_NEXT_OBJECT.finditer(self._text, max(len(self._text) - reach, 0))):
                return [(match.start() + 1, match.end()) for match in found[:-5:-1]]
        return []

    def _decode(self, end: int) -> tuple[list[Item] | None, int | None]:
        """The items before `end`, or None if one is cut there; and where the array closes, if it does."""
        text = b"".join((b"[", memoryview(self._text)[:end], b"]"))
        try:
            return self._decoder.decode(text), None
        except msgspec.ValidationError as error:
            cause = re.sub(r"\$\[\d+\]\.?", "", str(error)).replace(" - at ``", "")
            raise ParseError(f"{self._source.name}: an item of `{self._key}` is wrong: {cause}") from None
        except RecursionError:
            raise self._error(0, "the JSON is nested too deeply") from None
        except msgspec.DecodeError as error:
            place = _BYTE.match(str(error))
        if not place:
            return None, None
        at = int(place[2]) - 1
        if place[1] == "trailing characters":
            return None, self._text.rindex(b"]", 0, min(at, end))
        if at >= end:
            return None, None
        if (mended := _finite(self._text)) != self._text:
            self._text = mended
            return self._decode(end)
        if end == len(self._text) and at > end - len("false"):
            return None, None
        raise self._error(
            at, f"damaged JSON ({place[1]}); old PyTorch versions leave quotes in names unescaped"
        )

    def _error(self, at: int, cause: str) -> ParseError:
        left, line = self._offset + at, 1
        for chunk in self._source.utf8(_CHUNK):
            line += chunk.count(b"\n", 0, max(left, 0))
            if (left := left - len(chunk)) <= 0:
                break
        return ParseError(f"{self._source.name}, line {line}: {cause}")


def _finite(text: bytes) -> bytes:
    """With a 0 of the same length for each infinity and NaN."""
    return _NOT_FINITE.sub(lambda word: b"0".rjust(len(word[0])), text)


def _is_json(text: bytes) -> bool:
    try:
        msgspec.json.decode(_finite(text), type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError):
        return False
    return True
