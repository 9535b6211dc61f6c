"""Users' text in titles and in the names of series, which Vega-Lite pastes into expressions."""

import re
import textwrap
from collections.abc import Iterable

from profcollect.text import one_line

# Even in quotes, Vega reads `if` and the names that every JavaScript object has as keywords.
_KEYWORD = re.compile(
    r"if|constructor|to(Locale)?String|valueOf|hasOwnProperty|isPrototypeOf|propertyIsEnumerable|__\w+__"
)


def literal(text: str) -> str:
    """A backslash, which would be an escape, becomes a sign that looks like one."""
    return unreserved(one_line(text).replace("\\", "\u2216"))


def wrapped(lines: Iterable[str], length: int) -> list[str]:
    """Vega does not break the lines of a chart's title."""
    return [unreserved(part) for line in lines for part in textwrap.wrap(one_line(line), length)]


def unreserved(text: str) -> str:
    return f"{text} " if _KEYWORD.fullmatch(text) else text
