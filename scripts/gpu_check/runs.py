"""Running a spec, saying whether it ran, and saving what explains its figures."""

from collections.abc import Iterator
from pathlib import Path

import profcollect
from gpu_check import captures
from gpu_check.checker import Checker
from profcollect.api import Run
from profcollect.model import FAULTS, CaseData, Pass
from profcollect.parsers import parse
from profcollect.results.folder import RunFolder

_SAVED = ("target", "params", "status", "cause", "timing", "metrics", "sources", "estimates", "withheld")


def measure(checker: Checker, spec: Path, options: list[str], seconds: float) -> tuple[Run | None, float]:
    """The run, if it has a good case; and the time that it took, if it finished."""
    check, results = f"{spec.stem} runs", checker.work / f"results-{spec.stem}"
    ended = checker.profcollect("run", str(spec), "--results", str(results), *options, seconds=seconds)
    try:
        run = profcollect.load(results=results)
    except profcollect.ProfcollectError:
        checker.note(check, "skipped" if ended.status is None else "FAIL", ended.complaint)
        return None, 0
    cases = good(run)
    if faults := [case for case in run.cases if case.status in FAULTS]:
        checker.note(check, "FAIL", f"{len(faults)} cases, first {named(faults[0])}: {faults[0].cause}")
    elif not cases:
        causes = "; ".join(dict.fromkeys(case.cause for case in run.cases if case.cause))
        if ended.status is None:
            causes = ended.complaint
        checker.note(check, "skipped" if causes else "FAIL", causes or ended.complaint)
    elif ended.status == 0:
        checker.note(check, "pass", f"{len(cases)} cases right in {ended.seconds:.0f} s")
    else:
        verdict = "missed" if ended.status is None else "FAIL"
        checker.note(check, verdict, f"{ended.complaint} after {len(cases)} cases")
    return run, ended.seconds if ended.status == 0 else 0


def good(run: Run) -> list[CaseData]:
    return [case for case in run.cases if case.status == "ok"]


def named(case: CaseData) -> str:
    return " ".join([case.target, *(f"{name}={value}" for name, value in case.params.items())])


def profiler_passes(run: Run) -> Iterator[tuple[CaseData, Pass]]:
    state = RunFolder(run.folder).state()
    for case in run.cases:
        for results in state.cases[case.id].passes.values() if case.id in state.cases else ():
            if results and results[0].role in ("trace", "counters"):
                yield case, results[0]


def profiled(run: Run) -> Iterator[tuple[CaseData, Pass]]:
    return ((case, result) for case, result in profiler_passes(run) if case.status == result.status == "ok")


def check_profilers(checker: Checker, run: Run) -> None:
    """A run goes on without a profiler that fails, which would leave the checks that need it skipped."""
    failed = {result.name: (case, result) for case, result in [*profiler_passes(run)][::-1] if result.cause}
    for name, (case, result) in failed.items():
        # Only the doctor's first pass shows that rocprof or nvprof works; its counters may still be denied.
        if name in checker.working or name.removesuffix("-trace") in checker.working:
            checker.note(f"{run.data.name} under {name}", "FAIL", f"{named(case)}: {result.cause}")


def save_cases(checker: Checker, run: Run, name: str) -> None:
    cases = [
        {key: getattr(case, key) for key in _SAVED}
        | {
            "warnings": [*case.warnings, *(each.text for each in case.measurement_warnings)],
            "kernels": [
                record.model_dump(include={"kernel", "metrics", "withheld"}) for record in case.kernels
            ],
            "passes": [
                {key: getattr(one, key) for key in ("name", "commands", "status", "cause", "output")}
                for one in case.passes
            ],
        }
        for case in run.cases
    ]
    facts = {key: getattr(run.data, key) for key in ("tools", "warnings", "unavailable")}
    checker.save(f"{name}/cases.json", facts | {"cases": cases})


def save_captures(checker: Checker, run: Run) -> None:
    """Those of failed passes too. Each good one must still give its kernels once it is cleaned."""
    save_cases(checker, run, run.data.name)
    sizes: dict[str, list[int]] = {}
    broken: dict[str, str] = {}
    for case, result in profiler_passes(run):
        if not result.folder:
            continue
        to = (
            checker.saved
            / run.data.name
            / "-".join([case.target, *map(str, case.params.values())])
            / result.name
        )
        saved = captures.save(run.folder / result.folder, to, *checker.private)
        if result.status == "ok":
            sizes.setdefault(result.name, []).extend(path.stat().st_size for path in saved)
            if saved and not any(map(_holds_kernels, saved)):
                broken[result.name] = named(case)
    for name, files in sizes.items():
        check = f"{run.data.name} capture of {name}"
        if name in broken:
            checker.note(check, "FAIL", f"the cleaned copy no longer parses ({broken[name]})")
        elif files:
            checker.note(check, "pass", f"{sum(files) / 1000:.0f} kB, cleaned and read back")
        else:
            checker.note(check, "skipped", "it left no small file that can be cleaned")


def _holds_kernels(path: Path) -> bool:
    try:
        return len(parse(path)) > 0
    except profcollect.ProfcollectError:
        return False


def compare(
    checker: Checker,
    check: str,
    ours: float | None,
    expected: float,
    origin: str,
    share: float,
    slack_ns: float = 0,
) -> None:
    """Two times, which may differ by `share` of the expected one and `slack_ns` more."""
    if ours is None:
        checker.note(check, "FAIL", "profcollect gave no such figure; see cases.json in the archive")
        return
    limit = f"{share:.1%}".replace(".0%", "%") + f" + {slack_ns / 1000:.0f} us" * bool(slack_ns)
    checker.note(
        check,
        "pass" if abs(ours - expected) <= share * expected + slack_ns else "FAIL",
        f"{ours / 1e6:.4g} ms against {expected / 1e6:.4g} ms {origin}; the limit is {limit}",
    )
