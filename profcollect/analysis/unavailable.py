"""Why a run lacks a metric, and what would provide it."""

from collections.abc import Mapping, Sequence

from profcollect.model import CaseData
from profcollect.parsers.catalogue import CATALOGUE
from profcollect.parsers.derived import FLOPS, QUOTIENTS
from profcollect.profilers.counting import PROCESS_TOTALS, TRACED_METRICS
from profcollect.results.journal import RunState
from profcollect.results.manifest import Manifest
from profcollect.spec.model import Target

_SIMULATED = ("thread_instructions", "global_loads", "global_stores", *FLOPS[:3])
_TRACERS = ("nsys", "nvprof-trace", "rocprof-trace")
_HARDWARE = "an NVIDIA GPU with ncu, or an AMD GPU with rocprof"


class Reasons:
    def __init__(
        self,
        cases: Sequence[CaseData],
        targets: Mapping[str, Target],
        manifest: Manifest,
        state: RunState,
    ) -> None:
        self._present = {name for case in cases if case.status == "ok" for name in case.metrics}
        self._targets, self._manifest = list(targets.values()), manifest
        self._formulas = {
            name: metric.expr for target in self._targets for name, metric in target.metrics.items()
        }
        self._dropped = {
            name: note.text.partition(": ")[2]
            for note in state.notes
            if note.kind == "dropped"
            for name in note.subject.split()
        }
        counting = [
            result for case in state.cases.values() for result in case.results() if result.role == "counters"
        ]
        none_ran = counting and all(result.status == "skipped" for result in counting)
        self._skipped = counting[0].cause if none_ran else ""
        self._devices = {case.device for case in cases if case.device and case.status == "ok"}
        self._any_ok = any(case.status == "ok" for case in cases)

    def all(self) -> dict[str, str]:
        captured = [name for target in self._targets if target.capture for name in target.capture.quantities]
        names = dict.fromkeys([*CATALOGUE, *self._formulas, *captured])
        absent = names.keys() - self._present
        lacks = {name: min(formula.names & absent, default=name) for name, formula in self._formulas.items()}

        def origin(name: str) -> str:
            """The first absent figure in a chain of formulas, which may be too long to recurse through."""
            seen = set()
            while name not in seen:
                seen.add(name)
                name = lacks.get(name, name)
            return name

        return {name: self._why(origin(name), captured) for name in names if name in absent}

    def _why(self, name: str, captured: list[str]) -> str:
        if not self._any_ok:
            return "no case ended ok"
        if self._manifest.options.validate_only:
            return "the run only validated; run without --validate-only"
        if name in captured:
            return "no program reported it"
        if name in self._formulas:
            if self._formulas[name].counters:
                return self._no_counter(name)
            return "its formula gave no value; `profcollect show` has each case's warnings"
        if name in ("speedup", "baseline_duration_ns"):
            if not any(target.baseline for target in self._targets):
                return "the spec names no `baseline`"
            return (
                "no baseline has a comparable time"
                if "duration_ns" in self._present
                else self._why("duration_ns", captured)
            )
        if name in QUOTIENTS:
            return self._no_quotient(name, captured)
        if name == "duration_ns":
            return next((self._dropped[tool] for tool in _TRACERS if tool in self._dropped), None) or (
                "nothing timed the work itself; add `capture.duration` or a tracing profiler, "
                "or set `timing: wall`"
            )
        if name == "host_duration_ns":
            return "it comes from a `kernel` target, or from `capture.host_duration`"
        return "no process was timed" if name == "wall_ns" else self._no_counter(name)

    def _no_quotient(self, name: str, captured: list[str]) -> str:
        over, under, _ = QUOTIENTS[name]
        key = over.lower().removeprefix("work.")
        is_declared = any(getattr(target.work, key, None) for target in self._targets)
        if (
            over != "instructions"
            and not is_declared
            and not (over == "FLOPs" and self._present.intersection(FLOPS))
        ):
            return f"the spec declares no `work.{key}`"
        missing = next(
            (used for used in (over, *under) if used in CATALOGUE and used not in self._present), None
        )
        return (
            self._why(missing, captured)
            if missing
            else f"{' + '.join(under)} is zero, or some FLOPs, such as tensor work, went uncounted"
        )

    def _no_counter(self, name: str) -> str:
        profilers = {tool for info in self._manifest.targets.values() for tool in info.profilers}
        if name in _SIMULATED and "oclgrind" in self._dropped:
            return self._dropped["oclgrind"]
        is_traced = name in TRACED_METRICS
        for tool, reason in self._dropped.items():
            if tool != "oclgrind" and (tool in _TRACERS) == is_traced:
                return reason
        if name in PROCESS_TOTALS and profilers - {"oclgrind", "ncu"}:
            return "the trace holds none"
        if self._skipped and not is_traced:
            return self._skipped
        if hardware := sorted(profilers - {"oclgrind", "nsys"}):
            return (
                f"{' and '.join(hardware)} gave no such counter here; it is counted only if the report, a "
                "formula or the profiler's `metrics` names it, and docs/metrics.md says which chips have it"
            )
        if "nsys" in profilers:
            return "nsys gives times only; add ncu to `profilers`"
        if any(device.runtime in ("cuda", "hip") for device in self._devices):
            return "no profiler ran; use `profilers: auto`, or name ncu or rocprof"
        if any(device.kind == "gpu" for device in self._devices):
            return (
                "the GPU's profilers see only CUDA and HIP kernels; install profcollect's cuda12, "
                "cuda13 or hip extra"
            )
        return f"a CPU has no GPU counters; run on {_HARDWARE}"
