"""The process that makes the checks, in the folder and the environment that `launch` has set up."""

import json
import os
import platform
import shutil
import signal
import sys
import traceback
from collections import Counter
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Any

import profcollect
from gpu_check import HERE, matmul, pytorch, runs, streams, without_gpu
from gpu_check.checker import Checker
from gpu_check.studies import check_studies
from profcollect.api import Run
from profcollect.devices.discovery import visible_gpus
from profcollect.model import Device
from profcollect.tools import find_tool

# The most that each part may take of the time allowed. They add up to more than 1, since few need it all.
_SHARES = {
    "doctor": 0.15,
    "streams": 0.1,
    "pytorch": 0.4,
    "matmul": 0.25,
    "matmul-native": 0.2,
    "speed": 0.15,
}
_SLICE = ["--only", "block=16", "--only", "width=256,1024"]
_PACKAGES = ("numpy", "scipy", "pydantic", "torch", "cupy-cuda12x", "cupy-cuda13x", "hip-python")
_NO_GPU = "No GPU: neither nvidia-smi nor rocminfo lists one that this process may use."


def main(job: dict[str, Any]) -> int:
    checker = Checker(
        Path.cwd(), Path(job["saved"]), job["deadline"], [Path(name) for name in job["private"]]
    )
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _interrupt)
    signal.signal(signal.SIGHUP, lambda *_: None)  # `launch` passes it on as SIGTERM
    facts: dict[str, Any] = {}
    try:
        gpu = next(iter(visible_gpus(os.environ)), None)
        facts = _introduce(checker, gpu, job["commit"])
        _check(checker, gpu, job)
    except KeyboardInterrupt:
        return 130
    finally:
        checker.save(
            "findings.json", facts | {"findings": [finding._asdict() for finding in checker.findings]}
        )
    counts = Counter(finding.verdict for finding in checker.findings)
    print("\n" + ", ".join(f"{count} {verdict}" for verdict, count in counts.items()))
    for verdict, heading in (("missed", "Missed"), ("FAIL", "Failed")):
        if checks := [finding.check for finding in checker.findings if finding.verdict == verdict]:
            print(f"{heading}: {'; '.join(checks)}")
    if not gpu:
        print(f"{_NO_GPU} This was only a rehearsal.")
    return 1 if counts["FAIL"] else 2 if not gpu else int(not counts["pass"])


def _interrupt(*_: object) -> None:
    """Once: Ctrl-C arrives from the terminal and again from `launch`, which would cut the clean-up short."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    raise KeyboardInterrupt


def _introduce(checker: Checker, gpu: Device | None, commit: str | None) -> dict[str, Any]:
    if gpu:
        print(f"Checking on {gpu.name} ({gpu.arch}), driver {gpu.driver}", flush=True)
    else:
        print(f"{_NO_GPU}\nRehearsing what needs none.", flush=True)
    versions = {"profcollect": profcollect.__version__ + f" at {commit}" * bool(commit)}
    versions |= {"python": platform.python_version(), "system": platform.platform()}
    versions |= {name: found.version for name in _PACKAGES for found in metadata.distributions(name=name)}
    checker.log(", ".join(f"{name} {version}" for name, version in versions.items()))
    return {
        "gpu": gpu and {key: getattr(gpu, key) for key in ("name", "arch", "driver")},
        "versions": versions,
    }


def _check(checker: Checker, gpu: Device | None, job: dict[str, Any]) -> None:
    def attempt(check: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return check(checker, *arguments)
        except Exception as error:  # one surprise must not cost the rest of a scarce GPU's time
            checker.log(traceback.format_exc())
            checker.note(check.__name__.strip("_").replace("_", " "), "FAIL", repr(error))

    def study(
        spec: Path, options: list[str], *checks: Callable[[Checker, Run], None]
    ) -> tuple[Run | None, float]:
        run, took = attempt(runs.measure, spec, options, seconds[spec.stem]) or (None, 0)
        if run:
            for check in (runs.check_profilers, *(checks if runs.good(run) else ()), runs.save_captures):
                attempt(check, run)
        return run, took

    parts, width = job["only"], job["width"]
    # A part that runs nearly alone may take the time that the others would have had.
    whole = min(sum(share for part, share in _SHARES.items() if part in parts), 1) or 1
    seconds = {part: share / whole * job["seconds"] for part, share in _SHARES.items()}
    shutil.copytree(HERE / "specs", checker.work, dirs_exist_ok=True, copy_function=shutil.copyfile)
    checker.work.chmod(0o700)  # copytree gave it the mode of a pack that may be read-only
    _put_compilers_on_path()
    if "doctor" in parts:
        attempt(_doctor, seconds["doctor"])
        if not gpu:
            attempt(without_gpu.check_nsys)
    if "streams" in parts and gpu:
        study(checker.work / "streams.yaml", [], streams.check_overlap, streams.check_mean_launch)
    elif "streams" in parts:
        attempt(without_gpu.check_compiler)
    if "pytorch" in parts:
        checks = (pytorch.check_flops, pytorch.check_times) if gpu else ()
        study(checker.work / "pytorch.yaml", ["--set", f"n={width}"] if width else [], *checks)
    if not gpu:
        return
    selection = ["--only", "block=16", "--set", f"width={width}"] if width else _SLICE
    if "matmul" in parts and (spec := attempt(matmul.prepare, "matmul", gpu)):
        study(spec, [*selection, "--repeats", "1"], *matmul.CHECKS)
    run, took = None, 0.0
    if "matmul-native" in parts and (spec := attempt(matmul.prepare, "matmul-native", gpu)):
        run, took = study(
            spec, selection, *matmul.CHECKS
        )  # with its repeats, since its wall time is compared
    if "studies" in parts:
        attempt(check_studies, job["studies"])
    if "speed" in parts:
        attempt(matmul.check_speed, run, took, seconds["speed"])


def _put_compilers_on_path() -> None:
    """A batch job's PATH often lacks the toolkit that is installed."""
    for name in ("nvcc", "hipcc"):
        if not shutil.which(name) and (found := find_tool(name)):
            os.environ["PATH"] = os.pathsep.join([*os.get_exec_path(), str(found.parent)])


def _doctor(checker: Checker, seconds: float) -> None:
    ended = checker.profcollect("doctor", "--format", "json", seconds=seconds)
    if ended.status != 0:
        checker.note("doctor", "skipped" if ended.status is None else "FAIL", ended.complaint)
        return
    found = json.loads(ended.output)
    checker.save("doctor.json", found)
    for tool in (*found["runtimes"], *found["compilers"], *found["profilers"]):
        detail = ": ".join(filter(None, (tool["state"], tool["version"], tool["detail"])))
        verdicts = {"works": "pass", "fails": "missed"}
        checker.note(f"doctor {tool['name']}", verdicts.get(tool["state"], "skipped"), detail)
        if tool["state"] == "works":
            checker.working.add(tool["name"])


if __name__ == "__main__":
    sys.exit(main(json.loads(sys.argv[1])))
