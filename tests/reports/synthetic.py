"""Synthetic runs for the report tests. Every figure here is made up by a formula; none was measured."""

import io
import itertools
import math

from rich.console import Console

from profcollect.analysis.axes import case_name
from profcollect.model import CaseData, Device, Pass, RunData
from profcollect.parsers.catalogue import Metric
from profcollect.parsers.model import Record
from profcollect.reports.printing import print_report
from profcollect.reports.report import Report
from profcollect.spec.report import ReportSettings

GPU = Device("Synthetic GPU", "gpu")
OTHER_GPU = Device("Other GPU", "gpu")
CPU = Device("Synthetic processor", "cpu", "opencl")

HOSTILE = [
    "</script><img src=x onerror=alert(1)>",
    "[bold red]a[/]\x1b[2J",
    "=1+1",
    "../../up",
    "a|b*c_ `d` $e$ \\input{f} 100%",
    'q"\\',
]

MATMUL = {
    "group": "algorithm",
    "x": "width",
    "series": "block",
    "metrics": [
        {"name": "duration_ns", "unit": "ms"},
        "gflops",
        "cgma_flops",
        "ipc",
        {"name": "achieved_occupancy", "range": [0, 1]},
    ],
    "bars": [
        {"where": {"block": [8, 32]}},
        {"where": {"block": [8, 32]}, "exclude": {"algorithm": "single_block"}},
    ],
}


def case(params, ms=None, *, noise=0.0, metrics=None, **fields) -> CaseData:
    """A case timed at `ms` milliseconds, give or take the fraction `noise`."""
    fields = {"target": "demo", "status": "ok", "device": GPU, "timing": "program" if ms else None} | fields
    made = CaseData("", params=params, metrics=dict(metrics or {}), **fields)
    made.id = case_name(made, list(params))
    if ms is not None:
        made.metrics["duration_ns"] = time = ms * 1e6
        if noise:
            made.samples["duration_ns"] = [time * (1 - noise), time, time * (1 + noise)]
            made.intervals["duration_ns"] = (time * (1 - noise), time * (1 + noise))
    return made


def run(cases, **fields) -> RunData:
    cases = list(cases)
    names = list(dict.fromkeys(name for each in cases for name in each.params))
    return RunData(**{"name": "demo", "id": "r1", "cases": cases, "axes": names} | fields)


def report(data, **settings) -> Report:
    return Report(data if isinstance(data, RunData) else run(data), ReportSettings.model_validate(settings))


def printed(made: Report, *, summary=False, width=80) -> str:
    console = Console(file=io.StringIO(), width=width, color_system=None)
    print_report(console, made, summary=summary)
    return "".join(f"{line.rstrip()}\n" for line in console.file.getvalue().splitlines())


def matmul(device=CPU, slowdown=1.0, **fields) -> RunData:
    cases = []
    for algorithm, speed in {"single_block": 0.5, "naive": 2, "tiled": 8, "prefetch": 8.2}.items():
        widths = range(64, 257, 64) if algorithm == "single_block" else range(256, 1025, 256)
        for block, width in itertools.product((8, 16, 32), widths):
            gflops = speed * math.log2(block) / 4 * (256 / width) ** 0.25 / slowdown
            time = 2 * width**3 / gflops
            made = case(
                {"algorithm": algorithm, "block": block, "width": width},
                time / 1e6,
                noise=0.03,
                metrics={"gflops": gflops, "cgma_flops": float(block if speed > 2 else 1)},
                simulated=["cgma_flops"],
                device=device,
                target="matmul",
                kernels=[
                    Record(
                        kernel=algorithm,
                        metrics={"duration_ns": time, "calls": 3},
                        min_duration_ns=time * 0.97,
                        max_duration_ns=time * 1.03,
                    )
                ],
                passes=[
                    Pass("pass", "", "time", "time", commands=[["./matmul", f"-width={width}", "two words"]])
                ],
            )
            cases.append(made)
    unavailable = dict.fromkeys(("ipc", "achieved_occupancy"), "needs a GPU with ncu or rocprof")
    unavailable["items_per_s"] = "nobody asked for it"
    return run(cases, name="matmul", unavailable=unavailable, **fields)


def fft() -> RunData:
    """Back ends in families, one of them skipped, a failure, a zero, and a suite without a time."""
    cases = []
    backends = [("numpy", 6), ("cufft", 700), ("vkfft", 760), ("rocfft", 0)]
    for (backend, rate), variant, power in itertools.product(backends, ("fused", "naive"), range(3, 13)):
        params = {"backend": backend, "variant": variant, "size": 2**power}
        speed = rate * (1 if variant == "fused" else 0.45) * (1 - (power - 7) ** 2 / 60)
        if not rate:
            cases.append(case(params, target="convolution", status="skipped", cause="no module rocfft"))
        elif (backend, variant, power) == ("vkfft", "fused", 8):
            cases.append(case(params, target="convolution", status="failed", cause="exit status 3"))
        else:
            spread = {"bandwidth_gbs": speed * 0.04}
            rates = {"bandwidth_gbs": speed}
            cases.append(case(params, 1e3 / speed, metrics=rates, deviations=spread, target="convolution"))
    for (backend, _), power in itertools.product(backends[:3], range(3, 13)):
        error = {"error.max[0]": (power - 3) * len(backend) * (3e-8 if backend == "vkfft" else 1e-8)}
        cases.append(case({"backend": backend, "size": 2**power}, metrics=error, target="accuracy"))
    return run(cases, name="fft")


def primitives() -> RunData:
    cases = []
    grid = itertools.product(("reduce", "scan"), ("u32", "f32"), (64, 128, 256), range(10, 25, 2))
    for operation, dtype, workgroup, power in grid:
        params = {"operation": operation, "dtype": dtype, "workgroup": workgroup, "length": 2**power}
        ms = 0.004 + 2**power / workgroup**0.3 / (4e6 if operation == "reduce" else 1e6)
        rates = {"host_duration_ns": ms * 1e6 + 8e4, "bandwidth_gbs": 4 * 2**power / ms / 1e6}
        cases.append(case(params, ms, noise=0.05, metrics=rates))
    return run(cases, name="primitives")


def hostile() -> RunData:
    """Every text that a spec, a profiler or a program supplies tries to be markup."""
    cases = [
        case(
            {"kind": text, "image": "x.png", "n": n},
            n * (index + 1),
            metrics={HOSTILE[5]: n, "sm.a[0]": n},
            device=Device(HOSTILE[0], "gpu"),
            kernels=[Record(kernel=text, metrics={"duration_ns": 5.0})],
            passes=[Pass("pass", "", "time", "time", commands=[[text]])],
        )
        for (index, text), n in itertools.product(enumerate(HOSTILE), (1, 2))
    ]
    failure = {"kind": "plain", "image": "x.png", "n": 2}
    cases.append(case(failure, status="failed", cause=HOSTILE[0], output="\n".join(HOSTILE)))
    return run(cases, name=HOSTILE[0], warnings=[HOSTILE[1]])


def hostile_names() -> RunData:
    """As from an imported file or a foreign folder: escape codes in the names of axes and in a unit."""
    code = "\x1b]0;title\x07"
    grid = itertools.product((1, 2), repeat=3)
    cases = [case({f"g{code}": g, f"s{code}": s, f"x{code}": x}, x, metrics={"own": s}) for g, s, x in grid]
    return run(cases, custom_metrics={"own": Metric("own", f"Own{code}", f"u{code}", "lower")})


def large(count: int) -> RunData:
    """`count` cases, a multiple of 1,000."""
    grid = itertools.product(range(10), range(10), range(count // 1000), range(1, 11))
    cases = [
        case(
            {"variant": f"v{a}", "unroll": b, "tile": f"t{c}", "n": 100 * n},
            ms := n * (1 + (a * 7 + b * 3 + c) % 11),
            noise=0.02,
            metrics={"gflops": n / ms},
        )
        for a, b, c, n in grid
    ]
    return run(cases, name="large")
