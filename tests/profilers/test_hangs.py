"""Profilers that would hang: on a collective, or after a fatal error. The tools are synthetic stand-ins."""

import pytest

from profcollect.runner import process

ALL_REDUCE = "ncclDevKernel_AllReduce_Sum_f32_RING_LL"
REPORT = "report: {metrics: [instructions]}\n"


@pytest.fixture(autouse=True)
def _impatient(monkeypatch):
    monkeypatch.setattr(process, "FATAL_SECONDS", 0.2)


@pytest.mark.parametrize(
    ("vendor", "tools", "arch", "collective"),
    [
        ("nvidia", ["nsys", "ncu"], "sm_90", "one_shot_all_reduce_kernel"),
        ("nvidia", ["nvprof"], "sm_61", "nvshmemi_proxy_rma_entrypoint"),
        ("amd", ["rocprofv3"], "gfx90a", "rcclGenericKernel"),
    ],
)
def test_a_traced_collective_is_timed_and_not_counted(lab, vendor, tools, arch, collective):
    lab.equip(vendor, *tools, arch=arch)
    case = lab.case(f"command: ./app 'gemm 1' '{collective} 1'\n{REPORT}")
    instructions = 14 if vendor == "amd" else 28  # of one wavefront, or two warps
    assert (case.status, case.metrics["duration_ns"]) == ("ok", 2000)
    assert (case.metrics["instructions"], "instructions" in case.estimates) == (instructions, True)
    assert collective in case.sources["instructions"]


def test_with_no_trace_ncu_starts_again_without_the_collective_and_gives_no_short_time(nvidia):
    case = nvidia.case(f"command: ./app 'gemm 1' '{ALL_REDUCE} 1'\nprofilers: [ncu]\n{REPORT}")
    assert (case.status, "instructions" in case.estimates, "duration_ns" in case.metrics) == (
        "ok",
        True,
        False,
    )
    assert len(nvidia.calls("ncu", "--export")) == 2


def test_a_program_of_collectives_alone_keeps_its_time(nvidia):
    case = nvidia.case(f"command: ./app '{ALL_REDUCE} 1'\nprofilers: [nsys, ncu]\n{REPORT}")
    assert (case.status, case.metrics["duration_ns"], nvidia.calls("ncu", "--export")) == ("ok", 1000, [])
    assert "only collectives ran" in case.warnings[0]


@pytest.mark.parametrize(("kernel", "kernels"), [(ALL_REDUCE, "{include: nccl}"), ("waits_for_a_peer", "{}")])
def test_a_kernel_that_hangs_ncu_all_the_same_is_named_with_the_remedy(nvidia, kernel, kernels):
    case = nvidia.case(f"{{command: ./app '{kernel} 1', kernels: {kernels}, timeout: 2, profilers: [ncu]}}")
    assert case.status == "timeout"
    assert kernel in case.cause and "`kernels.exclude`" in case.cause


def test_rocprofv3_is_ended_after_its_fatal_error(amd):
    amd.setenv(STANDIN_FAULT="oversized")
    case = amd.case(f"command: ./app 'k 1'\ntimeout: 60\nprofilers: [rocprof]\n{REPORT}")
    assert (case.status, "do not fit in one pass" in case.cause) == ("failed", True)


@pytest.mark.parametrize(
    ("name", "said", "cause"),
    [
        ("ncu", "==ERROR== Failed to save memory for replay", "Failed to save memory"),
        ("nsys", "FATAL ERROR: /build/QuadD/Daemon.cpp(12): Throw", "a fatal error, after which it hung"),
        ("rocprof", "F20260102 03:04:05.678 99 agent.cpp:7] no such agent", "no such agent"),
        ("rocprof", "tool.cpp:9] rocprofv3 caught signal 6...", "after which it hung"),
        ("rocprof", "tool.cpp:9] rocprofv3_error_signal_handler caught signal 6...", "after which it hung"),
        ("nvprof", "==7== Error: Internal profiling error 4168:999.", "Internal profiling error"),
    ],
)
def test_any_profiler_is_ended_after_a_fatal_error(lab, name, said, cause):
    script = f'case "$*" in *./app*) echo "{said}"; exec sleep 600;; *) echo "{name} version 2025.2";; esac'
    lab.project.write("tool", f"#!/bin/sh\n{script}\n")
    case = lab.case(f"{{command: ./app, timeout: 60, profilers: {{{name}: {{path: ./tool}}}}}}")
    assert (case.status, cause in case.cause) == ("failed", True), case.cause
