"""What a run would do, in the exact commands."""

import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path

from profcollect.runner.commands import case_env, profiler_jobs, program_steps, validation_steps
from profcollect.runner.execution import Places
from profcollect.runner.function_passes import marked_job
from profcollect.runner.needs import Need, needs_of
from profcollect.runner.study import PlannedCase, Study
from profcollect.spec.values import show_case, show_params
from profcollect.text import counted


def shell_line(argv: list[str], env: Mapping[str, str]) -> str:
    return " ".join([*(f"{name}={shlex.quote(value)}" for name, value in env.items()), shlex.join(argv)])


def describe(study: Study, results: Path) -> Iterator[str]:
    """RUN and PASS stand for folder names that only a real run gives."""
    places = Places(str(results.absolute() / study.spec.name / "RUN"), str(study.spec.folder))
    for preparation in study.preparations():
        at = places.of_build(preparation)
        for argv in preparation.steps:
            yield f"{preparation.kind}: {shell_line(at.argv(argv), at.env(preparation.env))}"
    work = {planned.case.id: planned for planned in study.work}
    for case in study.selected:
        yield show_case(case.target, case.params)
        if reason := study.targets[case.target].skipped:
            yield f"  skipped: {reason}"
        elif case.same_as:
            yield f"  the same as {show_params(work[case.same_as].case.params)}"
            if len(study.selected) < len(study.every):
                yield from _passes(work[case.same_as], places, study)
        else:
            yield from _passes(work[case.id], places, study)
    yield counted(len(study.selected), "case")


def _passes(planned: PlannedCase, places: Places, study: Study) -> Iterator[str]:
    places = places.of_build(planned.recipe.build).of_pass(planned.case.id, "PASS")
    needs = needs_of(planned, set(), validate_only=study.options.validate_only)
    if planned.recipe.cwd:
        yield f"  in {places.cwd(planned.recipe.cwd)}"
    for need in needs:
        label = need.name + (f" x{need.times}" if need.times > 1 else "")
        traced = any(other.role == "trace" for other in needs)
        for argv, env in _commands(planned, need, places, traced):
            yield f"  {label}: {shell_line(places.argv(argv), places.env(case_env(planned, {}) | env))}"


def _commands(
    planned: PlannedCase, need: Need, places: Places, traced: bool
) -> list[tuple[list[str], dict[str, str]]]:
    if need.profiler:
        jobs = profiler_jobs(planned, need.profiler, need.role, places, traced=() if traced else None)
        if planned.target.keys.function:
            jobs = [marked_job(job, need.profiler) for job in jobs]
        return [
            (invocation.argv, invocation.env) for job in jobs for invocation in need.profiler.commands(job)
        ]
    own, checks = (
        validation_steps(planned) if need.role == "validate" else (program_steps(planned, "time"), [])
    )
    return [(argv, {}) for argv in (*own, *checks)]
