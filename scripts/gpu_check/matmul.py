"""Both matmul studies, against theory, against the profilers, and against a loop of `ncu --set full`."""

import shutil
import statistics
from pathlib import Path

from ruamel.yaml import YAML

from gpu_check import own_output
from gpu_check.checker import Checker
from gpu_check.pack import missing_library
from gpu_check.runs import good, named, profiled
from profcollect.api import Run
from profcollect.devices.discovery import Devices, NoDevice
from profcollect.model import Device
from profcollect.spec.load import studies_folder
from profcollect.tools import find_tool

STUDIES = ("matmul", "matmul-native")
TABLES = (
    *("duration_ns", "gflops", "mips", "cgma", "ipc", "achieved_occupancy"),
    *("instructions", "global_accesses", "global_transactions"),
)
FLOPS_ERROR = 0.01
# ncu prints a percentage to two decimals; counts and nanoseconds are exact.
OUTPUT_ERROR, RATIO_ERROR = 1e-6, 1e-4
# A pair of events spans a few microseconds more than the kernel, and two processes never match exactly.
EVENT_ERROR, EVENT_OVERHEAD_NS = 0.10, 5000
SPEED_GOAL = 5


def prepare(checker: Checker, name: str, gpu: Device) -> Path | None:
    """The bundled study, with FLOPs counted as well."""
    if name == "matmul":
        try:
            Devices().for_kernels([gpu.runtime])
        except NoDevice as error:  # the study would go on with OpenCL, or on the CPU
            checker.note("matmul runs", "skipped", str(error))
            return None
    (checker.work / "matmul").mkdir(exist_ok=True)
    for source in (studies_folder() / "matmul").glob("*.*"):
        shutil.copyfile(source, checker.work / "matmul" / source.name)
    yaml, file = YAML(), checker.work / f"{name}.yaml"
    spec = yaml.load(studies_folder() / file.name)
    spec["report"]["metrics"].append("flops_fp32")
    yaml.dump(spec, file)
    return file


def check_tables(checker: Checker, run: Run) -> None:
    check = f"{run.data.name} has nine tables"
    if missing := [name for name in TABLES if not all(name in case.metrics for case in good(run))]:
        why = run.data.unavailable.get(missing[0], "some cases lack it")
        # Times without counters are right where counters are denied or not installed.
        verdict = "missed" if "duration_ns" not in missing else "FAIL"
        checker.note(check, verdict, f"no {', '.join(missing)}: {why}")
        return
    ended = checker.profcollect("report", str(run.folder), "--format", "md", seconds=30)
    if ended.status == 0:
        checker.note(check, "pass", "all drawn")
    elif library := missing_library(ended.errors):
        checker.note(check, "skipped", f"all have data, and drawing them needs {library}")
    else:
        checker.note(check, "skipped" if ended.status is None else "FAIL", ended.complaint)


def check_flops(checker: Checker, run: Run) -> None:
    check = f"{run.data.name} counts 2 x width^3 FLOPs"
    errors = [
        (abs(case.metrics["flops_fp32"] / (2 * int(case.params["width"]) ** 3) - 1), named(case))
        for case in good(run)
        if "flops_fp32" in case.metrics
    ]
    if not errors:
        checker.note(check, "skipped", run.data.unavailable.get("flops_fp32", "none were counted"))
        return
    worst, where = max(errors)
    detail = f"off by at most {worst:.3%} in {len(errors)} cases ({where}); the limit is {FLOPS_ERROR:.0%}"
    checker.note(check, "pass" if worst <= FLOPS_ERROR else "FAIL", detail)


def check_events(checker: Checker, run: Run) -> None:
    check = f"{run.data.name} events agree with the trace"
    pairs = [
        (case.metrics["duration_ns"], result.kernels[0].metrics["duration_ns"], named(case))
        for case, result in profiled(run)
        if result.role == "trace" and case.timing == "program"
    ]
    if not pairs:
        checker.note(check, "skipped", "no case has both times")
        return
    excess, events, traced, where = max(
        (abs(events - traced) / (EVENT_ERROR * traced + EVENT_OVERHEAD_NS), events, traced, where)
        for events, traced, where in pairs
    )
    checker.note(
        check,
        "pass" if excess <= 1 else "FAIL",
        f"the worst of {len(pairs)} is {events / 1e3:.1f} us against {traced / 1e3:.1f} us ({where}); "
        f"the limit is {EVENT_ERROR:.0%} + {EVENT_OVERHEAD_NS // 1000} us",
    )


def check_own_output(checker: Checker, run: Run) -> None:
    """For each profiler's last case, since asking a profiler to print takes seconds."""
    last = {result.name: result for _, result in profiled(run)}
    if not last:
        checker.note(f"{run.data.name} agrees with the profilers", "skipped", "no profiler gave a result")
    for name, result in last.items():
        check, ours = f"{run.data.name} agrees with {name}", result.kernels[0].metrics
        launches, source = own_output.read(checker, name, Path(run.folder, result.folder or ""))
        # The harness's warm-up comes first, and is not among `calls`.
        theirs = {
            key: statistics.fmean(values[-int(ours["calls"]) :]) for key, values in launches.items() if values
        }
        wrong = [
            f"{key} is {ours.get(key, 'missing')} against {value:.10g}"
            for key, value in theirs.items()
            if not abs(ours.get(key, -1) - value) <= (RATIO_ERROR if value < 1 else OUTPUT_ERROR * value)
        ]
        if not theirs:
            checker.note(check, "skipped", f"nothing to compare was found in {source}")
        else:
            detail = "; ".join(wrong) or ", ".join(f"{key} {value:.10g}" for key, value in theirs.items())
            checker.note(check, "FAIL" if wrong else "pass", f"{detail} (from {source})")


CHECKS = (check_tables, check_flops, check_events, check_own_output)


def check_speed(checker: Checker, run: Run | None, sweep_seconds: float, seconds: float) -> None:
    check, ncu = "the sweep beats a loop of ncu --set full", find_tool("ncu")
    if not (ncu and run and sweep_seconds and any(result.name == "ncu" for _, result in profiled(run))):
        checker.note(check, "skipped", "it needs a whole run of matmul-native under ncu")
        return
    programs = [next(one.commands[0] for one in case.passes if one.name == "time") for case in good(run)]
    spent, done = 0.0, 0
    for argv in programs:
        # Clocks stay as they are, which an interrupted ncu might otherwise not see to.
        options = ["--set", "full", "--clock-control", "none", "--force-overwrite", "--export", "full"]
        ended = checker.command([str(ncu), *options, *argv], seconds - spent)
        spent += ended.seconds
        if ended.status is None:
            break
        if ended.status:
            checker.note(check, "skipped", f"ncu --set full failed: {ended.complaint}")
            return
        done += 1
    if not spent:
        checker.note(check, "skipped", "out of time")
        return
    ratio, partial = spent / sweep_seconds, done < len(programs)
    loop = f"{spent:.1f} s" + f" for only {done} of {len(programs)} cases" * partial
    checker.note(
        check,
        "pass" if ratio >= SPEED_GOAL else "missed",
        f"{sweep_seconds:.1f} s with builds and repeats, against {loop}: "
        f"{'at least ' * partial}{ratio:.1f}x less; the goal is {SPEED_GOAL}x",
    )
