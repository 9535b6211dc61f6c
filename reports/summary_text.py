"""The summary's sentences: which case is best, how surely, and by how much."""

from collections.abc import Sequence

from profcollect.analysis import axes
from profcollect.analysis.figures import (
    DEVIATION,
    INTERVAL,
    RANGE,
    any_has,
    caveats,
    figure,
    method,
    origin,
    spread,
)
from profcollect.model import RATES, CaseData
from profcollect.quantities import format_interval, format_number
from profcollect.reports.layout import Layout
from profcollect.reports.metrics import Shown
from profcollect.reports.ranking import Ranking, rank, same_work
from profcollect.text import assignments, counted, listing, one_line, shorten

# More than these take more lines than a summary has; JSON lists them all.
MAX_RANKINGS, MAX_TIES, MAX_MIXES, MAX_SHARES = 12, 2, 3, 4

_NAME_LENGTH = 40
_OVERLAPS = {INTERVAL: "95% intervals", RANGE: "samples", DEVIATION: "standard deviations"}
_TIMES = ("duration_ns", "host_duration_ns", "wall_ns")


def ranking_lines(
    rankings: list[Ranking], metrics: list[Shown], names: list[str], jobs: Sequence[str], size: str | None
) -> list[str]:
    """`names` are the axes that name a case; rivals agree on the axes `jobs` and `size`."""
    contests = [ranking for ranking in rankings if len(ranking.cases) > 1]
    origins = {(ranking.metric.name, ranking.origin) for ranking in rankings}
    origins_differ = len(origins) > len({name for name, _ in origins})
    if not contests:
        if len(rankings) < 2:
            return []
        at = f" at one {size}" if size else ""
        if jobs and len({assignments(ranking.place) for ranking in rankings}) == len(rankings):
            return [f"No two measured cases do the same job (`rank_within`){at}, so none is ranked."]
        return [f"No two cases were measured alike{at}, so none is ranked."]
    lines = _no_winner([ranking for ranking in contests if not ranking.is_fair], len(contests))
    contests = [ranking for ranking in contests if ranking.is_fair]
    for ranking in contests[:MAX_RANKINGS]:
        own_names, ties = _telling_axes(ranking, names), ranking.ties()
        lines.append(_best(ranking, metrics, own_names, origins_differ))
        lines += _certainty(ranking, ties, own_names)
        if ranking.metric.name in _TIMES:
            lines += _margin(ranking, ties, metrics, own_names)
    if len(contests) > MAX_RANKINGS:
        lines.append(f"--format json has {counted(len(contests) - MAX_RANKINGS, 'more ranking')}.")
    if origins_differ:
        lines.append("Cases on different devices, or measured differently, are ranked apart.")
    return lines


def _no_winner(unfair: list[Ranking], contests: int) -> list[str]:
    if not unfair:
        return []
    places = listing([assignments(ranking.place) or ranking.origin for ranking in unfair], MAX_TIES, "; ")
    where = f" at {places}" if len(unfair) < contests else ""
    return [f"No best{where}: the figures are totals over different numbers of launches."]


def _telling_axes(ranking: Ranking, names: list[str]) -> list[str]:
    """Where parameters tell the cases apart, their targets only lengthen the sentence."""
    names = axes.varying(ranking.cases, names)
    params = [axis for axis in names if axis != axes.TARGET]
    if (
        all(axis in case.params for case in ranking.cases for axis in params)
        and any(isinstance(ranking.cases[0].params[axis], str) for axis in params)
        and len(axes.split(ranking.cases, params)) == len(ranking.cases)
    ):
        return params
    return names


def _best(ranking: Ranking, metrics: list[Shown], names: list[str], name_origin: bool) -> str:
    best = ranking.cases[0]
    where = f" at {place}" if (place := assignments(ranking.place)) else ""
    figures = ", ".join([phrase for shown in metrics if (phrase := _phrase(best, shown))][:2])
    if name_origin:
        where += f" [{ranking.origin or 'device not recorded'}]"
    else:
        figures += _cpu_label(best, ranking.metric)
    return f"Best{where}: {axes.case_name(best, names)} ({figures})."


def _certainty(ranking: Ranking, ties: list[CaseData], names: list[str]) -> list[str]:
    deciding = ranking.deciding_metric()
    found = spread(ranking.cases[0], deciding)
    if ties:
        others = "; ".join(axes.case_name(case, names) for case in ties[:MAX_TIES])
        others = f"{len(ties):,} others" if len(ties) > MAX_TIES else others
        found = found or spread(ties[0], deciding)
        why = f"{_OVERLAPS[found.kind]} overlap" if found else "values are equal"
        # Cases that do unequal work can tie in rate, however far apart their times are.
        in_rate = " in rate" if ranking.metric.name in RATES and same_work(ranking.cases) is False else ""
        return [f"It cannot be told apart{in_rate} from {others}: their {why}."]
    if ranking.metric.name in _TIMES and not found:
        return ["It has one sample, so the order may be noise; raise `repeats`."]
    return []


def _margin(ranking: Ranking, ties: list[CaseData], metrics: list[Shown], names: list[str]) -> list[str]:
    """Of a ranking by time: how far the last case is behind or, if their work differs, the highest rate."""
    cases = ranking.cases
    if same_work(cases) is False:
        rate = next((shown for shown in metrics if shown.name in RATES and any_has(cases, shown.name)), None)
        if rate is None:
            return ["These cases differ in work."]
        leader = max(cases, key=lambda case: figure(case, rate.name) or 0)
        highest = f"{_phrase(leader, rate)}, for {axes.case_name(leader, names)}"
        return [f"These cases differ in work; the highest rate is {highest}."]
    first, last = (figure(case, ranking.metric.name) for case in (cases[0], cases[-1]))
    has_baseline = figure(cases[0], "speedup") is not None
    if has_baseline or len(ties) == len(cases) - 1 or not (first and last and first < last):
        return []
    rough = " (estimated)" * any(ranking.metric.name in case.estimates for case in (cases[0], cases[-1]))
    slowest = axes.case_name(cases[-1], names)
    return [f"The slowest, {slowest}, takes {format_number(last / first)}x as long{rough}."]


def best_anywhere(cases: Sequence[CaseData], metric: Shown, layout: Layout) -> list[str]:
    """Nothing says that a guessed x is a size, so the best of all may be what is wanted."""
    rankings = rank(cases, metric, layout.rank_within)
    is_one_per_job = len(rankings) == len({assignments(ranking.place) for ranking in rankings})
    if not is_one_per_job or len(rankings) > MAX_RANKINGS or metric.direction == "none":
        return []
    lines = []
    for ranking in (ranking for ranking in rankings if ranking.is_fair and len(ranking.cases) > 1):
        best, job = ranking.cases[0], assignments(ranking.place)
        name = axes.case_name(best, axes.varying(ranking.cases, layout.axes))
        figures = f"{_phrase(best, metric)}{_cpu_label(best, metric)}"
        lines.append(f"Best at {f'{job} and ' if job else ''}any {layout.x}: {name} ({figures}).")
    return lines


def share_lines(cases: list[CaseData], names: list[str]) -> list[str]:
    """Which kernels make up the profiled times, so that one which only resets the data is noticed."""
    good = [case for case in cases if case.status == "ok"]
    mixes: dict[frozenset[str], list[CaseData]] = {}
    for case in (case for case in good if len(case.shares) > 1):
        mixes.setdefault(frozenset(case.shares), []).append(case)
    lines = []
    for members in list(mixes.values())[:MAX_MIXES]:
        kernels = sorted(members[0].shares, key=lambda name: -sum(case.shares[name] for case in members))
        parts = [
            f"{shorten(name, _NAME_LENGTH)} {_percents([case.shares[name] for case in members])}"
            for name in kernels[:MAX_SHARES]
        ]
        if rest := kernels[MAX_SHARES:]:
            shares = [sum(case.shares[name] for name in rest) for case in members]
            parts.append(f"{counted(len(rest), 'other')} {_percents(shares)}")
        others = f" and {counted(len(members) - 1, 'other case')}" * (len(members) > 1)
        whose = f" of {axes.case_name(members[0], names)}{others}" if len(members) < len(good) else ""
        lines.append(one_line(f"Kernel time{whose}: {', '.join(parts)}."))
    if lines:
        more = ", and `profcollect show` has each case's" * (len(mixes) > MAX_MIXES)
        lines[-1] += f" `kernels` chooses which count{more}."
    return lines


def _percents(shares: list[float]) -> str:
    low, high = ("<1" if share < 0.005 else f"{100 * share:.0f}" for share in (min(shares), max(shares)))
    return f"{low}%" if low == high else f"{low} to {high}%"


def speedup_lines(cases: list[CaseData], names: list[str]) -> list[str]:
    known = [(value, case) for case in cases if (value := figure(case, "speedup")) is not None]
    if all(value == 1 for value, _ in known):
        return []
    low = min(value for value, _ in known)
    high, best = max(known, key=lambda pair: pair[0])
    origins_differ = len({method(case, "speedup") for _, case in known}) > 1
    source = f" [{origin(best, 'speedup')}]" if origins_differ else ""
    span = f"{format_number(low)}x to " if low != high else ""
    about = axes.case_name(best, names)
    if (interval := best.intervals.get("speedup")) and interval[0] < interval[1]:
        about += f"; 95% interval {format_interval(high, *interval, format_number)}"
    about += "; estimated" * ("speedup" in best.estimates and not source)
    return [f"Speedup over the baseline: {span}{format_number(high)}x ({about}){source}."]


def _phrase(case: CaseData, metric: Shown) -> str:
    value = figure(case, metric.name)
    return "" if value is None else " ".join([metric.phrase(value), *caveats(case, metric.name)])


def _cpu_label(case: CaseData, metric: Shown) -> str:
    return ", CPU" if case.device and case.device.kind == "cpu" and not caveats(case, metric.name) else ""
