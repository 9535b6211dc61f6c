"""PyTorch functions, against the FLOPs that theory gives and the times that PyTorch's own events give."""

from gpu_check.checker import Checker
from gpu_check.runs import compare, good, profiled
from profcollect.api import Run
from profcollect.model import CaseData

PRODUCTS = {"matmul": 1, "step": 3}
# A library pads matrices to whole tiles, so it may do a little more than theory needs, and never less.
LEAST_FLOPS, MOST_FLOPS = 0.99, 1.10
# Clocks move under this load. A missed backward pass or a counted first call is off by far more.
TIME_ERROR, CALL_OVERHEAD_NS = 0.25, 100_000


def _label(case: CaseData) -> str:
    return f"pytorch {case.params['dtype']} {case.target}"


def check_flops(checker: Checker, run: Run) -> None:
    counted = {case.id for case, result in profiled(run) if result.role == "counters"}
    for case in good(run):
        factor = 2 * PRODUCTS[case.target]
        check = f"{_label(case)} counts {factor} x n^3 FLOPs"
        if "gflops" in case.metrics:
            # From the rate that a user reads, which holds every kind of FLOPs.
            share = (
                case.metrics["gflops"] * case.metrics["duration_ns"] / (factor * int(case.params["n"]) ** 3)
            )
            checker.note(
                check,
                "pass" if LEAST_FLOPS <= share <= MOST_FLOPS else "FAIL",
                f"{share:.2%} of that, at {case.metrics['gflops']:,.6g} GFLOP/s; "
                f"the limits are {LEAST_FLOPS:.0%} and {MOST_FLOPS:.0%}",
            )
        elif case.id not in counted:
            checker.note(check, "skipped", "no profiler counted it; see the doctor's lines")
        elif reason := case.withheld.get("gflops"):
            checker.note(check, "missed", reason)
        else:
            checker.note(check, "FAIL", "it was counted and has no gflops; see cases.json in the archive")


def check_times(checker: Checker, run: Run) -> None:
    traced = {case.id for case, result in profiled(run) if result.role == "trace"}
    for case in good(run):
        for clock, metric in (("time", "duration_ns"), ("traced time", "summed_duration_ns")):
            check = f"{_label(case)} {clock} agrees with PyTorch's"
            if metric == "summed_duration_ns" and case.id not in traced:
                checker.note(check, "skipped", "no profiler traced it")
            else:
                ours, theirs = case.metrics.get(metric), case.metrics["own_ns"]
                compare(checker, check, ours, theirs, "by its events", TIME_ERROR, CALL_OVERHEAD_NS)
