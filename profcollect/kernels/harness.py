"""The program that runs a `kernel` or `function` case, as an ordinary child that any profiler can wrap.

    python -m profcollect.kernels.harness BRIEF.json validate|time|trace|counters|simulation [FLAG...]

--warm-up runs one more iteration of a kernel first, for a profiler that counts with warm caches.
The flags of a profiled function are in `protocol`.
It prints one line that starts with RESULT_MARK. A wrong answer or a declined case still exits 0.
"""

import gc
import json
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from profcollect.kernels.protocol import CALLS_FILE, print_result, profiled_iterations
from profcollect.kernels.runtime import SIMULATOR, KernelError, Unsupported, WrongAnswer
from profcollect.kernels.timing import time_workload

if TYPE_CHECKING:
    from profcollect.kernels.workloads import Workload


def _measure(
    harness_input: dict[str, Any], mode: str, flags: tuple[str, ...], calls_file: Path
) -> dict[str, Any]:
    if "function" not in harness_input:
        # Most of a short process is imports: the collector would only slow them, and interrupt timing.
        gc.disable()
        if mode != "validate":
            # Its idle threads spin on a CPU device's cores.
            os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from profcollect.kernels.functions import FunctionWorkload
    from profcollect.kernels.workloads import KernelWorkload

    folder = Path(harness_input["folder"])
    workload: Workload
    if "function" in harness_input:
        workload = FunctionWorkload(harness_input, folder)
    else:
        selector = SIMULATOR if mode == "simulation" else harness_input["selector"]
        workload = KernelWorkload(harness_input, folder, harness_input["runtime"], selector)
    if mode == "validate":
        if workload.timed:
            workload.iterate()
        return {"metrics": workload.check(), "timed": workload.timed}
    if mode == "time":
        return time_workload(workload, harness_input)
    warm_up, measured = profiled_iterations(mode, harness_input["iterations"])
    if isinstance(workload, FunctionWorkload):
        workload.profile(measured, flags).append_to(calls_file)
    else:
        for _ in range(("--warm-up" in flags) + warm_up + measured):
            workload.iterate()
    return {}


def main(input_file: str, mode: str, *flags: str) -> int:
    harness_input = json.loads(Path(input_file).read_bytes())
    try:
        result = _measure(harness_input, mode, flags, Path(input_file).with_name(CALLS_FILE))
    except WrongAnswer as error:
        result = {"status": "invalid", "cause": str(error)}
    except (Unsupported, NotImplementedError) as error:
        result = {"status": "unsupported", "cause": str(error) or "not implemented"}
    except KernelError as error:
        print(error, file=sys.stderr)
        lines = str(error).splitlines()
        detail = next((line for line in lines[1:] if "error" in line.lower()), " ".join(lines[1:4]))
        result = {"status": "failed", "cause": " ".join(f"{lines[0]} {detail}".split())[:500]}
    print_result(result)
    status = int(result.get("status") == "failed")
    if "function" not in harness_input and mode in ("validate", "time"):
        os._exit(status)  # a tidy exit is slow, and only a profiler or a user's code needs one
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
