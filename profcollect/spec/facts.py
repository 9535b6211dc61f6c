"""The values of built-in names, such as {cuda_arch} and `gpu`, for one target."""

import re
from collections.abc import Callable, Mapping

from profcollect.model import Value
from profcollect.spec.problems import LineError
from profcollect.spec.scope import SYMBOLS
from profcollect.spec.spelling import read_value

_EXAMPLES = {"cuda_arch": ("NVIDIA", "sm_90"), "cuda_cc": ("NVIDIA", "90"), "hip_arch": ("AMD", "gfx90a")}


class Facts:
    """What was detected, under what `--set` gave. `line_of` finds where a spec first uses a name."""

    def __init__(
        self,
        target: str,
        detected: Mapping[str, Value],
        given: Mapping[str, Value],
        line_of: Callable[[str], int],
    ) -> None:
        self.known = _both_spellings(detected) | _both_spellings(given)
        self._all: dict[str, Value] = {**SYMBOLS, "target": target, **self.known}
        self._line_of = line_of

    def __call__(self, name: str) -> Value:
        if name not in self._all and name in _EXAMPLES:
            vendor, example = _EXAMPLES[name]
            message = (
                f"{name} is unknown, since no {vendor} GPU was found; give it with --set {name}={example}"
            )
            raise LineError(self._line_of(name), message)
        return self._all[name]


def _both_spellings(values: Mapping[str, Value]) -> dict[str, Value]:
    implied: dict[str, Value] = {}
    if "cuda_cc" in values:
        implied["cuda_arch"] = f"sm_{values['cuda_cc']}"
    if digits := re.fullmatch(r"sm_(\w+)", str(values.get("cuda_arch"))):
        implied["cuda_cc"] = read_value(digits[1])
    return implied | dict(values)
