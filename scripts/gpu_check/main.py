"""Check profcollect against this machine's GPU and profilers.

Runs the doctor, a slice of both matmul studies and of every other bundled study, and compares the numbers
with theory and with the profilers' own output. The folder that it writes is cleaned of host names, paths
and the environment. Exit status: 0 nothing was wrong, 1 a check failed, 2 no GPU or bad usage.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import profcollect
from gpu_check import captures, matmul
from gpu_check.rig import Rig
from gpu_check.studies import check_studies
from profcollect.analysis.run import Run
from profcollect.kernels.gpus import visible_gpus
from profcollect.parsers import parse
from profcollect.runner.posix.process import interrupt_on_termination
from profcollect.spec.locate import studies

SECONDS = 465
# The most that each part may take of the time allowed. The other studies get what is left.
_SHARES = {"doctor": 0.14, "matmul": 0.23, "matmul-native": 0.18, "ncu loop": 0.2}
_SLICE = ["--only", "block=16", "--only", "width=256,1024"]


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("gpu-check", description=__doc__)
    out = Path(os.environ.get("OUT", "results"), time.strftime("gpu-check-%Y%m%d-%H%M%S"))
    parser.add_argument("--out", type=Path, default=out, help="a new folder for findings and captures")
    parser.add_argument("--seconds", type=float, default=SECONDS, help=f"the time allowed ({SECONDS})")
    parser.add_argument(
        "--width", type=int, help="one matrix width, a multiple of 16, in place of 256 and 1024"
    )
    parser.add_argument(
        "--studies", nargs="*", choices=list(studies()), help="the other studies to try (all)"
    )
    options = parser.parse_args()
    if options.width is not None and (options.width <= 0 or options.width % 16):
        parser.error("--width must be a multiple of 16, or padding would add to the FLOPs counted")
    if options.out.exists() and not (options.out.is_dir() and not any(options.out.iterdir())):
        parser.error(f"--out {options.out} already exists")
    return options


def main() -> int:
    options = _options()
    deadline = time.monotonic() + options.seconds
    if not (gpus := visible_gpus(os.environ)):
        print(
            "No GPU: neither nvidia-smi nor rocminfo lists one that this process may use, "
            "so nothing was checked.\n`profcollect doctor` shows what works on this machine.",
            file=sys.stderr,
        )
        return 2
    print(f"Checking on {gpus[0].name} ({gpus[0].arch}), driver {gpus[0].driver}", flush=True)
    options.out.mkdir(parents=True, exist_ok=True)
    # The runs stay in a temporary folder, since the profilers' files hold the environment.
    with tempfile.TemporaryDirectory(prefix="gpu-check-") as work:
        rig = Rig(Path(work).resolve(), deadline)
        try:
            with interrupt_on_termination():
                _check(rig, options)
        except KeyboardInterrupt:
            print("Interrupted.", file=sys.stderr)
            return 130
        finally:
            gpu = {key: getattr(gpus[0], key) for key in ("name", "arch", "driver")}
            findings = [finding._asdict() for finding in rig.findings]
            _write(rig, options.out / "findings.json", {"gpu": gpu, "findings": findings})
    counts = Counter(finding.verdict for finding in rig.findings)
    print(f"{', '.join(f'{count} {verdict}' for verdict, count in counts.items())}; saved in {options.out}")
    return int(bool(counts["FAIL"]) or not counts["pass"])


def _check(rig: Rig, options: argparse.Namespace) -> None:
    def attempt(check: Callable[..., None], *arguments: Any) -> None:
        try:
            check(rig, *arguments)
        except Exception as error:  # one surprise must not cost the rest of a scarce GPU's time
            rig.note(check.__name__.strip("_").replace("_", " "), "FAIL", repr(error))

    seconds = {part: share * options.seconds for part, share in _SHARES.items()}
    attempt(_doctor, options.out, seconds["doctor"])
    selection = ["--only", "block=16", "--set", f"width={options.width}"] if options.width else _SLICE
    for name in matmul.STUDIES:
        # The native study keeps its repeats, since its wall time is compared.
        repeats = ["--repeats", "1"] if name == "matmul" else []
        run, took = matmul.sweep(rig, name, [*selection, *repeats], seconds[name])
        if run is None:
            continue
        for check in (matmul.check_tables, matmul.check_flops, matmul.check_events, matmul.check_own_output):
            attempt(check, run)
        attempt(_save_captures, run, options.out / name)
        if name == "matmul-native":
            attempt(matmul.check_speed, run, took, seconds["ncu loop"])
    attempt(check_studies, options.studies)


def _doctor(rig: Rig, out: Path, seconds: float) -> None:
    ended = rig.profcollect("doctor", "--format", "json", seconds=seconds)
    if ended.status != 0:
        rig.note("doctor", "skipped" if ended.status is None else "FAIL", ended.complaint)
        return
    found = json.loads(ended.output)
    _write(rig, out / "doctor.json", found)
    for tool in (*found["runtimes"], *found["compilers"], *found["profilers"]):
        detail = ": ".join(filter(None, (tool["state"], tool["version"], tool["detail"])))
        rig.note(f"doctor {tool['name']}", "pass" if tool["state"] == "works" else "skipped", detail)


def _save_captures(rig: Rig, run: Run, out: Path) -> None:
    figures = [{"params": case.params, "metrics": case.metrics} for case in run.cases if case.status == "ok"]
    _write(rig, out / "cases.json", {"tools": run.data.tools, "cases": figures})
    for name, result in {result.name: result for _, result in matmul.profiled(run)}.items():
        check, folder = f"{run.data.name} capture of {name}", run.folder / (result.folder or "")
        saved = captures.save(folder / name.partition("-")[0], out / name, rig.work)
        if not saved:
            rig.note(check, "skipped", "it left no small file that can be cleaned")
        elif any(map(_holds_kernel, saved)):
            size = sum(path.stat().st_size for path in saved)
            rig.note(check, "pass", f"{size / 1000:.0f} kB, cleaned and read back")
        else:
            rig.note(check, "FAIL", "the cleaned copy no longer parses")


def _holds_kernel(path: Path) -> bool:
    try:
        return any("matmul_" in record.kernel for record in parse(path).summary())
    except profcollect.ProfcollectError:
        return False


def _write(rig: Rig, path: Path, data: Any) -> None:
    def clean(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: clean(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(clean, value))
        return captures.cleaned(value, rig.work) if isinstance(value, str) else value

    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(clean(data), indent=1) + "\n")
