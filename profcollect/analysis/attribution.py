"""Which operators and kernels account for the difference between two cases' times."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from profcollect.model import CaseData
from profcollect.parsers.model import KernelTime


@dataclass(frozen=True, slots=True)
class Contribution:
    """The summed kernel time of one operator, or of one kernel, on each side."""

    operator: str | None
    """None if the sides are compared by kernel; empty for the launches outside any operator."""
    base_kernels: list[str]
    new_kernels: list[str]
    """The longest first."""
    base_ns: float
    new_ns: float
    base_calls: float
    new_calls: float

    @property
    def change_ns(self) -> float:
        return self.new_ns - self.base_ns


def contributions(base: CaseData, new: CaseData) -> list[Contribution]:
    """The largest change first. Empty if there is nothing to split, as with one kernel on each side.

    An operator keeps its name when its kernels change. With no operators, the kernels that only one side
    has are taken to replace one another, and make one entry.
    """
    sides = base.breakdown, new.breakdown
    if not all(sides) or max(map(len, sides)) < 2:
        return []
    by_operator = all(any(part.operator for part in side) for side in sides)
    shared = {part.kernel for part in sides[0]} & {part.kernel for part in sides[1]}
    groups: dict[str, tuple[list[KernelTime], list[KernelTime]]] = {}
    for index, side in enumerate(sides):
        for part in side:
            key = part.operator if by_operator else part.kernel if part.kernel in shared else ""
            groups.setdefault(key, ([], []))[index].append(part)
    found = [
        Contribution(
            key if by_operator else None,
            _longest_first(old),
            _longest_first(now),
            sum(part.total_ns for part in old),
            sum(part.total_ns for part in now),
            sum(part.calls for part in old),
            sum(part.calls for part in now),
        )
        for key, (old, now) in groups.items()
    ]
    return sorted(found, key=lambda each: -abs(each.change_ns))


def _longest_first(parts: Iterable[KernelTime]) -> list[str]:
    times: Counter[str] = Counter()
    for part in parts:
        times.update({part.kernel: part.total_ns})
    return [kernel for kernel, _ in times.most_common()]
