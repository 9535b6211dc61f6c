"""What the text readers tell of overlap, devices and lost launches. All data is synthetic."""

import gzip
import io

import pytest

from profcollect.parsers import parse

MS = 1_000_000


def nsys(launches):
    """Launches are (start, duration, device, stream), in milliseconds."""
    rows = [f"{s * MS},{d * MS},1,1,1,32,1,1,GPU ({gpu}),1,{stream},k" for s, d, gpu, stream in launches]
    return ["Start (ns),Duration (ns),GrdX,GrdY,GrdZ,BlkX,BlkY,BlkZ,Device,Ctx,Strm,Name", *rows]


def nsys_launches(launches):
    rows = [f"{s * MS},{d * MS},{gpu},k" for s, d, gpu, _ in launches]
    return ["Kernel Start (ns),Kernel Dur (ns),DevId,Kernel Name", *rows]


def nvprof_csv(launches):
    rows = [f"{s:.6f},{d:.6f},1,GPU ({gpu}),1,{stream},k" for s, d, gpu, stream in launches]
    return ["Start,Duration,Grid X,Device,Context,Stream,Name", "ms,ms,,,,,", *rows]


def nvprof_cells(launches):
    rows = [f"{s:.4f}ms,{d:.4f}ms,1,GPU ({gpu}),1,{stream},k(int, int)" for s, d, gpu, stream in launches]
    return ["Start,Duration,Grid X,Device,Context,Stream,Name", *rows]


def nvprof_text(launches):
    """The GPU's number is cut off, as nvprof does to most names."""
    rows = [
        f"{s:.4f}ms  {d:.4f}ms  (1 1 1)  Demo GPU  {gpu + 1}  {stream}  k" for s, d, gpu, stream in launches
    ]
    return ["Start  Duration  Grid Size  Device  Context  Stream  Name", *rows]


def rocprof(launches, counter=False):
    rows = [
        f"{n},{gpu},{queue},k,{10**15 + s * MS},{10**15 + (s + d) * MS}" + ",5" * counter
        for n, (s, d, gpu, queue) in enumerate(launches)
    ]
    header = "Dispatch_Id,Agent_Id,Queue_Id,Kernel_Name,Start_Timestamp,End_Timestamp"
    return [header + ",SQ_WAVES" * counter, *rows]


def rocprof_counters(launches):
    return rocprof(launches, counter=True)


def ncu_details(launches):
    rows = [f"{n},7,k,1,{stream},{gpu},Duration,ms,{d}" for n, (_, d, gpu, stream) in enumerate(launches)]
    return ["ID,Process ID,Kernel Name,Context,Stream,Device,Metric Name,Metric Unit,Metric Value", *rows]


def ncu_raw(launches):
    rows = [f"{n},k,1,{stream},{gpu},{d},Demo GPU" for n, (_, d, gpu, stream) in enumerate(launches)]
    header = "ID,Kernel Name,Context,Stream,Device,gpu__time_duration.sum,device__attribute_display_name"
    return [header, ",,,,,ms,", *rows]


def ncu_text(launches):
    rule = "    -------- -- --"
    lines = []
    for _, duration, gpu, stream in launches:
        lines += [f"  k (1, 1, 1)x(32, 1, 1), Context 1, Stream {stream}, Device {gpu}, CC 8.6"]
        lines += ["    Section: Demo", rule, f"    Duration ms {duration:2}", rule]
    return lines


TRACES = [nsys, nsys_launches, nvprof_csv, nvprof_cells, nvprof_text, rocprof]
COUNTER_PASSES = [rocprof_counters, ncu_details, ncu_raw, ncu_text]


def text(lines):
    return "\n".join(lines) + "\n"


def read(lines):
    return parse(io.StringIO(text(lines)))


def busy(profile):
    return profile.busy().total_ns / MS, bool(profile.busy().estimate)


@pytest.mark.parametrize("write", TRACES)
def test_launches_that_overlap_count_once(write):
    profile = read(write([(1, 4, 0, 7), (2, 4, 0, 8), (9, 1, 0, 7)]))
    assert (busy(profile), profile.warnings) == ((6, False), [])


@pytest.mark.parametrize("write", TRACES + COUNTER_PASSES)
def test_several_gpus_take_as_long_as_the_slowest(write):
    assert busy(read(write([(1, 2, 0, 7), (5, 3, 1, 7), (9, 2, 0, 7)]))) == (4, False)


@pytest.mark.parametrize("write", COUNTER_PASSES)
def test_a_counter_pass_cannot_rule_out_overlap_between_streams(write):
    assert busy(read(write([(1, 2, 0, 7), (5, 3, 0, 7)]))) == (5, False)
    assert busy(read(write([(1, 2, 0, 7), (5, 3, 0, 8)]))) == (5, True)


def test_a_trace_taken_while_counting_cannot_rule_out_overlap(tmp_path):
    launches = [(1, 2, 0, 7), (5, 3, 0, 8)]
    (tmp_path / "a_kernel_trace.csv").write_text(text(rocprof(launches)))
    (tmp_path / "a_counter_collection.csv").write_text(text(rocprof_counters(launches)))
    assert busy(parse(tmp_path)) == (5, True)


@pytest.mark.parametrize(("write", "expected"), [(rocprof, (4, False)), (nsys, (6, True))])
def test_processes_overlap_only_where_their_files_share_a_clock(tmp_path, write, expected):
    for start in (1, 2):
        (tmp_path / f"{start}.csv").write_text(text(write([(start, 3, 0, 7)])))
    assert busy(parse(tmp_path)) == expected


@pytest.mark.parametrize(("streams", "is_estimate"), [((7, 7), False), ((7, 8), True)])
def test_starts_too_coarse_for_the_kernels_show_no_overlap(streams, is_estimate):
    rows = [f"12.3456s  10.000us  (1 1 1)  Demo GPU  1  {stream}  k" for stream in streams]
    assert busy(read(nvprof_text([]) + rows)) == (0.02, is_estimate)


def test_coarse_starts_still_show_that_launches_lie_far_apart():
    rows = [f"12.3{n}00s  10.000us  (1 1 1)  Demo GPU  1  {n}  k" for n in (7, 8)]
    assert busy(read(nvprof_text([]) + rows)) == (0.02, False)


def test_one_short_kernel_does_not_hide_the_overlap_of_long_ones():
    rows = [
        f"1.23456s  {time}  (1 1 1)  GPU  1  {n}  k" for n, time in enumerate(["1.00us", "9.0ms", "9.0ms"])
    ]
    assert busy(read(nvprof_text([]) + rows)) == (9.001, False)


@pytest.mark.parametrize("write", TRACES + COUNTER_PASSES)
def test_a_launch_that_took_no_time_has_no_duration(write):
    profile = read(write([(0, 0, 0, 7), (1, 2, 0, 7)]))
    assert [record.metrics.get("duration_ns") for record in profile] == [None, 2 * MS]
    assert "no duration" in profile.warnings[0]


def test_a_launch_that_lost_only_its_start_has_no_duration():
    assert busy(read(nsys([(0, 1, 0, 7), (1, 2, 0, 7)]))) == (3, False)
    for lines in (nsys([(0, 900, 0, 7), (1, 2, 0, 7)]), rocprof([(-(10**9), 10**9 + 9, 0, 7), (1, 2, 0, 7)])):
        assert [record.metrics.get("duration_ns") for record in read(lines)] == [None, 2 * MS]


@pytest.mark.parametrize(
    "lines",
    [
        ["Total Time (ns),Instances,Avg (ns),Min (ns),Name", "40,4,10,0,k"],
        ["Name,Calls,TotalDurationNs,MinNs", "k,4,40,0"],
        ["Time(%),Time,Calls,Avg,Min,Max,Name", "100%,40ns,4,10ns,0ns,20ns,k"],
    ],
)
def test_a_summarys_mean_over_untimed_launches_is_an_estimate(lines):
    assert read(lines).records[0].estimates == ("duration_ns",)


@pytest.mark.parametrize(
    ("write", "line"),
    [
        (
            nvprof_csv,
            "==7== Warning: 2 records have invalid timestamps due to insufficient device buffer space.",
        ),
        (nvprof_text, "======== Error: Application received signal 11"),
        (ncu_details, "==ERROR== LaunchFailed"),
        (ncu_text, '==ERROR== Failed to profile "k" in process 7'),
        (nsys, "5000,70,,,,,,,GPU (0),1,7,[CUDA Graph]"),
        (nsys, "5000,70,1,1,1,32,1,1,GPU (0),1"),
        (rocprof, "step 3: 5,0,7,k,1000,2000"),
    ],
)
def test_a_file_that_shows_lost_launches_is_incomplete(write, line):
    lines = write([(1, 2, 0, 7)])
    assert read(lines).incomplete == []
    profile = read([*lines, line])
    assert (len(profile), len(profile.incomplete)) == (1, 1)


def test_a_trace_that_is_cut_short_is_incomplete():
    data = text(nsys([(n, 1, 0, 7) for n in range(50)])).encode()
    assert parse(io.BytesIO(data[:-12])).incomplete
    assert parse(io.BytesIO(gzip.compress(data)[:-9])).incomplete


def test_other_output_and_damage_to_other_tables_lose_no_launch():
    calls = ["Total Time (ns),Num Calls,Avg (ns),Name", "10,2,5,cudaFree", "10,x2,5,cudaMalloc"]
    profile = read([*calls, *nsys([(1, 2, 0, 7)]), "step 3, loss 0.5", "==WARNING== Clocks are not locked"])
    assert (profile.incomplete, len(profile.warnings)) == ([], 2)


@pytest.mark.parametrize(
    ("other", "incomplete"),
    [
        ("ID,Kernel Name,Metric Name,Metric Unit,Metric Value\n0,k,Duration,fortnight,2\n", True),
        ("==ERROR== LaunchFailed\n", True),
        ("==ERROR== Out of memory\n==ERROR== The application returned an error code (9).\n", True),
        ("==WARNING== Clocks are not locked\n", False),
        ("==WARNING== No kernels were profiled.\n", False),
        ("notes\n", False),
    ],
)
def test_a_folder_is_incomplete_where_a_file_left_out_had_launches(tmp_path, other, incomplete):
    (tmp_path / "rank0.csv").write_text(text(ncu_details([(1, 2, 0, 7)])))
    (tmp_path / "rank1.csv").write_text(other)
    assert bool(parse(tmp_path).incomplete) == incomplete
