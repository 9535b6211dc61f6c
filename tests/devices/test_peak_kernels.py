"""The peaks' arithmetic, on a synthetic device that does each launch's work at a known rate."""

import numpy as np
import pytest

from profcollect.devices import peak_kernels
from profcollect.kernels.runtime import Stamps

GFLOPS, GBS = 100, 0.01


class Device:
    times_include_latency, cache_bytes, timer_rate, now = False, 0, 1, 0

    def __init__(self, selector):
        self.buffers = {}

    def compile(self, program):
        self.kernel = program.launches[0]["name"]

    def write(self, name, array):
        self.buffers[name] = array.copy()

    def read(self, name, into):
        into[...] = self.buffers[name]

    def launch(self, held=False):
        out = self.buffers["out"]
        if self.kernel == "peak_flops":
            steps = int(self.buffers["steps"][0])
            out[...], duration = 36 + 64 * steps, 128 * steps * out.size / GFLOPS
        else:
            given = self.buffers["given"]
            out[...], duration = given.size // out.size, (given.nbytes + out.nbytes) / GBS
        start, self.now = self.now, self.now + duration
        return Stamps(start, start, self.now, [tuple(self.timer_rate * np.array([start, self.now]))])


@pytest.mark.parametrize(
    ("timer_rate", "cache_bytes", "reason"),
    [(1, 2**16, None), (3 / 125, 0, "timed by the host's clock"), (1, 2**17, "cache is so large")],
)
def test_peaks_are_right_or_say_why_they_are_estimates(monkeypatch, timer_rate, cache_bytes, reason):
    device = type("Given", (Device,), {"timer_rate": timer_rate, "cache_bytes": cache_bytes})
    monkeypatch.setattr(peak_kernels, "load_runtime", lambda name: device)
    monkeypatch.setitem(peak_kernels._BYTES, "cpu", 2**16)
    monkeypatch.setattr(peak_kernels, "_SECONDS", 0)
    found = peak_kernels.measure("cuda", "0", "cpu")
    estimate = found.pop("estimate", None)
    assert found == pytest.approx({"fp32_gflops": GFLOPS, "fp64_gflops": GFLOPS, "bandwidth_gbs": GBS})
    assert reason in estimate if reason else estimate is None
