"""nsys, ncu and nvprof through the runner, against synthetic stand-ins."""

import os
import re

import pytest
from standins.gpu import duration_ns
from standins.profilers import install, model

from profcollect import ProfcollectError
from profcollect.profilers.ncu import numbers_up_to

# The instructions of one block of two warps, for one step of the synthetic kernel and for four.
ONE, FOUR_STEPS = 28, 52


def value_of(call, option):
    return call[call.index(option) + 1]


def test_time_comes_from_the_trace_and_counters_from_their_own_pass(nvidia):
    case = nvidia.case("command: ./app 'scale<16> 1 1000001 4000 7'", repeats=2)
    metrics = case.metrics
    assert (case.status, case.timing, case.warnings) == ("ok", "trace", [])
    assert [each.name for each in case.passes] == ["time", "nsys", "nsys", "ncu"]
    assert case.samples["duration_ns"] == [4000, 4000]
    assert (metrics["instructions"], metrics["flops_fp32"]) == (76_000_076, 896_000_896)
    assert metrics["mips"] == pytest.approx(19_000_019)
    assert metrics["dram_bandwidth_gbs"] == pytest.approx(1_536_001.536)  # in ncu's own 8,000 ns
    totals = [metrics[name] for name in ("kernel_ns", "copy_ns", "launch_ns")]
    assert totals == [4000, model.COPY_NS, model.LAUNCH_CALL_NS]
    (kernel,) = case.kernels  # though the two tools spell it differently
    assert (kernel.metrics["duration_ns"], kernel.metrics["instructions"]) == (4000, 76_000_076)
    assert not any(name.startswith("device__") for name in kernel.raw)


def test_no_digit_is_lost_and_the_program_keeps_its_locale(nvidia):
    nvidia.setenv(LC_ALL="de_DE.UTF-8")
    nvidia.project.write("noting", '#!/bin/sh\necho "$LC_ALL" >> locales\nexec ./app "k 1 1234567"')
    metrics = nvidia.case("command: ./noting").metrics
    assert metrics["dram_read_bytes"] == 10_113_572_864
    assert metrics["achieved_occupancy"] == pytest.approx(0.71234567, rel=1e-9)
    assert metrics["ipc"] == pytest.approx(0.6666666667, rel=1e-9)
    assert nvidia.project.lines("locales") == ["de_DE.UTF-8"] * 3


def test_only_the_counters_that_are_needed_are_asked_for(nvidia):
    case = nvidia.case("""
        command: ./app 'k 1'
        profilers:
          ncu: {metrics: dram_read_bytes, counters: smsp__warps_launched.sum, sections: SpeedOfLight}
        report: {metrics: [instructions]}
    """)
    (call,) = nvidia.calls("ncu", "--export")
    asked = "gpu__time_duration.sum,smsp__inst_executed.sum,dram__bytes_read.sum,smsp__warps_launched.sum"
    assert (value_of(call, "--metrics"), value_of(call, "--clock-control")) == (asked, "none")
    assert (case.timing, case.metrics["duration_ns"]) == ("counters", 1000 * model.SLOWDOWN)
    assert case.raw["smsp__warps_launched.sum"] == 2
    assert case.raw["sm__throughput.avg.pct_of_peak_sustained_elapsed"] == 61.5


def test_one_kind_of_flops_is_not_taken_for_all(nvidia):
    spec = "{command: ./app 'k 1', profilers: {auto: {ncu: {metrics: %s}}}, report: {metrics: [ipc]}}"
    partial, whole = (nvidia.case(spec % metric).metrics for metric in ("flops_fp64", "gflops"))
    assert (partial["flops_fp64"], "gflops" in partial, whole["gflops"]) == (0, False, 128 / 1000)


def test_auto_counts_nothing_for_a_report_of_times(nvidia):
    case = nvidia.case("{command: ./app 'k 1', report: {metrics: [duration_ns]}}")
    assert [each.name for each in case.passes] == ["time", "nsys"]


@pytest.mark.parametrize(("vendor", "arch"), [("nvidia", "sm_120"), ("nvidia", "sm_129"), (None, "sm_120")])
def test_dram_counters_follow_the_chip_even_one_unknown_or_undetected(lab, vendor, arch):
    lab.equip(vendor, "ncu", arch=arch)
    lab.setenv(STANDIN_GPU_ARCH=arch)
    case = lab.case("{command: ./app 'k 1', profilers: [ncu], report: {metrics: [dram_read_bytes]}}")
    assert (case.metrics["dram_read_bytes"], case.warnings, case.device.kind) == (64 * 128, [], "gpu")


def test_capped_counters_are_scaled_by_each_kernels_traced_launches(nvidia):
    case = nvidia.case("""
        command: ./app 'often 40 1 100' 'seldom 10 2 500'
        iterations: 10
    """)
    assert case.metrics["duration_ns"] == 4 * 100 + 500
    assert case.metrics["instructions"] == 4 * ONE + 2 * ONE
    assert "6 launches were counted and 50 traced" in case.sources["instructions"]
    assert [kernel.metrics["calls"] for kernel in case.kernels] == [40, 10]
    assert {"instructions", "mips"} <= set(case.estimates) and "duration_ns" not in case.estimates


def test_without_a_trace_iterations_make_every_launch_count(nvidia):
    case = nvidia.case("{command: ./app 'k 20', iterations: 5, profilers: [ncu]}")
    assert (case.metrics["instructions"], case.kernels[0].metrics["calls"]) == (4 * ONE, 20)


@pytest.mark.parametrize(("keys", "launches", "time"), [("", 8, 7000), ("iterations: launches", 3, 2000)])
def test_counters_and_time_cover_the_same_launches(nvidia, keys, launches, time):
    case = nvidia.case(f"command: ./app 'a 6' 'b 1 2'\n{keys}")
    assert (case.metrics["instructions"], case.metrics["duration_ns"]) == (launches * ONE, time)


def test_a_kernel_of_several_shapes_is_counted_in_full_or_flagged(nvidia):
    spec = "{command: ./app 'k 9 1' 'k 1 100', iterations: 1, profilers: [nsys, ncu: {%s}]}"
    exact, capped = nvidia.case(spec % ""), nvidia.case(spec % "launches: 2")
    assert (exact.metrics["instructions"], "instructions" in exact.estimates) == (109 * ONE, False)
    assert "instructions" in capped.estimates
    assert "several launch shapes" in capped.sources["instructions"]


def test_a_range_under_an_ncu_that_sees_only_one_thread_gives_estimates(nvidia):
    nvidia.setenv(STANDIN_OLD="1")
    case = nvidia.case("{command: ./app 'k 2 1 100 1 step', kernels: {nvtx: step}, profilers: [ncu]}")
    assert (case.metrics["instructions"], "instructions" in case.estimates) == (2 * ONE, True)


@pytest.mark.parametrize(
    ("kernels", "names", "instructions", "time"),
    [
        ("{include: 'ns::a'}", ["a"], 2 * ONE, 200),
        ("{exclude: [b, '(?i)INIT']}", ["a"], 2 * ONE, 200),
        ("{include: [a, b], exclude: '^ns'}", ["init", "b"], 4 * ONE + 13 * FOUR_STEPS, 1000 + 13 * 300),
        ("{nvtx: 'step[0]'}", ["b"], 10 * FOUR_STEPS, 3000),
        ("{include: '^b', skip: 3}", ["b"], 10 * FOUR_STEPS, 3000),
    ],
)
def test_both_passes_choose_the_same_launches(nvidia, kernels, names, instructions, time):
    case = nvidia.case(f"""
        command: ./app 'init 1 4' 'ns::a 2 1 100' 'b 3 1 300 4' 'b 10 1 300 4 step[0]'
        iterations: 1
        kernels: {kernels}
    """)
    assert [kernel.short_name for kernel in case.kernels] == names
    assert (case.metrics["instructions"], case.metrics["duration_ns"]) == (instructions, time)
    assert case.warnings == []


def test_skipped_launches_take_no_part_in_a_capped_mean(nvidia):
    case = nvidia.case("{command: ./app 'k 12 1 900 9' 'k 8 1 100 1', kernels: {skip: 12}, iterations: 8}")
    assert (case.metrics["instructions"], case.metrics["duration_ns"]) == (ONE, 100)


@pytest.mark.parametrize("limit", [1, 9, 10, 13, 100, 205, 1000])
def test_the_cap_matches_exactly_the_first_invocations(limit):
    pattern = re.compile(numbers_up_to(limit))
    assert [number for number in range(2100) if pattern.fullmatch(str(number))] == [*range(1, limit + 1)]


def test_counters_of_other_kernels_than_the_traced_are_not_added_up(nvidia):
    case = nvidia.case("{command: ./app 'a<8> 1' 'b 1', kernels: {exclude: 'a<.int.8>'}}")
    assert "instructions" not in case.metrics
    assert "ncu also saw a" in case.warnings[0]


def test_steps_add_up_and_one_may_launch_nothing(nvidia):
    case = nvidia.case("{command: {steps: [./app, ./app 'k 1', ./app 'k 3']}, iterations: 1}")
    assert (case.metrics["instructions"], case.metrics["duration_ns"]) == (4 * ONE, 4000)


def test_warm_caches_replay_the_application_and_args_replace_defaults(nvidia):
    case = nvidia.case("""
        command: ./app 'k 1'
        profilers: {nsys: {args: '--trace=cuda'}, ncu: {cache: warm, args: --clock-control base}}
    """)
    (call,) = nvidia.calls("ncu", "--export")
    chosen = [value_of(call, option) for option in ("--replay-mode", "--cache-control", "--clock-control")]
    assert (case.status, chosen) == ("ok", ["application", "none", "base"])


@pytest.mark.parametrize("args", ["--launch-count 2", "--launch-count=2", "-c2"])
def test_a_users_own_launch_filter_is_not_taken_for_the_whole_program(nvidia, args):
    case = nvidia.case(f"""
        command: ./app 'k 8'
        iterations: 1
        profilers: {{ncu: {{args: {args}}}}}
    """)
    assert ("instructions" in case.metrics, case.kernels[0].metrics["instructions"]) == (False, ONE)


def test_old_releases_get_only_the_flags_that_they_know(nvidia):
    spec = "command: ./app 'k 1'"
    nvidia.case(spec)
    nvidia.setenv(STANDIN_OLD="1")
    assert nvidia.case(spec).metrics["instructions"] == ONE
    for flag in ("--cuda-graph-trace=node", "--discard-environment=true"):
        assert [flag in call for call in nvidia.calls("nsys", "--output")] == [True, False]


def test_a_release_that_refuses_the_filters_counts_every_launch(nvidia):
    nvidia.setenv(STANDIN_FAULT="no_filters")
    cases = nvidia.run("""
        command: ./app 'a 3' 'a 1 1 1 4' 'b {n}'
        grid: {n: [1, 2]}
        kernels: {include: ^a}
        profilers: [ncu]
    """)
    assert [case.metrics["instructions"] for case in cases] == [3 * ONE + FOUR_STEPS] * 2
    assert ["--kernel-id" in call for call in nvidia.calls("ncu", "--export")] == [True, False, False]


def test_with_no_trace_every_launch_is_counted_unless_the_spec_limits_them(nvidia):
    spec = "{command: ./app 'k 3' 'k 3 1 1 4', profilers: {ncu: {%s}}}"
    whole, capped = (nvidia.case(spec % limit) for limit in ("", "launches: 3"))
    assert (whole.metrics["instructions"], "instructions" in whole.estimates) == (
        3 * (ONE + FOUR_STEPS),
        False,
    )
    assert not {"instructions", "duration_ns"} & set(capped.metrics)
    assert capped.kernels[0].metrics["instructions"] == ONE


def test_a_launcher_that_clears_the_environment_does_not_change_the_case(nvidia):
    nvidia.project.write("sudo", '#!/bin/sh\necho "$1" >> "${0%/*}/launched"\nexec env -i "$@"')
    nvidia.project.write("sized", '#!/bin/sh\nexec ./app "k 1 $BLOCKS"')
    nvidia.results = nvidia.folder / "100%p sure"
    case = nvidia.case("""
        command: ./sized
        env: {BLOCKS: 5}
        profilers: {ncu: {launcher: ./sudo, path: standin-profilers/ncu}}
    """)
    assert case.metrics["instructions"] == 5 * ONE
    assert set(nvidia.project.lines("launched")) == {str(nvidia.folder / "standin-profilers/ncu")}


def test_a_tool_is_found_under_cuda_home(lab):
    lab.equip("nvidia")
    lab.setenv(CUDA_HOME=str(lab.folder / "cuda"))
    install(lab.folder / "cuda", "nsys").rename(lab.folder / "cuda" / "bin")
    (lab.folder / "cuda" / "standin-profilers").mkdir()
    assert lab.case("command: ./app 'k 1'").metrics["duration_ns"] == 1000


def test_resume_measures_again_only_the_pass_whose_settings_changed(nvidia):
    spec = "{command: ./app 'k 1', profilers: [nsys, ncu: {%s}], report: {metrics: [%s]}}"
    nvidia.case(spec % ("", "ipc"))
    nvidia.case(spec % ("", "ipc"), resume=True)
    nvidia.case(spec % ("cache: warm", "ipc"), resume=True)
    case = nvidia.case(spec % ("cache: warm", "ipc, flops_fp32"), resume=True)
    assert (len(nvidia.calls("nsys", "--output")), len(nvidia.calls("ncu", "--export"))) == (1, 3)
    assert case.metrics["flops_fp32"] == 128


@pytest.mark.parametrize(
    ("arch", "tools", "passes"),
    [
        ("sm_35", ("nsys", "ncu", "nvprof"), ["nvprof-trace", "nvprof-counters"]),
        ("sm_61", ("nsys", "ncu", "nvprof"), ["nsys", "nvprof-counters"]),
        ("sm_70", ("nsys", "ncu", "nvprof"), ["nsys", "ncu"]),
        ("sm_75", ("ncu", "nvprof"), ["nvprof-trace", "ncu"]),
    ],
)
def test_auto_picks_the_tools_that_serve_the_gpu(lab, arch, tools, passes):
    lab.equip("nvidia", *tools, arch=arch)
    case = lab.case("{command: ./app 'k<4> 2', iterations: 2, report: {metrics: [mips]}}")
    assert [each.name for each in case.passes] == ["time", *passes]
    assert (case.timing, case.metrics["mips"], len(case.kernels)) == ("trace", ONE, 1)


@pytest.mark.parametrize("skip", [0, 1])
def test_nvprof_joins_events_and_metrics_and_weights_ratios_by_traced_time(lab, skip):
    lab.equip("nvidia", "nvprof", arch="sm_61")
    case = lab.case(f"""
        command: ./app 'a {1 + skip} 1 9000' 'b {1 + skip} 2 1000'
        kernels: {{skip: {skip}}}
        profilers: {{nvprof: {{counters: warps_launched}}}}
    """)
    assert (case.metrics["duration_ns"], case.metrics["instructions"]) == (10000, 3 * ONE)
    assert (case.metrics["thread_instructions"], case.raw["warps_launched"]) == (32 * 3 * ONE, 6)
    assert case.metrics["ipc"] == pytest.approx(1.375)  # 1.25 for 9,000 ns, and 2.5 for 1,000
    assert case.warnings == []


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("ncu: {metrics: flops_fp23}", "unknown metric 'flops_fp23'.*flops_fp32"),
        ("ncu: {counters: 'a,b'}", "not a counter's name"),
        ("rocprof: {counters: '$(id)'}", "not a counter's name"),
        ("ncu: {args: --metrics a}", "list them under `counters`"),
        ("nsys: {args: -o elsewhere}", "places the report"),
        ("ncu: {launches: 0}", "launches"),
    ],
)
def test_bad_settings_name_their_line(lab, settings, message):
    with pytest.raises(ProfcollectError, match=f"spec.yaml:2.*{message}"):
        lab.run(f"command: ./app\nprofilers: {{{settings}}}")


INSTANCES = """
iterations: 4
peaks: never
kernel:
  source: k.cu
  buffers: {data: {shape: 32}}
  blocks: 1
  threads: 32
  launches:
    - {name: add<1>, args: [data, 1], each: {turn: [1, 2, 3]}}
    - {name: add<2>, args: [data, 1]}
"""
ADD = "template <int N> __global__ void add(float *data, int steps) { data[threadIdx.x] += N; }"


def test_each_instance_of_a_template_loses_only_its_own_warm_up(nvidia):
    nvidia.project.write("k.cu", ADD)
    case = nvidia.case(INSTANCES + "timing: trace")
    assert case.metrics["duration_ns"] == 4 * duration_ns(32)
    assert case.metrics["instructions"] == 56


@pytest.mark.parametrize(
    ("keys", "launches", "hit_rate"),
    [
        ("profilers: {ncu: {cache: cold}}", 4, 0.75),
        ("profilers: {ncu: {cache: warm}}", 4, 0.99),
        ("profilers: {ncu: {cache: warm}}\nkernels: {include: 'add<2>'}", 1, 0.99),
    ],
)
def test_with_warm_caches_a_kernel_is_counted_after_a_warm_up(nvidia, keys, launches, hit_rate):
    nvidia.project.write("k.cu", ADD)
    case = nvidia.case(INSTANCES + keys)
    assert (case.metrics["l2_hit_rate"], case.warnings) == (pytest.approx(hit_rate), [])
    assert case.metrics["instructions"] == launches * 14


@pytest.mark.parametrize(
    ("vendor", "tool", "arch", "written"),
    [("nvidia", "nvprof", "sm_61", 8192), ("amd", "rocprofv3", "gfx90a", 16384)],
)
def test_a_profiler_that_flushes_no_cache_counts_a_kernel_after_a_warm_up(lab, vendor, tool, arch, written):
    lab.equip(vendor, tool, arch=arch)
    lab.setenv(STANDIN_FAULT="cached")  # only a kernel's first launch reads DRAM
    # The NVRTC of CUDA 12, which still compiles for the GPUs that nvprof counts on.
    older = "import cupy.cuda.nvrtc as nvrtc\nnvrtc.getSupportedArchs = lambda: (61,)"
    site = lab.project.write("site/sitecustomize.py", older * (vendor == "nvidia")).parent
    lab.setenv(PYTHONPATH=f"{os.environ['PYTHONPATH']}{os.pathsep}{site}")
    lab.project.write("k.cu", ADD)
    case = lab.case(INSTANCES + "report: {metrics: [dram_read_bytes, dram_write_bytes]}")
    assert (case.metrics["dram_read_bytes"], case.metrics["dram_write_bytes"]) == (0, written)


def test_a_pushed_range_holds_the_launches_of_other_threads(nvidia):
    launch = '{"kernel": "%s", "grid": [1, 1, 1], "block": [64, 1, 1], "duration_ns": 1000, "nvtx": "step"%s}'
    lines = launch % ("forward", "") + "\n" + launch % ("backward", ', "thread": 2')
    nvidia.project.write("train", f"#!/bin/sh\necho '{lines}' >> ${{STANDIN_LAUNCH_LOG:-/dev/null}}")
    case = nvidia.case("{command: ./train, kernels: {nvtx: step}}")
    assert (case.metrics["duration_ns"], case.metrics["instructions"]) == (2000, 2 * ONE)


def test_a_parameter_chooses_each_cases_kernel(nvidia):
    spec = "{command: ./app 'a 1' 'b 2', grid: {op: [a, b]}, kernels: {include: '^{op}'}, profilers: [nsys]}"
    assert [case.metrics["duration_ns"] for case in nvidia.run(spec)] == [1000, 2000]


def test_source_lines_are_counted_only_for_a_kernel_with_a_finding(nvidia):
    nvidia.case("command: ./app 'plain 1 1000'")
    assert nvidia.calls("ncu", "SourceCounters") == []
    case = nvidia.case("command: ./app 'strided 5 1000' 'plain 1 1000'")
    (call,) = nvidia.calls("ncu", "SourceCounters")
    assert ("strided" in value_of(call, "--kernel-id"), "plain" in value_of(call, "--kernel-id")) == (
        True,
        False,
    )
    assert case.findings[0].line_texts() == [("app.cu:4: 9 excess sectors (100%)", "out[8 * i] = 1;")]
    assert "app.cu:4: 9 excess sectors (100%): out[8 * i] = 1;" in nvidia.project.cli("show").stdout


def test_a_build_without_line_information_is_named_as_the_reason(nvidia):
    nvidia.setenv(STANDIN_FAULT="no_lineinfo")
    case = nvidia.case("command: ./app 'strided 1 1000'")
    assert (case.status, case.findings[0].rule, case.findings[0].lines) == ("ok", "uncoalesced", ())
    assert "compile with -lineinfo" in nvidia.project.cli("show").stdout
