"""Less common layouts, each in a synthetic sample that imitates what the tools print."""

import io

import pytest

from profcollect.parsers import ParseError, parse
from profcollect.parsers.catalogue import kind_of


def read(*lines, **options):
    return parse(io.StringIO("\n".join(lines) + "\n"), **options)


def times(profile):
    return [(record.kernel, record.metrics.get("duration_ns")) for record in profile]


def test_kernels_that_nvprof_lists_again_under_each_nvtx_range_count_once():
    header = "     Type  Time(%)  Time  Calls  Avg  Min  Max  Name"
    kernel = " GPU activities:  100.00%  8.0000us  4  2.0000us  1.0000us  3.0000us  k(int)"
    lines = [header, kernel, "==7== NVTX result:"]
    for name in ("load", "solve"):
        span = f"  Range:  100.00%  1.0000ms  1  1.0000ms  1.0000ms  1.0000ms  {name}"
        lines += [
            f'==7==       Range "{name}"',
            header,
            span,
            kernel,
            "No kernels were profiled in this range.",
        ]
    profile = read(*lines, summary=True)
    assert [record.metrics["calls"] for record in profile] == [4]
    assert [span.name for span in profile.nvtx_ranges] == ["load", "solve"]
    assert profile.warnings == []


def test_nvprofs_text_trace_follows_its_header_when_unified_memory_changes_the_columns():
    profile = read(
        "Start  Duration  Grid Size  Block Size  Regs*  SSMem*  DSMem*  Device  Context  Stream  "
        "Unified Memory  Virtual Address  Name",
        "1.0ms  -  -  -  -  -  -  -  -  -  PC 0x10  0x2000  [Unified Memory CPU page faults]",
        "2.0ms  3.0us  -  -  -  -  -  Demo (0)  -  -  4.000000KB  0x2000  [Unified Memory Memcpy HtoD]",
        "3.0ms  5.0us  (2 1 1)  (32 1 1)  10  1.0000KB  8B  Demo (0)  1  7  -  -  k(int) [9]",
    )
    assert times(profile) == [("k(int)", 5000)]
    assert profile.records[0].metrics["shared_memory_bytes"] == 1032
    assert {copy.name: copy.total_bytes for copy in profile.copies} == {
        "[Unified Memory Memcpy HtoD]": 4096,
        "[Unified Memory CPU page faults]": None,
    }
    assert profile.warnings == []


def test_names_that_nvprof_cut_in_per_launch_counters_are_warned_of():
    profile = read("Device  Context  Stream  Kernel  ipc", "Demo GPU  1  7  void long_named_kern  0.500000")
    assert profile.records[0].metrics["ipc"] == 0.5
    assert "cut long kernel names" in profile.warnings[0]


def test_an_nvprof_count_is_never_a_fraction():
    (record,) = read("Device;Context;Stream;Kernel;inst_executed;ipc", "Demo;1;7;k;12.800;0.500000")
    assert (record.metrics["instructions"], record.metrics["ipc"]) == (12800, 0.5)


def test_counters_are_known_in_any_column_order_and_with_spaces_for_underscores():
    (record,) = read("Inst Executed,Kernel,Stream,Context,Device", "64,k,7,1,Demo")
    assert record.metrics["instructions"] == 64
    (record,) = read("Index,Kernel Name,grd,wgr,Fetch Size", "0,k, 64 ,\uff16\uff14,2")
    assert (record.metrics["dram_read_bytes"], record.grid) == (2048, (1, 1, 1))


def test_a_kernel_whose_grid_nsys_cut_to_fit_its_column_is_still_a_kernel():
    profile = read(
        "| Start (ns) | Duration (ns) | GrdX | GrdY | GrdZ | BlkX | BlkY | BlkZ | Name |",
        "|         10 |         1,500 | 12,\u2026 |    1 |    1 |   32 |    1 |    1 | lon\u2026 |",
    )
    assert times(profile) == [("lon\u2026", 1500)]
    assert (profile.records[0].grid, profile.api_calls) == (None, [])
    assert "cut long kernel names" in profile.warnings[0]


def test_nsys_columns_out_of_line_with_their_rule_are_read_by_their_gaps():
    profile = read(
        "Time(%)  Total Time  Instances  Average  Name",
        "-------  ----------  ---------  -------  ----",
        "  100.0       123456789   3    41152263.0   k(int, int)",
    )
    assert times(profile) == [("k(int, int)", 41152263)]


RULE = "    " + "-" * 20 + " " + "-" * 11 + " " + "-" * 16


def ncu_section(*rows):
    return ["    Section: Demo", RULE, *(f"    {a:20} {b:>11} {c:>16}" for a, b, c in rows), RULE]


def test_a_list_of_instances_that_runs_over_lines_leaves_its_total():
    rows = [("Warps By Size", "warp", "21 (1; 2;"), ("", "", "3; 4;"), ("", "", "5; 6)")]
    profile = read("  k (1, 1, 1)x(32, 1, 1), Context 1, Stream 7", *ncu_section(*rows))
    assert (profile.records[0].raw, profile.warnings) == ({"Warps By Size": 21}, [])


def test_a_section_that_lost_its_kernels_line_is_never_taken_for_another_kernels():
    first, second, third = (ncu_section(("Duration", "usecond", time)) for time in "123")
    profile = read(*first, "  k, 2020-Jan-01 00:00:00, Context 1, Stream 7", *second, *third)
    assert times(profile) == [("k", 2000)]
    assert "names its kernel" in " ".join(profile.warnings)
    assert "two different values" in " ".join(profile.warnings)


def test_the_uis_summary_table_gives_time_registers_and_shape():
    (record,) = read(
        "ID,Function Name,Demangled Name,Cycles [cycle],Duration [us] (1.50),Memory Throughput [%],"
        "# Registers [register/thread],Grid Size,Block Size [block]",
        '0,k,k(int),65.536,"1,50","12,25",24,"   40,    1,    1","  128,    2,    1"',
    )
    assert record.metrics == {"duration_ns": 1500, "registers_per_thread": 24}
    assert (record.grid, record.block) == ((40, 1, 1), (128, 2, 1))
    assert (record.raw["Cycles"], record.raw["Memory Throughput [%]"]) == (65536, 12.25)


def test_ncus_active_time_stands_in_for_the_duration_as_an_estimate():
    (record,) = read("ID,Kernel Name,Metric Name,Metric Unit,Metric Value", "0,k,gpu__time_active.avg,us,2")
    assert (record.metrics["duration_ns"], record.estimates) == (2000, ("duration_ns",))


def test_a_log_of_ncus_progress_points_to_the_report():
    with pytest.raises(ParseError, match="--export"):
        read('==PROF== Profiling "k" - 0: 0%....50%....100% - 8 passes')


def test_a_counter_that_two_passes_of_a_long_table_repeat_is_not_added_up():
    rows = ["Dispatch_ID,Grid_Size,Kernel_Name,Start_Timestamp,End_Timestamp,Counter_Name,Counter_Value"]
    for end, counter in ((1100, "SQ_INSTS"), (1100, "SQ_BUSY_CU_CYCLES"), (1300, "TCC_HIT_sum")):
        rows += [f"{n},64,k,1000,{end},{name},10" for n in (0, 1) for name in ("SQ_WAVES", counter)]
    profile = read(*rows)
    assert [(r.raw["SQ_WAVES"], r.raw["TCC_HIT_sum"], r.metrics["duration_ns"]) for r in profile] == [
        (10, 10, 100)
    ] * 2
    assert "ipc" in profile.records[0].estimates


def test_what_rocprof_v1_prints_without_a_csv_is_read():
    profile = read(
        'dispatch[0], gpu-id(2), pid(7), grd(512), wgr(256), kernel-name("k(int, int).kd"), time(5,10,40,50)',
        "  FETCH_SIZE (2.5000000000)",
        "step (1)",
    )
    assert times(profile) == [("k(int, int)", 30)]
    assert (profile.records[0].raw, profile.records[0].grid) == ({"FETCH_SIZE": 2.5}, (2, 1, 1))


@pytest.mark.parametrize(
    ("begin", "end", "duration"),
    [(5000, 5070, 70), (3, 9 * 10**10, None), (0x7F01 << 32, 0x7F02 << 32, None)],
)
def test_what_rocprofv2_prints_is_read_without_timestamps_that_it_never_set(begin, end, duration):
    profile = read(
        f'Dispatch_ID(1), GPU_ID(4), Grid_Size(64), Workgroup_Size(64), Kernel_Name("k"), '
        f"Begin_Timestamp({begin}), End_Timestamp({end}), SQ_INSTS(12.000000)"
    )
    assert times(profile) == [("k", duration)]
    assert profile.records[0].metrics["instructions"] == 12
    assert bool(profile.warnings) == (duration is None)


@pytest.mark.parametrize("name", ["L1iCacheHitRate", "GPU_UTIL", "WaveDepWait", "AvgNumActiveThreads"])
def test_amds_derived_rates_are_never_added_up(name):
    assert kind_of(name) == "ratio"


def test_one_pass_with_a_row_for_each_cache_channel_is_not_taken_for_a_merge_of_passes():
    counters = ["SQ_INSTS", "SQ_BUSY_CU_CYCLES", *(f"TCC_REQ[{channel}]" for channel in range(128))]
    header = "Dispatch_ID,Grid_Size,Kernel_Name,Counter_Name,Counter_Value"
    (record,) = read(header, *(f"0,64,k,{name},8.0" for name in counters))
    assert (record.metrics["ipc"], "ipc" in record.estimates) == (1, False)


def test_a_short_name_drops_a_templated_return_type():
    (record,) = read("Name,Calls,TotalDurationNs", '"std::enable_if<true, void>::type gemv<4>(int)",1,5')
    assert record.short_name == "gemv"


def test_the_uis_export_of_a_single_launch_is_read():
    assert times(read("ID,0", "Function Name,k", "gpu__time_duration.sum [us],1.50")) == [("k", 1500)]


@pytest.mark.parametrize(
    ("header", "rows"),
    [
        ("Start (sec),Duration (sec),GrdX,Name", ("1.0000,0.0001,1,a", "2.0000,0.5000,1,b")),
        ("Total Time (sec),Instances,Avg (sec),Name", ("0.0004,4,0.0001,a", "0.5000,1,0.5000,b")),
        ("Count,KAvg (sec),Kernel Name", ("4,0.0001,a", "1,0.5000,b")),
    ],
)
def test_times_that_nsys_rounded_to_a_digit_are_estimates(header, rows):
    profile = read(header, *rows)
    assert times(profile) == [("a", 100_000), ("b", 500_000_000)]
    assert [record.estimates for record in profile] == [("duration_ns",), ()]
    assert "--timeunit ns" in profile.warnings[0]


def test_nsys_traces_of_launches_and_of_calls_give_the_kernels_own_times_in_order():
    profile = read(
        "API Start (ns),API Dur (ns),Kernel Start (ns),Kernel Dur (ns),GridXYZ,BlockXYZ,Kernel Name",
        "10,5,900,70,   2    1    1,  32    1    1,b",
        "20,7,800,30,   4    1    1,  32    1    1,a",
        "Start (ns),Duration (ns),Name,Result,CorrID,Pid,Tid",
        "10,5,cudaLaunchKernel,0,1,7,7",
        "20,7,cudaLaunchKernel,0,2,7,7",
    )
    assert (times(profile), profile.records[0].grid) == ([("a", 30), ("b", 70)], (4, 1, 1))
    assert [(call.calls, call.total_ns) for call in profile.api_calls] == [(2, 12)]


@pytest.mark.parametrize(
    "lines",
    [
        ["  k, Block Size 256, Grid Size 4096, Device 0, 1 invocations"],
        [
            "  k, 2020-Jan-01 00:00:00, Context 1, Stream 7",
            *ncu_section(("Grid Size", "", "4,096"), ("Block Size", "", "256")),
        ],
        ["ID,Kernel Name,launch__grid_size,launch__block_size", '0,k,"4,096",256'],
        ["Kernel Name,Block Size,Grid Size,Invocations,Metric Name,Average", 'k,256,"4,096",2,a__b.sum,5'],
    ],
)
def test_an_old_ncus_launch_sizes_are_products(lines):
    (record,) = read(*lines)
    assert (record.grid, record.block) == ((4096, 1, 1), (256, 1, 1))


def test_ncus_started_ranges_lose_their_id():
    ranges = '"""3:<default domain>:step:none:none:none:none:none:none"""'
    (record,) = read("ID,Id:Domain:Start/Stop_Range:PL_Type,Kernel Name,a__b.sum", f"0,{ranges},k,1")
    assert record.nvtx_stack == ("step",)


def test_nvprofs_cells_can_carry_their_own_units():
    header = "Time(%),Time,Calls,Avg,Min,Max,Name"
    assert times(read(header, "100.00%,3.0000ms,2,1.5000ms,900.00us,2.1000ms,k(int, int)")) == [
        ("k(int, int)", 1.5e6)
    ]
    with pytest.raises(ParseError, match="row of units"):
        read(header, "100.00,3.0000,2,1.5000,900.00,2.1000,k")


@pytest.mark.parametrize("size", [200_000, 2_000_000])
def test_a_very_long_kernel_name_keeps_its_row(synthetic, size):
    name = "void big<" + "T, " * (size // 3) + "int>(int)"
    for path in [*synthetic.glob("*_trace.*"), synthetic / "ncu_details.csv", synthetic / "ncu_text.txt"]:
        profile = read(path.read_text().replace("add(float *, const float *)", name))
        assert (times(profile)[1], profile.warnings) == ((name, 2_500_000), []), path.name


def test_static_lds_alone_is_an_estimate_of_shared_memory(synthetic):
    assert (
        "shared_memory_bytes" in parse(synthetic / "rocprof_v3_counter_collection.csv").records[0].estimates
    )
    assert parse(synthetic / "rocprof_v3_kernel_trace.csv").records[0].estimates == ()


@pytest.mark.parametrize(("announced", "incomplete"), [(0, True), (1, False), (2, True)])
def test_ncus_progress_tells_whether_a_cut_table_lost_launches(announced, incomplete):
    progress = ['==PROF== Profiling "k" - 0: 0%....50%....100% - 8 passes'] * announced
    profile = read(
        *progress, "  k (1, 1, 1)x(32, 1, 1), Context 1, Stream 7", *ncu_section(("Duration", "us", "2"))[:-1]
    )
    assert bool(profile.incomplete) == incomplete
