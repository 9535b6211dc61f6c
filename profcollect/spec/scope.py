"""The names that a formula or a placeholder can read."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from profcollect.model import Value
from profcollect.spec.expressions import Expression

# Found on the machine that measures, unless a parameter or --set has the name.
DEVICE_FACTS = ("gpu", "vendor", "cuda_arch", "cuda_cc", "hip_arch")
FIXED = ("spec_dir", "python", "target")
FOLDERS = ("build_dir", "out_dir")

# Folders stay symbolic until a process starts, so a moved run or checkout still counts as unchanged.
# No text of a user's can hold a NUL.
BUILD_DIR, OUT_DIR, SPEC_DIR = "\0build_dir\0", "\0out_dir\0", "\0spec_dir\0"
SYMBOLS = {"build_dir": BUILD_DIR, "out_dir": OUT_DIR, "spec_dir": SPEC_DIR}

Lookup = Callable[[str], Value]


def readable(text: str) -> str:
    """Symbolic folders as the spec writes them."""
    for name, symbol in SYMBOLS.items():
        text = text.replace(symbol, f"{{{name}}}")
    return text


class Scope(dict[str, Any]):
    """Parameter values; `let` formulas and built-in names are worked out when first read."""

    __slots__ = ("built_in", "lets")

    def __init__(self, values: Mapping[str, Any], lets: Mapping[str, Expression], built_in: Lookup) -> None:
        super().__init__(values)
        self.lets, self.built_in = lets, built_in

    def __missing__(self, name: str) -> Value:
        if name in self.lets:
            self[name] = value = self.lets[name].value(self)
            return value
        return self.built_in(name)

    def including(self, values: Mapping[str, Any]) -> "Scope":
        scope = Scope(self, self.lets, self.built_in)
        scope.update(values)
        return scope


def names_behind(names: Iterable[str], formulas: Mapping[str, Expression]) -> set[str]:
    """`names`, and every name that they are computed from."""
    found, pending = set(), list(names)
    while pending:
        name = pending.pop()
        if name not in found:
            found.add(name)
            pending.extend(formulas[name].names if name in formulas else ())
    return found
