"""The operator and the ranges around each API call, found by the call's thread and time."""

import numpy as np

from profcollect.parsers.formats.torch.events import Events, OnHost
from profcollect.parsers.table import Column, encode, rows_by

_STEP = "ProfilerStep#"
_BACKWARD = "autograd::engine::"


class _Nesting:
    """Spans that nest, as the operators of one thread do."""

    def __init__(self, spans: Events, rows: Column) -> None:
        # Of spans that start together the shorter is inner, and of equal ones the later.
        rows = rows[np.lexsort((-spans.length[rows], spans.start[rows]))]
        self.what = np.append(spans.what[rows], -1)
        """By position, each span's key. Position -1 is outside all of them."""
        self._starts = spans.start[rows]
        self._ends = np.append(self._starts + spans.length[rows], np.inf)
        self.parents = np.arange(-1, len(rows) - 1)
        self._climb(self.parents, self._ends[:-1])

    def _climb(self, places: Column, ends: Column) -> None:
        """Move each place outwards until its span lasts to that end."""
        short = np.arange(len(places))
        while len(short := short[self._ends[places[short]] < ends[short]]):
            places[short] = self.parents[places[short]]

    def around(self, calls: Events, rows: Column | slice) -> Column:
        """The position of the innermost span around each of these calls."""
        middles = calls.start[rows] + calls.length[rows] / 2  # Rounding can move a call's ends outside.
        places = np.searchsorted(self._starts, middles, "right") - 1
        self._climb(places, middles)
        return places

    def path(self, place: int) -> list[int]:
        """The keys of a span and of those around it, outermost first."""
        keys = []
        while place >= 0:
            keys.append(int(self.what[place]))
            place = self.parents[place]
        return keys[::-1]


def operators_of(calls: Events, operators: Events) -> Column:
    """For each call, the key of the innermost operator around it, or -1."""
    return _innermost(calls, operators, ~_named(operators, _STEP))


def ranges_of(calls: Events, operators: Events, ranges: Events) -> tuple[Column, list[tuple[str, ...]]]:
    """For each call, an index into the distinct stacks of ranges."""
    everywhere, own = np.ones(len(calls.what), bool), _by_thread(calls)
    # A step covers every thread. Old traces list it as an operator.
    layers = [(spans, np.flatnonzero(_named(spans, _STEP)), everywhere) for spans in (operators, ranges)]
    threads = _by_thread(ranges, ~_named(ranges, _STEP))
    for pid, tid in sorted(threads, key=lambda thread: thread[0] != thread[1]):
        covered = ~everywhere
        if pid == tid:  # The main thread waits in `backward()` while other threads run that pass.
            covered = _innermost(calls, operators, _named(operators, _BACKWARD)) >= 0
        covered[own.get((pid, tid), [])] = True
        layers.append((ranges, threads[pid, tid], covered))

    stacks: list[tuple[str, ...]] = [()]
    stack_of = np.zeros(len(calls.what), np.int64)
    for spans, rows, covered in layers:
        if len(rows):
            nesting = _Nesting(spans, rows)
            places = np.where(covered, nesting.around(calls, slice(None)), -1)
            _, firsts, pairs = np.unique(stack_of * (len(rows) + 1) + places + 1, True, True)
            codes, stacks = encode(
                (*stacks[stack_of[row]], *(spans.keys[key][0] for key in nesting.path(places[row])))
                for row in firsts.tolist()
            )
            stack_of = codes[pairs].astype(np.int64)
    return stack_of, stacks


def _innermost(calls: Events, spans: Events, chosen: Column) -> Column:
    keys, own = np.full(len(calls.what), -1), _by_thread(calls)
    for thread, rows in _by_thread(spans, chosen).items():
        if thread in own:
            nesting = _Nesting(spans, rows)
            keys[own[thread]] = nesting.what[nesting.around(calls, own[thread])]
    return keys


def _named(events: Events, prefix: str) -> Column:
    return events.flags(key[0].startswith(prefix) for key in events.keys)


def _by_thread(events: Events, chosen: Column | None = None) -> dict[tuple[str, str], Column]:
    codes, threads = encode(OnHost(*key).thread for key in events.keys)
    rows = np.arange(len(events.what)) if chosen is None else np.flatnonzero(chosen)
    groups = (rows[group] for group in rows_by(codes[events.what[rows]]) if len(group))
    return {threads[codes[events.what[group[0]]]]: group for group in groups}
