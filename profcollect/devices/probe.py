"""A child process that lists a runtime's devices, or tests one by launching a kernel on it.

    python -m profcollect.devices.probe RUNTIME [SELECTOR]

A broken driver can list a device and then abort at the first launch, so neither is done in the parent.
"""

import sys

import numpy as np

from profcollect.kernels.protocol import print_result
from profcollect.kernels.runtime import KernelError, Program, Unsupported, load_runtime

_THREADS = 8


def _test_device(runtime_name: str, selector: str) -> None:
    runtime = load_runtime(runtime_name)(selector)
    launch = {"name": "probe", "args": [{"buffer": "out"}], "blocks": [1, 1, 1], "threads": [_THREADS, 1, 1]}
    runtime.compile(Program(runtime.PROBE, [launch]))
    values = np.zeros(_THREADS, np.int32)
    runtime.write("out", values)
    runtime.launch()
    runtime.read("out", values)
    if values.tolist() != list(range(1, _THREADS + 1)):
        raise KernelError("a test kernel gave a wrong result")


def main(runtime_name: str, selector: str | None = None) -> None:
    if selector is None:
        print_result(load_runtime(runtime_name).devices())
    else:
        _test_device(runtime_name, selector)
        print_result([])


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except (KernelError, Unsupported) as error:
        sys.exit(" ".join(str(error).split()))
