"""Cases by their place in the grid: selecting, splitting, ordering and naming them."""

from collections.abc import Iterable, Mapping, Sequence

from profcollect.model import CaseData, RunData, Value
from profcollect.spec.report import ViewSettings
from profcollect.text import assignments, format_value

Key = tuple[Value | None, ...]

TARGET = "target"
# The axis of last resort, for cases whose parameters are all equal.
CASE_ID = "case id"
# Far beyond any real figure, and small enough that an axis can be worked out without overflow.
LARGEST_DRAWN = 1e100


def coordinate(case: CaseData, axis: str) -> Value | None:
    """The case's value on an axis: a parameter, its target or its id."""
    value = case.params.get(axis)
    if value is None:
        return case.target if axis == TARGET else case.id if axis == CASE_ID else None
    if isinstance(value, str):
        return value
    # As text, `true` stays apart from 1, and neither it nor `inf` is put on a number line.
    return value if abs(value) < LARGEST_DRAWN and not isinstance(value, bool) else format_value(value)


def key(case: CaseData, axes: Iterable[str]) -> Key:
    return tuple([coordinate(case, axis) for axis in axes])


def all_axes(data: RunData) -> list[str]:
    """The axes that identify a case, with `target` where there are several."""
    if TARGET in data.axes or len({case.target for case in data.cases}) < 2:
        return list(data.axes)
    return [TARGET, *data.axes]


def values(cases: Iterable[CaseData], axis: str) -> list[Value]:
    """An axis's values: numbers in ascending order, anything else in grid order."""
    found = [value for value in dict.fromkeys(coordinate(case, axis) for case in cases) if value is not None]
    return sorted(found, key=float) if numeric(found) else found


def numeric(found: Sequence[Value]) -> bool:
    return bool(found) and not any(isinstance(value, str) for value in found)


def varying(cases: Sequence[CaseData], axes: Iterable[str]) -> list[str]:
    first = cases[0] if cases else None
    return [
        axis
        for axis in axes
        if first and any(coordinate(case, axis) != coordinate(first, axis) for case in cases)
    ]


def constant(cases: Sequence[CaseData], axes: Sequence[str]) -> dict[str, Value | None]:
    """The axes on which all of `cases` have one and the same value."""
    changing = varying(cases, axes)
    same = {axis: coordinate(cases[0], axis) for axis in axes if cases and axis not in changing}
    return {axis: value for axis, value in same.items() if value is not None}


def distinguishing(cases: Sequence[CaseData], shown: Sequence[str], candidates: Sequence[str]) -> list[str]:
    """The axes from `candidates` that are needed, in addition to `shown`, to tell all the cases apart."""
    keys = [key(case, shown) for case in cases]
    distinct = len(set(keys))
    needed = []
    for axis in (*candidates, CASE_ID):
        if distinct == len(cases):
            break
        longer = [(*known, coordinate(case, axis)) for known, case in zip(keys, cases, strict=True)]
        if (count := len(set(longer))) > distinct:
            keys, distinct = longer, count
            needed.append(axis)
    return needed


def split(cases: Sequence[CaseData], axes: Sequence[str]) -> dict[Key, list[CaseData]]:
    """Cases by their values on `axes`, in the axes' order."""
    parts: dict[Key, list[CaseData]] = {}
    for case in cases:
        parts.setdefault(key(case, axes), []).append(case)
    firsts = [part[0] for part in parts.values()]
    ranks: list[dict[Value | None, int]] = [
        {value: rank for rank, value in enumerate(values(firsts, axis))} for axis in axes
    ]
    order = sorted(parts, key=lambda found: [r.get(v, len(r)) for r, v in zip(ranks, found, strict=True)])
    return {found: parts[found] for found in order}


def select(cases: Sequence[CaseData], view: ViewSettings) -> list[CaseData]:
    """The cases that pass a view's `where` and `exclude`."""
    where, exclude = _as_text(view.where), _as_text(view.exclude)
    if not where and not exclude:
        return list(cases)
    return [case for case in cases if _matches(case, where) and not (exclude and _matches(case, exclude))]


def describe_filter(view: ViewSettings, named: Sequence[str] = ()) -> str:
    """`block=8 or 32, without algorithm=naive`. Axes in `named` are left out where they have one value."""
    kept = {name: wanted for name, wanted in view.where.items() if len(wanted) > 1 or name not in named}
    where, exclude = (
        ", ".join(f"{name}={' or '.join(map(format_value, wanted))}" for name, wanted in rule.items())
        for rule in (kept, view.exclude)
    )
    return ", ".join(filter(None, [where, exclude and f"without {exclude}"]))


def case_name(case: CaseData, axes: Sequence[str]) -> str:
    return assignments({axis: coordinate(case, axis) for axis in axes}) or format_value(case.target)


def key_name(axes: Sequence[str], found: Key, *, bare: bool = False) -> str:
    """A short name for a series. A number needs its parameter's name, unless a heading has it (`bare`)."""
    parts = [
        format_value(value)
        if (bare and len(axes) == 1) or (isinstance(value, str) and value not in ("true", "false"))
        else assignments({axis: value})
        for axis, value in zip(axes, found, strict=True)
        if value is not None
    ]
    return ", ".join(parts) or ("none" if axes else "")


def _as_text(rule: Mapping[str, Sequence[Value]]) -> dict[str, set[str]]:
    return {name: {format_value(value) for value in wanted} for name, wanted in rule.items()}


def _matches(case: CaseData, rule: Mapping[str, set[str]]) -> bool:
    return all(format_value(coordinate(case, name)) in wanted for name, wanted in rule.items())
