"""Parameter values: how they are read from text, compared and printed."""

import math
import re
from collections.abc import Mapping

from profcollect.model import Value

# A program's arguments cannot hold a NUL, nor a stored run half of a surrogate pair.
UNUSABLE_CHARACTER = re.compile("[\0\ud800-\udfff]")

_INTEGER = re.compile(r"[-+]?[0-9]+(_[0-9]+)*")
_PREFIXED = re.compile(r"0x[0-9a-fA-F]{1,64}|0o[0-7]{1,64}")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_BOOLEANS = {"true": True, "True": True, "TRUE": True, "false": False, "False": False, "FALSE": False}
_LONGEST_NUMBER = 300
# Above this a whole float no longer stands for one integer, and 1e30 would print as digits nobody typed.
_LARGEST_EXACT_FLOAT = 2**53


def read_scalar(text: str) -> Value:
    """Read unquoted text as YAML 1.2 does: `1e3` is a number and `no` is text."""
    if text in _BOOLEANS:
        return _BOOLEANS[text]
    if len(text) > _LONGEST_NUMBER:
        return text
    if _INTEGER.fullmatch(text):
        return int(text)
    if _PREFIXED.fullmatch(text):
        return int(text, 0)
    if _FLOAT.fullmatch(text) and math.isfinite(number := float(text)):
        return number
    return text


def plain(value: object) -> Value:
    """A built-in scalar, with whole floats as integers. Raises ValueError for anything else."""
    if isinstance(value, bool):
        return value
    if isinstance(value, int):
        return int(value)
    if isinstance(value, str):
        return str(value)
    if isinstance(value, float) and math.isfinite(value):
        return int(value) if value.is_integer() and abs(value) <= _LARGEST_EXACT_FLOAT else float(value)
    if getattr(value, "ndim", None) == 0 and hasattr(value, "item"):  # one of NumPy's scalars
        return plain(value.item())
    raise ValueError(f"expected a number, text, true or false, not {str(value)[:60]}")


def show(value: Value) -> str:
    """A value as it appears in a case's name."""
    if isinstance(value, bool):
        return "true" if value else "false"
    return str(value)


def show_params(params: Mapping[str, Value]) -> str:
    return " ".join(f"{name}={show(value)}" for name, value in params.items())


def show_case(target: str, params: Mapping[str, Value]) -> str:
    return f"{target} {show_params(params)}".rstrip()
