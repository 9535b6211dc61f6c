"""A child process that measures a device's peak bandwidth and FP32 and FP64 rates.

    python -m profcollect.devices.peak_kernels RUNTIME SELECTOR gpu|cpu

Every kernel's result is checked, so a rate is never credited for work that a compiler removed.
"""

import math
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from profcollect.kernels.protocol import print_result
from profcollect.kernels.runtime import KernelError, Launch, Program, Runtime, Unsupported, load_runtime
from profcollect.kernels.timing import timer_fault

# Several waves of blocks on the largest GPUs; many groups for each core of a CPU.
_THREADS = {"gpu": 2**20, "cpu": 2**14}
_BLOCK = {"gpu": 256, "cpu": 64}
# A buffer starts at this size, and is doubled once where the last-level cache is large beside it.
_BYTES = {"gpu": 2**29, "cpu": 2**28}
_CACHES_WANTED, _CACHES_NEEDED = 4, 2
_MIN_BYTES = 2**26
_VECTOR_BYTES = 64  # the widest CPU registers
_CHAINS, _ROUNDS, _READS = 8, 8, 16  # as in the kernels
# Long enough that a launch's overhead is under 1%, and short enough to fit between other work.
_LAUNCH_NS = 5e6
_FIRST_STEPS, _GROWTH = 1, 4
_JITTER = 0.01  # times closer than this, for four times the work or more, are the same time
_MAX_STEPS = 2**14  # beyond this, FP32 no longer holds the sums exactly
# The best of the launches in this time, which also lets an idle GPU raise its clocks.
_SECONDS, _MIN_LAUNCHES = 0.3, 3

_WGSL = """
@group(0) @binding(0) var<storage, read_write> out: array<LANES_T>;
@group(0) @binding(1) var<storage, read> given: array<LANES_T>;
@group(0) @binding(2) var<storage, read> steps: array<i32>;

@compute @workgroup_size(THREADS_X)
fn peak_flops(@builtin(global_invocation_id) id: vec3<u32>) {
    let m = given[id.x];
    var a = m; var b = a + m; var c = b + m; var d = c + m;
    var e = d + m; var f = e + m; var g = f + m; var h = g + m;
    for (var left = steps[0]; left > 0; left--) { ROUNDS }
    out[id.x] = a + b + c + d + e + f + g + h;
}

@compute @workgroup_size(THREADS_X)
fn peak_copy(@builtin(workgroup_id) group: vec3<u32>, @builtin(num_workgroups) groups: vec3<u32>,
             @builtin(local_invocation_index) member: u32) {
    let place = (group.y * groups.x + group.x) * THREADS_X + member;
    out[place] = given[place];
}

@compute @workgroup_size(THREADS_X)
fn peak_read(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) member: u32) {
    let first = group.x * THREADS_X * READS + member;
    var sum = given[first];
    for (var part = 1u; part < READS; part++) { sum += given[first + part * THREADS_X]; }
    out[group.x * THREADS_X + member] = sum;
}
""".replace("ROUNDS", "".join(f"{name} = fma({name}, m, m); " for name in "abcdefgh") * _ROUNDS)
_WGSL_MAX_BLOCKS = 2**15


class _PeakKernels:
    def __init__(self, runtime: str, selector: str, kind: str) -> None:
        self._runtime, self._selector, self._kind = runtime, selector, kind
        self._has_vectors = runtime == "opencl" and kind == "cpu"
        self.timer_fault: str | None = None
        """Once the device's timer is found wrong, the host's clock times all that follows."""
        self.is_cached = False
        """The bandwidth's buffers could not be made much larger than the cache."""

    def _open(self, kernel: str, buffers: list[str], threads: int, defines: dict[str, str]) -> Runtime:
        block, is_wgsl = _BLOCK[self._kind], self._runtime == "webgpu"
        blocks = threads // block
        across = min(blocks, _WGSL_MAX_BLOCKS) if is_wgsl else blocks
        launch: Launch = {
            "name": kernel,
            "args": [{"buffer": name} for name in buffers],
            "blocks": [across, blocks // across, 1],
            "threads": [block, 1, 1],
        }
        source = _WGSL if is_wgsl else Path(__file__).with_suffix(".h").read_text("utf-8")
        device = load_runtime(self._runtime)(self._selector)
        device.compile(Program(source, [launch], defines | {"READS": str(_READS)}))
        return device

    def gflops(self, dtype: str) -> float:
        lanes = _VECTOR_BYTES // np.dtype(dtype).itemsize if self._has_vectors else 1
        name = {"float32": "floats", "float64": "doubles"}[dtype] if self._has_vectors else dtype
        threads = _THREADS[self._kind]
        device = self._open("peak_flops", ["out", "factor", "steps"], threads, {"LANES_T": name})
        values = np.ones(threads * lanes, dtype)
        for buffer in ("out", "factor"):
            device.write(buffer, values)
        steps, times = _FIRST_STEPS, list[float]()
        while True:
            device.write("steps", np.array([steps], np.int32))
            times.append(self._shortest(device, 0))
            if (len(times) > 1 and times[-1] >= _LAUNCH_NS) or steps >= _MAX_STEPS:
                break
            steps *= _GROWTH
        if math.isclose(times[-1], times[0], rel_tol=_JITTER):
            raise KernelError("the device's timer does not follow the amount of work")
        best = self._shortest(device, _SECONDS)
        device.read("out", values)
        if not np.all(values == sum(range(1, _CHAINS + 1)) + _CHAINS * _ROUNDS * steps):
            raise KernelError("the arithmetic kernel gave a wrong result")
        return 2 * _CHAINS * _ROUNDS * steps * values.size / best

    def bandwidth(self) -> float:
        size, cache = _BYTES[self._kind], load_runtime(self._runtime)(self._selector).cache_bytes
        size *= 2 if size < _CACHES_WANTED * cache else 1
        while True:
            self.is_cached = size < _CACHES_NEEDED * cache
            try:
                return max(self._bandwidths(size))
            except Unsupported:
                if (size := size // 2) < _MIN_BYTES:
                    raise

    def _bandwidths(self, size: int) -> Iterator[float]:
        lanes = _VECTOR_BYTES // 4 if self._has_vectors else 4
        chunk = "floats" if self._has_vectors else "float4"
        defines = {"LANES_T": "vec4<f32>"} if self._runtime == "webgpu" else {"CHUNK_T": chunk}
        given = np.ones(size // 4, np.float32)
        for kernel, reads in (("peak_copy", 1), ("peak_read", _READS)):
            out = np.zeros(given.size // reads, np.float32)
            device = self._open(kernel, ["out", "given"], out.size // lanes, defines)
            device.write("given", given)
            device.write("out", out)
            best = self._shortest(device, _SECONDS)
            device.read("out", out)
            if not np.all(out == reads):
                raise KernelError("the memory kernel gave a wrong result")
            yield (given.nbytes + out.nbytes) / best

    def _shortest(self, device: Runtime, seconds: float) -> float:
        launches = [device.launch() for _ in range(_MIN_LAUNCHES)]
        self.timer_fault = self.timer_fault or timer_fault(launches, device.launch)
        held = device.times_include_latency and not self.timer_fault
        start = time.monotonic()
        while time.monotonic() - start < seconds:
            launches.append(device.launch(held=held))
        if self.timer_fault:
            return min(stamps.host_ns for stamps in launches)
        # One odd stamp, as when a counter is reset, must not become the peak.
        times = [time_ns for stamps in launches if (time_ns := stamps.launches_ns[0]) > 0]
        if not times:
            raise KernelError("the device's timer gave a time of zero")
        return min(times)


def measure(runtime: str, selector: str, kind: str) -> dict[str, Any]:
    """The rates, and under `estimate` why they are only approximate, if they are."""
    kernels = _PeakKernels(runtime, selector, kind)
    rates: dict[str, Any] = {"fp32_gflops": kernels.gflops("float32"), "bandwidth_gbs": kernels.bandwidth()}
    if runtime != "webgpu":  # WGSL has no FP64, and neither have some OpenCL devices
        with suppress(KernelError, Unsupported):
            rates["fp64_gflops"] = kernels.gflops("float64")
    reasons = [f"timed by the host's clock, since {kernels.timer_fault}"] if kernels.timer_fault else []
    if kernels.is_cached:
        reasons.append("the device's cache is so large that it may have served part of the bandwidth")
    return rates | {"estimate": "; ".join(reasons)} if reasons else rates


if __name__ == "__main__":
    try:
        print_result(measure(*sys.argv[1:]))
    except (KernelError, Unsupported) as error:
        sys.exit(" ".join(str(error).split()))
