"""The spec in a stored run. No check for new specs applies, and what cannot be read costs only itself."""

from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

from profcollect.errors import ProfcollectError
from profcollect.spec.expressions import Unreadable
from profcollect.spec.limits import STORED, applying
from profcollect.spec.load import Spec, parse_spec
from profcollect.spec.model import CustomMetric, Target
from profcollect.spec.outputs import Capture, Captures
from profcollect.spec.problems import Problem, SpecError

# The other keys only said how to measure, and the run holds what came of that.
_USED_ON_READING = {
    *("grid", "let", "device", "timing", "kernel", "function", "iterations", "capture"),
    *("work", "peaks", "metrics", "baseline", "report"),
}


def stored_spec(text: str, file: Path) -> Spec:
    with applying(STORED):
        try:
            if len(text) > STORED.size:
                raise SpecError(str(file), [Problem(1, f"more than {STORED.size:,} characters")])
            spec = parse_spec(text, file)
        except SpecError as error:
            line, cause = error.problems[-1]
            raise ProfcollectError(
                f"the spec in the run's manifest.json is damaged: line {line}: {cause}"
            ) from None
        for name, target in spec.targets.items():
            update: dict[str, Any] = {"metrics": _without_cycles(target)}
            # Left out, these two would pass a total off as the figure of one iteration.
            if "iterations" in spec.broken[name]:
                update["iterations"] = Unreadable("iterations", "the key cannot be read")
            if "capture" in spec.broken[name] and isinstance(written := spec.written(name, "capture"), dict):
                totals = [key for key, how in written.items() if isinstance(how, dict) and how.get("total")]
                captures: dict[str, Any] = dict.fromkeys(totals, Capture.model_construct(total=True))
                update["capture"] = Captures.model_construct(**captures)
            spec.targets[name] = target.model_copy(update=update)
    return spec


def left_out(spec: Spec) -> list[str]:
    """A warning, if keys that matter could not be read."""
    keys = sorted(_USED_ON_READING.intersection(set().union(*spec.broken.values())))
    if not keys:
        return []
    causes = [problem.message for problem in spec.document.problems]
    cause = next((text for text in causes if keys[0] in text.partition(":")[0]), causes[0])
    return [f"the run is read without its spec's {', '.join(f'`{key}`' for key in keys)} ({cause[:300]})"]


def _without_cycles(target: Target) -> dict[str, CustomMetric]:
    metrics = target.metrics
    sorter = TopologicalSorter({name: metric.expr.names & metrics.keys() for name, metric in metrics.items()})
    with suppress(CycleError):
        sorter.prepare()
    circular = dict(metrics)
    while ready := sorter.get_ready():
        sorter.done(*ready)
        for name in ready:
            del circular[name]
    return metrics | {
        name: metric.model_copy(update={"expr": Unreadable(metric.expr.text, "it depends on a cycle")})
        for name, metric in circular.items()
    }
