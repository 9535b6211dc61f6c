"""Names of kernels, GPUs and processes: without what a profiler appends, and short enough to read."""

import re
from functools import lru_cache

_SUFFIX = re.compile(r"(?:\s\[clone\s\.kd\]|\s\(\.kd\)|\.kd|\s\[\d+\])$")
_ANONYMOUS = re.compile(r"\(anonymous namespace\)::|<?unnamed>::")
_BRACKET = re.compile(r"([<>()\[\]])")
_MANGLED = re.compile(r"_Z(N?)L?")
_GPU_NUMBER = re.compile(r"^(?:Agent )?\d+$| \(\d+\)$")
_LENGTH = re.compile(r"\d{1,4}")


def clean_name(printed: str) -> str:
    """The name without rocprof's `.kd` or nvprof's correlation id."""
    return _SUFFIX.sub("", printed.strip())


def process_id(cell: str) -> int | None:
    """None for a cell that is blank or holds no such number."""
    digits = re.sub(r"[\s,.']", "", cell)  # A spreadsheet may have grouped them.
    return int(digits) if digits.isdecimal() and len(digits) <= 10 else None


def model_of(device: str | None) -> str:
    """A GPU's name without its number in the machine; empty where only the number is known."""
    return _GPU_NUMBER.sub("", device or "")


@lru_cache(maxsize=4096)
def short_name(kernel: str) -> str:
    """The function's own name, with no return type, namespace, template or arguments."""
    if mangled := _MANGLED.match(kernel):
        return _innermost(kernel, mangled.end(), nested=bool(mangled[1])) or kernel
    depth, outside = 0, []
    for piece in _BRACKET.split(_ANONYMOUS.sub("", kernel)):
        if piece in ("<", "(", "["):
            depth += 1
        elif piece in (">", ")", "]"):
            depth = max(depth - 1, 0)
        elif not depth:
            outside.append(piece)
    name = "".join(outside).strip().removeprefix("void ").rpartition("::")[2]
    return name.removeprefix("type ").strip() or kernel  # What is left of `enable_if<...>::type`.


def _innermost(mangled: str, at: int, nested: bool) -> str:
    """The last of the length-prefixed names that open an Itanium symbol."""
    name = ""
    while (length := _LENGTH.match(mangled, at)) and (nested or not name):
        at = length.end() + int(length[0])
        name = mangled[length.end() : at]
    return name
