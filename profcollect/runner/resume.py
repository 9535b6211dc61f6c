"""Saying what a resume reuses, and measuring again after an edit in mid-run."""

from collections import Counter
from collections.abc import Callable, Iterable

from profcollect.runner.attempt import Attempt
from profcollect.runner.builds import is_reusable
from profcollect.runner.inputs import Inputs
from profcollect.runner.observer import Observer
from profcollect.runner.workbench import Workbench
from profcollect.runner.worker import Worker
from profcollect.runner.workshop import workshop
from profcollect.text import counted, listing


def describe_reuse(reasons: Iterable[str]) -> str:
    """Takes each case's reason for being measured, which is empty if it is reused."""
    counts = Counter(reasons)
    total, reused = counts.total(), counts.pop("", 0)
    lines = [f"  {counted(count, 'case')}: {reason}" for reason, count in counts.most_common()]
    return "\n".join([f"Reusing {reused:,} of {counted(total, 'case')}{'; the rest:' * bool(lines)}", *lines])


def foreseen_reasons(attempt: Attempt, *, with_environment: bool = True) -> list[str]:
    """What a resume would find, with nothing built or stored."""
    inputs, study = Inputs(attempt, None, with_environment=with_environment), attempt.study
    with workshop(attempt, Observer(), inputs) as shop:
        shop.may_have_daemons = False
        bench = shop.bench(None)
        setups = {each.id: planned.recipe.setup for planned in study.work if (each := planned.recipe.build)}
        stale = {
            each.id for each in study.preparations() if not is_reusable(bench, each, setups.get(each.id))
        }
        runs = Worker(bench, None, validate_only=study.options.validate_only).take_up(study.work)
    unsure = "kept only if a setup or build that must run again makes the same code"
    return [
        run.reason or unsure * any(each.id in stale for each in run.planned.recipe.preparations)
        for run in runs
    ]


def until_unedited(bench: Workbench, measure: Callable[[], None]) -> None:
    """Measure, and once more if an input was edited meanwhile."""
    advice = "If it cannot affect a result, list it under `ignore`"
    measure()
    edited, left = bench.inputs.finish()
    if edited:
        bench.warn(f"{listing(edited, 3)} changed during the run, so the cases are measured again. {advice}")
        measure()
        edited, left = bench.inputs.finish(is_last=True)
    if edited:
        bench.warn(f"{listing(edited, 3)} changed again, so the samples are left out; --resume measures anew")
    elif left:
        bench.warn(
            f"{listing(left, 3)} changed while the cases ran, so --resume would measure them anew. {advice}"
        )
