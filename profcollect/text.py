"""Makes text from specs, profilers and programs safe for terminals, spreadsheets and file names."""

import csv
import difflib
import io
import math
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence

ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
# Controls, bidirectional overrides, and code points that UTF-8 or XML cannot hold.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_LINE_BREAK = re.compile("\r\n|[\t\n\r\u2028\u2029]")
_SLUG_LENGTH = 80

# A spreadsheet runs a cell that starts with one of these as a formula, even after blanks.
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@＝＋－＠]")  # noqa: RUF001
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def printable(text: str) -> str:
    """`text` without escape sequences or control characters. Line breaks are kept."""
    return _UNPRINTABLE.sub("\ufffd", ESCAPE_SEQUENCE.sub("", text.replace("\r\n", "\n")))


def one_line(text: str) -> str:
    return text if text.isprintable() else printable(_LINE_BREAK.sub(" ", text))


def utf8(text: str) -> bytes:
    """Encodes any text. An argument or a file name can hold a lone surrogate, which is escaped."""
    return text.encode("utf-8", "backslashreplace")


def joined(separator: str, *parts: str | None) -> str:
    """Joins the parts that are not empty."""
    return separator.join(filter(None, parts))


def shorten(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def format_value(value: object) -> str:
    """A parameter's value as a spec would write it."""
    if value is None:
        return ""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e16:
        return str(int(value))
    return one_line(str(value)) or '""'


def assignments(values: Mapping[str, object]) -> str:
    """`algorithm=naive, block=8`, without the parameters that have no value."""
    pairs = (f"{name}={format_value(value)}" for name, value in values.items() if value is not None)
    return one_line(", ".join(pairs))


def listing(items: Sequence[str], limit: int, separator: str = ", ") -> str:
    """The first `limit` items and how many more there are."""
    shown = separator.join(items[:limit])
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit:,} more"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def nearest(word: str, choices: Iterable[str]) -> str | None:
    """The choice that `word` may be a misspelling of."""
    by_case = {choice.lower(): choice for choice in choices}
    near = difflib.get_close_matches(word.lower(), by_case, n=1)
    return by_case[near[0]] if near else None


def suggest(word: str, choices: Iterable[str]) -> str:
    """The end of a message about an unknown word: the nearest choice, or else the first few."""
    known = list(dict.fromkeys(choices))
    if near := nearest(word, known):
        return f"; did you mean '{near}'?"
    if not known:
        return ""
    return f"; choose from {', '.join(known[:12])}{', ...' if len(known) > 12 else ''}"


def slug(text: str) -> str:
    """A file name that is safe on any system, whatever `text` holds."""
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode().lower()
    name = re.sub(r"[^a-z0-9_]+", "-", plain)[:_SLUG_LENGTH].strip("-")
    # Windows keeps a few short names for devices.
    return f"{name}_" if re.fullmatch(r"|con|prn|aux|nul|(com|lpt)\d", name) else name


class Slugs:
    """Makes file names with `slug`, and numbers any that would repeat."""

    def __init__(self) -> None:
        self._uses: dict[str, int] = {}

    def __call__(self, *parts: str) -> str:
        name = slug("-".join(parts))
        self._uses[name] = uses = self._uses.get(name, 0) + 1
        # No slug has two hyphens in a row, so a numbered name cannot meet a plain one.
        return name if uses == 1 else f"{name}--{uses}"


def withheld_lines(reasons: Iterable[Mapping[str, str]]) -> list[str]:
    """Groups the withheld metrics of several cases or kernels by reason, with a line for each."""
    names: dict[str, dict[str, None]] = {}
    for name, reason in (pair for each in reasons for pair in each.items()):
        names.setdefault(reason, {})[name] = None
    return [f"No {', '.join(found)}: {reason}" for reason, found in names.items()]


def csv_cell(value: object) -> str:
    """A missing value is empty, and text that looks like a formula gets a leading apostrophe."""
    if value is None or (isinstance(value, float) and not math.isfinite(value)):
        return ""
    if isinstance(value, bool):
        return "true" if value else "false"
    text = str(value)
    if isinstance(value, str) and _FORMULA.match(text) and not _NUMBER.fullmatch(text):
        return f"'{text}"
    return text


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """Rows, the header among them, as CSV with `\\n` line ends."""
    lines = []
    buffer = io.StringIO()
    # The writer quotes only the characters of its own line end, so it is given both.
    writer = csv.writer(buffer, lineterminator="\r\n")
    for row in rows:
        writer.writerow([csv_cell(value) for value in row])
        lines.append(buffer.getvalue()[:-2] + "\n")
        buffer.seek(0)
        buffer.truncate()
    return "".join(lines)
