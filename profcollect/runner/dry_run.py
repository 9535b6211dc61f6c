"""What `--dry-run` prints: each build, case and command of a plan."""

import shlex
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from profcollect.runner.commands import case_env, profiler_jobs, program_steps, validation_steps
from profcollect.runner.execution import Folders
from profcollect.runner.function_passes import marked_job
from profcollect.runner.passes import RequiredPass, required_passes
from profcollect.runner.plan import Plan, PlannedCase
from profcollect.runner.ranks import invocations_of
from profcollect.spec.limits import MOST_LISTED
from profcollect.spec.values import show_case, show_params
from profcollect.text import counted

_FIRST_CASES = 5


def shell_line(argv: list[str], env: Mapping[str, str]) -> str:
    return " ".join([*(f"{name}={shlex.quote(value)}" for name, value in env.items()), shlex.join(argv)])


def describe(plan: Plan, results: Path) -> Iterator[str]:
    """RUN and PASS stand for folder names that only a real run gives."""
    folders = Folders(str(results.absolute() / plan.spec.name / "RUN"), str(plan.spec.folder))
    shown, count = plan.selected, sum(len(target.points) for target in plan.targets.values())
    if plan.is_partial or count > MOST_LISTED:
        shown = [
            case
            for name, target in plan.targets.items()
            for case in plan.add_points(name, target.points[:_FIRST_CASES])
        ]
    work = {planned.case.id: planned for planned in plan.work}
    listed = [work[key] for case in shown if (key := case.same_as or case.id) in work]
    for preparation in replace(plan, work=listed).preparations():
        at = folders.of_build(preparation)
        for argv in preparation.steps:
            yield f"{preparation.kind}: {shell_line(at.argv(argv), at.env(preparation.env))}"
    for case in shown:
        yield show_case(case.target, case.params)
        if reason := plan.targets[case.target].skipped:
            yield f"  skipped: {reason}"
        elif case.same_as:
            yield f"  the same as {show_params(work[case.same_as].case.params)}"
            if len(plan.selected) < len(plan.every):
                yield from _passes(work[case.same_as], folders, plan)
        else:
            yield from _passes(work[case.id], folders, plan)
    if len(shown) < count:
        yield f"... and {count - len(shown):,} more; choose some with --only to see their commands"
    search = plan.spec.top.search
    yield counted(count, "case") + (f", of which each search tries {search.budget:,}" if search else "")


def _passes(planned: PlannedCase, folders: Folders, plan: Plan) -> Iterator[str]:
    folders = folders.of_build(planned.recipe.build).of_pass(planned.case.id, "PASS")
    needs = required_passes(planned, set(), validate_only=plan.options.validate_only)
    if planned.recipe.cwd:
        yield f"  in {folders.cwd(planned.recipe.cwd)}"
    for need in needs:
        label = need.name + (f" x{need.times}" if need.times > 1 else "")
        traced = any(other.role == "trace" for other in needs)
        for argv, env in _commands(planned, need, folders, traced):
            yield f"  {label}: {shell_line(folders.argv(argv), folders.env(case_env(planned, {}) | env))}"


def _commands(
    planned: PlannedCase, need: RequiredPass, folders: Folders, traced: bool
) -> list[tuple[list[str], dict[str, str]]]:
    if need.role == "compile":
        return [(argv, {}) for argv in program_steps(planned, "compile") if planned.target.keys.kernel]
    if need.profiler:
        jobs = profiler_jobs(planned, need.profiler, need.role, folders, traced=() if traced else None)
        if planned.target.keys.function:
            jobs = [marked_job(job, need.profiler) for job in jobs]
        return [
            (invocation.argv, invocation.env)
            for job in jobs
            for invocation in invocations_of(job, need.profiler)
        ]
    own, checks = (
        validation_steps(planned) if need.role == "validate" else (program_steps(planned, "time"), [])
    )
    return [(argv, {}) for argv in (*own, *checks)]
