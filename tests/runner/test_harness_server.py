"""Kernel cases share a process, on real OpenCL."""

import pytest

pytestmark = pytest.mark.usefixtures("opencl")

KERNEL = """
    __kernel void k(__global int *out) {
        if (MODE == 2) *(volatile __global int *)(size_t)(8 + 0 * out[0]) = 1;
        while (MODE == 3 && *(volatile __global int *)out != 12345) {}
    #if MODE == 4
    #error no such variant
    #endif
        out[get_global_id(0)] = MODE == 5 ? 0 : 7;
    }
"""
SPEC = """
    kernel:
      source: k.cl
      name: k
      defines: {MODE: mode}
      buffers: {out: {shape: [n], dtype: int32, fill: poison}}
      args: [out]
      threads: [n]
      blocks: [1]
      reference: reference.py:expected
    profilers: []
    peaks: never
    order: fixed
"""
REFERENCE = """
    import os

    def expected(out):
        print(os.getpid(), file=open("references.log", "a"), flush=True)
        return {"out": out * 0 + 7}
"""


@pytest.fixture(autouse=True)
def files(project):
    project.write("k.cl", KERNEL)
    project.write("reference.py", REFERENCE)


def test_a_round_shares_a_process_and_its_reference_and_no_process_gives_a_case_two_samples(
    project, study, monkeypatch
):
    from profcollect.runner.harness_server import HarnessServer

    asked, ask = [], HarnessServer._ask

    def noting(self, request, *rest):
        asked.append((self.pid, request[1]))
        return ask(self, request, *rest)

    monkeypatch.setattr(HarnessServer, "_ask", noting)
    project.write("spec.yaml", SPEC + "    grid: {n: [4, 8], mode: [0, 1]}")
    assert [len(case.samples["duration_ns"]) for case in study("spec", repeats=3).cases] == [3] * 4
    timers = [pid for pid, mode in asked if mode == "time"]
    assert [timers.count(pid) for pid in dict.fromkeys(timers)] == [4, 4, 4]
    assert len(project.lines("references.log")) == 2  # one for each size


def test_a_crash_a_hang_or_a_wrong_answer_costs_only_its_own_case(project, study):
    project.write("spec.yaml", SPEC + "    grid: {n: [4], mode: [0, 2, 1, 3, 6, 4, 5, 7]}\n    timeout: 8")
    cases = study("spec").cases
    assert [case.status for case in cases] == [
        "ok",
        "failed",
        "ok",
        "timeout",
        "ok",
        "failed",
        "invalid",
        "ok",
    ]
    assert "SIGSEGV" in cases[1].cause and "no such variant" in cases[5].cause
