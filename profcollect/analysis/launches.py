"""Matching kernels across profilers, and merging what each pass says of them."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from profcollect.model import Pass
from profcollect.parsers.catalogue import CATALOGUE
from profcollect.parsers.derived import derive, with_dependents
from profcollect.parsers.record import Record
from profcollect.results.kernels import calls

_NAMES_LISTED = 3
# Tools demangle differently: `k<(int)16>(const float *)`, `k<int=16>(float const *)`, `k<16>`.
_DECORATION = re.compile(
    r"^void |\((?:unsigned )?\w+\)(?=[\d-])|\b(?:unsigned )?\w+=|\bconst\b|\s"
    r"|\(anonymous namespace\)::|<?unnamed>::"
)


@lru_cache(maxsize=4096)
def _spellings(kernel: str, short_name: str) -> tuple[str, ...]:
    """Ever looser forms of a name."""
    bare = _DECORATION.sub("", kernel).replace("true", "1").replace("false", "0")
    return kernel, bare, bare.partition("(")[0], short_name or kernel


def counterparts(records: Sequence[Record], others: Sequence[Record]) -> list[Record | None]:
    """For each record, the same kernel among `others`. A loose match counts only if it is the only one."""
    found: list[Record | None] = [None] * len(records)
    free = list(others)
    for level in range(4):
        ours: dict[str, list[int]] = {}
        theirs: dict[str, list[Record]] = {}
        for index, record in enumerate(records):
            if found[index] is None:
                ours.setdefault(_spellings(record.kernel, record.short_name)[level], []).append(index)
        for other in free:
            theirs.setdefault(_spellings(other.kernel, other.short_name)[level], []).append(other)
        for name, indexes in ours.items():
            if len(indexes) == 1 == len(theirs.get(name, ())):
                found[indexes[0]] = theirs.pop(name)[0]
        free = [other for same in theirs.values() for other in same]
    return found


def names(records: Sequence[Record]) -> str:
    names = [function_of(record) for record in records]
    return ", ".join(names[:_NAMES_LISTED]) + ", ..." * (len(names) > _NAMES_LISTED)


def mismatch(result: Pass, trace: Pass, twins: Sequence[Record | None]) -> str | None:
    """How the two passes' kernels differ, if their totals cannot be of the same work."""
    paired = {id(twin) for twin in twins}
    absent = [record for record in trace.kernels if id(record) not in paired]
    absent = [record for record in absent if record.kernel not in result.left_out]
    extra = [record for record, twin in zip(result.kernels, twins, strict=True) if twin is None]
    # The instances of one template can defeat the matching, and are then still the same set.
    if sorted(map(function_of, absent)) == sorted(map(function_of, extra)):
        return None
    if absent:
        return f"{result.name} did not see {names(absent)}"
    return f"{result.name} also saw {names(extra)}, which {trace.name} did not"


def function_of(record: Record) -> str:
    return record.short_name or record.kernel


def as_sample(result: Pass, trace: Pass | None) -> list[Record]:
    """A pass's kernels, as estimates where it may not have seen all their launches."""
    if result.incomplete or (result.capped and trace is None):
        return [_estimated(record, ", from only some launches") for record in result.kernels]
    if trace is None or result.role != "counters" or result.iterations:
        return result.kernels
    return [
        _estimated(record, f", from {calls(record):,g} of {calls(twin):,g} launches")
        if twin and calls(record) < calls(twin)
        else record
        for record, twin in zip(result.kernels, counterparts(result.kernels, trace.kernels), strict=True)
    ]


def _estimated(record: Record, note: str) -> Record:
    rough = [name for name in record.metrics if name not in CATALOGUE or CATALOGUE[name].kind != "resource"]
    sources = {name: source + note * (name in rough) for name, source in record.sources.items()}
    return record.model_copy(update={"sources": sources, "estimates": tuple(rough)})


def without_set_up(result: Pass, trace: Pass | None) -> Pass:
    """A function's counter pass that is not `isolated`, less the kernels that the trace shows as set-up."""
    if trace is None:
        # Among several launches, nothing tells the function's from the set-up's.
        return replace(result, capped=sum(map(calls, result.kernels)) > 1)
    twins = counterparts(result.kernels, trace.kernels)
    own = [record for record, twin in zip(result.kernels, twins, strict=True) if twin]
    return replace(result, kernels=own or result.kernels)


def merge_kernels(passes: Sequence[Sequence[Record]]) -> list[Record]:
    """One record per kernel; where passes both have a metric, the earlier one's stands."""
    merged = list(passes[0]) if passes else []
    for records in passes[1:]:
        places = {id(record): index for index, record in enumerate(merged)}
        for record, same in zip(records, counterparts(records, merged), strict=True):
            if same is None:
                merged.append(record)
            else:
                merged[places[id(same)]] = _over(same, record)
    return merged


def _over(first: Record, second: Record) -> Record:
    # Rates are made anew, from the first pass's time.
    measured = {
        name: value
        for name, value in (second.metrics | first.metrics).items()
        if name not in CATALOGUE or CATALOGUE[name].kind != "derived"
    }
    estimates = [*first.estimates, *(name for name in second.estimates if name not in first.metrics)]
    uncounted = first.uncounted_tensor_work or second.uncounted_tensor_work
    withheld = {name: why for name, why in (second.withheld | first.withheld).items() if name not in measured}
    derived = derive(measured, {}, uncounted, withheld)
    estimates += [name for name, found in derived.items() if any(used in estimates for used in found.inputs)]
    return first.model_copy(
        update={
            "metrics": measured | {name: found.value for name, found in derived.items()},
            "raw": second.raw | first.raw,
            "sources": second.sources
            | first.sources
            | {name: found.formula for name, found in derived.items()},
            "estimates": tuple(dict.fromkeys(estimates)),
            "withheld": with_dependents(withheld, [*measured, *derived]),
            "weights": second.weights | first.weights,
            "uncounted_tensor_work": uncounted,
            "grid": first.grid or second.grid,
            "block": first.block or second.block,
            "device": first.device or second.device,
        }
    )
