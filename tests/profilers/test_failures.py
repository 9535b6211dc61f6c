"""What goes wrong with a profiler explains itself. The tools are synthetic stand-ins."""

import pytest
from standins.profilers import AMD, NVIDIA

from profcollect.model import Device
from profcollect.profilers.base import Context, Job
from profcollect.profilers.rocprof import Rocprof, RocprofSettings
from profcollect.spec.profiling import KernelChoice

SWEEP = "command: ./app 'k 1 {n}'\ngrid: {n: [1, 2, 3]}\n"


@pytest.mark.parametrize(
    ("profiler", "fault", "arch", "words"),
    [
        ("ncu", "denied", "sm_90", ["ERR_NVGPUCTRPERM", "NVreg_RestrictProfilingToAdminUsers=0"]),
        ("ncu", "old_driver", "sm_90", ["too old", "Update the driver"]),
        ("ncu", "no_driver", "sm_90", ["No NVIDIA driver", "nvidia-smi"]),
        ("ncu", "unknown_error", "sm_90", ["Failed to prepare kernel", "Unknown Error on device 0"]),
        ("ncu", "silent", "sm_90", ["left no report"]),
        ("ncu", "", "sm_61", ["compute capability 6.1", "use nvprof"]),
        ("ncu", "no_volta", "sm_70", ["compute capability 7.0", "2025.2 or older"]),
        ("nsys", "qdstrm", "sm_90", ["report.qdstrm", "QdstrmImporter", "libdw1"]),
        ("nsys", "silent", "sm_90", ["left no report"]),
        ("nvprof", "", "sm_86", ["refuses compute capability 8.0", "use nsys and ncu"]),
        ("nvprof", "denied", "sm_61", ["ERR_NVGPUCTRPERM"]),
        ("rocprof", "silent", "gfx90a", ["saw no kernel"]),
        ("{rocprof: {version: 1}}", "silent", "gfx90a", ["saw no kernel"]),
        ("{rocprof: {version: 1}}", "oversized", "gfx90a", ["out of HW limit", "do not fit"]),
        ("{ncu: {sections: Nope}}", "", "sm_90", ["did not match any section"]),
        ("{ncu: {counters: sm__typo.sum}}", "", "sm_90", ["no value came back for sm__typo.sum"]),
        ("{ncu: {path: ./absent}}", "", "sm_90", ["cannot run", "absent"]),
        ("{nsys: {path: ./app}}", "", "sm_90", ["does not answer as nsys does"]),
    ],
)
def test_a_named_profiler_fails_its_case_with_the_cause_and_the_remedy(lab, profiler, fault, arch, words):
    lab.equip("amd" if arch.startswith("gfx") else "nvidia", *NVIDIA, *AMD, arch=arch)
    lab.setenv(STANDIN_FAULT=fault)
    case = lab.case(f"command: ./app 'k 1'\nprofilers: [{profiler}]")
    assert (case.status, "instructions" in case.metrics) == ("failed", False)
    assert all(word in case.cause for word in words), case.cause


def test_nvprof_that_refuses_an_undetected_gpu_and_exits_0_is_a_failure(lab):
    lab.equip(None, "nvprof")
    lab.setenv(STANDIN_GPU_ARCH="sm_90")
    case = lab.case("{command: ./app 'k 1', profilers: [nvprof]}")
    assert case.status == "failed"
    assert "8.0 and higher" in case.cause and "use ncu and nsys" in case.cause


def test_denied_counters_are_said_once_and_the_times_still_come(nvidia):
    nvidia.setenv(STANDIN_FAULT="denied")
    spec = SWEEP + "ignore: [$STANDIN_FAULT]"  # which stands for the driver's setting
    cases = nvidia.run(spec)
    assert [(case.status, case.metrics["duration_ns"], case.warnings) for case in cases] == [
        ("ok", 1000, [])
    ] * 3
    assert ["ERR_NVGPUCTRPERM" in warning for warning in nvidia.data.warnings] == [True]
    assert len(nvidia.calls("ncu", "--export")) == 1
    assert "NVreg_RestrictProfilingToAdminUsers" in nvidia.data.unavailable["ipc"]

    nvidia.setenv(STANDIN_FAULT="")
    assert all("ipc" in case.metrics for case in nvidia.run(spec, resume=True))
    assert len(nvidia.calls("nsys", "--output")) == 3


def test_a_named_profiler_that_fails_keeps_the_other_passes(nvidia):
    nvidia.setenv(STANDIN_FAULT="denied")
    case = nvidia.case("{command: ./app 'k 1', profilers: [nsys, ncu]}")
    assert (case.status, case.metrics["duration_ns"]) == ("failed", 1000)


def test_auto_times_by_counters_when_it_loses_the_trace(nvidia):
    nvidia.setenv(STANDIN_FAULT="qdstrm")
    assert {case.timing for case in nvidia.run(SWEEP)} == {"counters"}
    assert len(nvidia.data.warnings) == len(nvidia.calls("nsys", "--output")) == 1


def test_a_missing_tool_is_one_warning_that_says_where_to_get_it(lab):
    lab.equip("amd")
    cases = lab.run(SWEEP)
    assert [(case.status, list(case.metrics)) for case in cases] == [("ok", ["wall_ns"])] * 3
    (warning,) = lab.data.warnings
    assert "install ROCm" in warning
    assert all("install ROCm" in lab.data.unavailable[name] for name in ("ipc", "duration_ns"))


def test_auto_stops_profiling_a_program_that_launches_nothing(nvidia):
    cases = nvidia.run("command: ./app\ngrid: {n: [1, 2, 3]}\nenv: {N: '{n}'}")
    assert {case.status for case in cases} == {"ok"}
    assert ["saw no kernel" in warning for warning in nvidia.data.warnings] == [True, True]
    assert len(nvidia.calls("nsys", "--output")) == len(nvidia.calls("ncu", "--export")) == 1


@pytest.mark.parametrize("profilers", ["auto", "[nsys]", "[ncu]", "[nvprof]", "[rocprof]"])
def test_when_no_kernel_matches_those_seen_are_listed(lab, profilers):
    lab.equip("nvidia", *NVIDIA, *AMD, arch="sm_70")
    case = lab.case(
        f"{{command: ./app 'alpha 1' 'beta 1', kernels: {{include: gamma}}, profilers: {profilers}}}"
    )
    assert case.status == "failed"
    assert all(word in case.cause for word in ("no launch matches `kernels`", "alpha", "beta"))


def test_a_mistyped_range_lists_the_ranges_seen(nvidia):
    case = nvidia.case("{command: ./app 'k 1 1 1 1 solve', kernels: {nvtx: sovle}, profilers: [nsys]}")
    assert "NVTX ranges: solve" in case.cause


@pytest.mark.parametrize("profiler", ["nsys", "ncu", "nvprof", "rocprof"])
def test_a_program_that_fails_only_under_the_profiler_gives_no_partial_figures(lab, profiler):
    lab.equip("nvidia", *NVIDIA, *AMD, arch="sm_70")
    lab.project.write("shy", '#!/bin/sh\n./app "k 1"\ntest -z "$STANDIN_LAUNCH_LOG"')
    case = lab.case(f"{{command: ./shy, profilers: [{profiler}]}}")
    assert (case.status, case.kernels, list(case.metrics)) == ("failed", [], ["wall_ns"])


def test_a_launch_that_ncu_lost_gives_no_short_sum(nvidia):
    nvidia.setenv(STANDIN_FAULT="lost_launch")
    case = nvidia.case("{command: ./app 'k 2', iterations: 1, profilers: [ncu]}")
    assert (case.status, "instructions" in case.metrics) == ("failed", False)
    assert "Failed to profile" in case.cause


def test_a_time_of_zero_is_a_failure(nvidia):
    case = nvidia.case("{command: ./app 'k 1 1 0', profilers: [nsys]}")
    assert (case.status, case.cause) == ("failed", "nsys: the trace holds no times")


def test_a_hang_of_rocprofv3_is_explained_by_its_last_words(tmp_path):
    tool = Rocprof(RocprofSettings(), Context(Device("", "cpu")))
    job = Job(["./app"], "counters", tmp_path, KernelChoice())
    said = "F error code 38: Request exceeds the capabilities of the hardware to collect"
    assert "do not fit in one pass" in tool.explain_hang(job, said)
    assert tool.explain_hang(job, "still computing") is None
