"""A slice of every other bundled study: each target's answers, at its first size."""

from collections import Counter
from itertools import zip_longest

import profcollect
from gpu_check.checker import Checker
from gpu_check.matmul import STUDIES
from gpu_check.pack import missing_library
from gpu_check.runs import save_cases
from profcollect.model import FAULTS
from profcollect.results.folder import Options
from profcollect.runner.plan import Machine, make_plan
from profcollect.spec.load import read_spec, studies
from profcollect.spec.values import show

_LEAST_SECONDS = 25  # enough for a build


def check_studies(checker: Checker, names: list[str] | None) -> None:
    machine = Machine()
    chosen = [name for name in studies() if name not in STUDIES] if names is None else names
    queues = [_slices(checker, name, machine) for name in chosen]
    # Studies take turns, so that each is reached before time runs out.
    slices = [one for turn in zip_longest(*queues) for one in turn if one]
    for index, (study, target, only) in enumerate(slices):
        check, results = f"{study} {target}", checker.work / f"results-{study}-{index}"
        seconds = max(2 * checker.left / (len(slices) - index + 1), _LEAST_SECONDS)
        options = [word for pair in only for word in ("--only", pair)]
        arguments = ["run", str(studies()[study]), "--validate-only", "--results", str(results), *options]
        ended = checker.profcollect(*arguments, seconds=seconds)
        try:
            run = profcollect.load(results=results)
        except profcollect.ProfcollectError:
            run = None
        cases = run.cases if run else []
        lacking = {case.id: name for case in cases if (name := missing_library(case.output))}
        counts = Counter(
            f"without {lacking[case.id]}" if case.id in lacking else case.status for case in cases
        )
        statuses = ", ".join(f"{count} {status}" for status, count in counts.items())
        if faults := [case for case in cases if case.status in FAULTS and case.id not in lacking]:
            checker.note(check, "FAIL", f"{statuses}; first {faults[0].params}: {faults[0].cause}")
            checker.log(faults[0].output)
            save_cases(checker, run, f"{study}/{target}")
        elif counts["ok"] and (ended.status in (0, None) or lacking):
            where = next((case.device.name for case in cases if case.device), "this machine")
            checker.note(
                check, "pass", f"{statuses} on {where}" + ", then out of time" * (ended.status is None)
            )
        else:
            is_excused = ended.status is None or (cases and not counts["ok"])
            why = next((case.cause for case in cases if case.cause), ended.complaint)
            checker.note(check, "skipped" if is_excused else "FAIL", "; ".join(filter(None, (statuses, why))))


def _slices(checker: Checker, name: str, machine: Machine) -> list[tuple[str, str, list[str]]]:
    """Each target's --only, with those that use the GPU first."""
    if checker.left <= 0:
        checker.note(name, "skipped", "out of time")
        return []
    try:
        study = make_plan(read_spec(studies()[name]), Options(validate_only=True), machine)
    except profcollect.ProfcollectError as error:
        checker.note(name, "FAIL", str(error))
        return []
    slices = []
    for target in sorted(
        study.targets.values(), key=lambda one: not (one.device and one.device.kind == "gpu")
    ):
        if target.skipped:
            checker.note(f"{name} {target.name}", "skipped", target.skipped)
        elif first := next((case for case in study.every if case.target == target.name), None):
            sizes = {key: first.params.get(key) for key in target.keys.axes}
            only = [f"{key}={show(value)}" for key, value in sizes.items() if isinstance(value, int | float)]
            slices.append((name, target.name, [f"target={target.name}", *only]))
    return slices
