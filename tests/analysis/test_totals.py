"""What a case's time means. The profiler files are synthetic, in rocprofv3's, nsys's and ncu's layouts."""

import json
import random

import pytest

import profcollect
from profcollect.parsers import parse

MS = 1_000_000
ROCPROF = "Kind,Agent_Id,Queue_Id,Dispatch_Id,Kernel_Name,Start_Timestamp,End_Timestamp\n"
NSYS = "Start (ns),Duration (ns),GrdX,GrdY,GrdZ,BlkX,BlkY,BlkZ,Device,Ctx,Strm,Name\n"
NCU = '"ID","Process ID","Kernel Name","Stream","gpu__time_duration.sum","smsp__inst_executed.sum"\n'


def rocprof(launches):
    """Launches are (kernel, device, start, end), in milliseconds."""
    return ROCPROF + "".join(
        f"KERNEL_DISPATCH,{device + 1},{at},{at},{kernel},{(start + 1) * MS},{(end + 1) * MS}\n"
        for at, (kernel, device, start, end) in enumerate(launches, 1)
    )


def nsys(launches):
    return NSYS + "".join(
        f"{start * MS},{(end - start) * MS},1,1,1,1,1,1,Demo ({device}),1,{at},{kernel}\n"
        for at, (kernel, device, start, end) in enumerate(launches, 1)
    )


def ncu(kernels, streams=1):
    rows = (f'"{at}","1","{name}","{at % streams}","{MS}","100"\n' for at, name in enumerate(kernels))
    return NCU + '"","","","","ns","inst"\n' + "".join(rows)


def loop(count, length=1, kernel="k"):
    return [(kernel, 0, at * 10, at * 10 + length) for at in range(count)]


@pytest.fixture
def imported(project):
    """The run that files make, each given as `case_tool=text`."""

    def imported(spec="", iterations=None, **files):
        paths = [project.write(f"{name}.csv", text) for name, text in files.items()]
        return profcollect.import_files(
            paths,
            patterns="{variant}_*.csv",
            spec=project.write("s.yaml", f"name: s\n{spec}"),
            results=project.folder / "results",
            iterations=iterations,
        )

    return imported


@pytest.mark.parametrize("layout", [rocprof, nsys])
@pytest.mark.parametrize(
    ("launches", "busy", "summed"),
    [
        (loop(10), 10, 10),
        ([(f"k{stream}", 0, 0, 1) for stream in range(4)], 1, 4),
        ([("a", 0, 0, 10), ("b", 0, 1, 2), ("b", 0, 9, 12), ("a", 0, 20, 21)], 13, 15),
        ([("k", device, 0, device + 1) for device in range(4)], 4, 10),
        ([("k", 0, 0, 2), ("k", 1, 2, 5), ("k", 0, 5, 7)], 4, 7),
    ],
    ids=["loop", "streams", "nested", "gpus", "gpus in turn"],
)
def test_a_time_is_how_long_the_slowest_device_was_busy(imported, layout, launches, busy, summed):
    (case,) = imported(a_trace=layout(launches)).cases
    assert (case.metrics["duration_ns"], case.metrics["summed_duration_ns"]) == (busy * MS, summed * MS)
    assert case.metrics["calls"] == len(launches)
    assert case.metrics["mean_launch_ns"] == pytest.approx(summed * MS / len(launches))
    assert not case.estimates


def test_a_column_added_to_a_trace_does_not_make_it_a_counter_pass(imported):
    header, *rows = rocprof([("a", 0, 0, 2), ("b", 0, 1, 3)]).splitlines()
    (case,) = imported(a_trace=f"{header},Elapsed\n" + "".join(f"{row},2\n" for row in rows)).cases
    assert (case.metrics["duration_ns"], case.timing, case.estimates) == (3 * MS, "trace", [])


def test_busy_time_equals_a_count_of_the_busy_milliseconds(project):
    chance = random.Random(13)
    for _ in range(30):
        starts = [chance.randrange(40) for _ in range(chance.randint(1, 25))]
        launches = [
            (chance.choice("abc"), chance.randrange(3), at, at + chance.randint(1, 9)) for at in starts
        ]
        ticks = [
            {at for _, on, a, b in launches if on == device for at in range(a, b)} for device in range(3)
        ]
        busy = parse(project.write("t.csv", rocprof(launches))).busy()
        assert (busy.total_ns, busy.estimate) == (max(map(len, ticks)) * MS, "")


@pytest.mark.parametrize(
    ("iterations", "time", "instructions"), [(None, 26, 1300), (4, 6.5, 325), ("launches", 4, 200)]
)
def test_iterations_say_how_launches_add_up(imported, iterations, time, instructions):
    launches = [*loop(12, 2), ("init", 0, 500, 502)]
    (case,) = imported("", iterations, a_nsys=nsys(launches), a_ncu=ncu(["k"] * 12 + ["init"])).cases
    assert (case.metrics["duration_ns"], case.metrics["instructions"]) == (time * MS, instructions)


def test_timestamps_too_large_to_show_overlap_give_an_estimate(imported):
    starts = [1_800_000_000 * 10**9 + 1000 * at for at in range(5)]
    rows = (f"KERNEL_DISPATCH,1,{at},{at},k,{start},{start + 1400}\n" for at, start in enumerate(starts))
    assert imported(a_trace=ROCPROF + "".join(rows)).cases[0].estimates == ["duration_ns"]


def test_one_launch_of_each_kernel_still_overlaps(imported):
    launches = [(kernel, 0, at * 10, at * 10 + 2) for at in range(5) for kernel in "ab"]
    (case,) = imported("iterations: launches", a_trace=nsys(launches)).cases
    assert (case.metrics["duration_ns"], case.metrics["summed_duration_ns"]) == (2 * MS, 4 * MS)


@pytest.mark.parametrize("layout", [rocprof, nsys])
def test_the_mean_launch_on_several_gpus_is_the_slowest_ones(imported, layout):
    launches = [("k", device, at * 10, at * 10 + device + 1) for at in range(5) for device in range(4)]
    for told in (5, "launches"):
        (case,) = imported("", told, a_trace=layout(launches)).cases
        assert (case.metrics["duration_ns"], case.estimates) == (4 * MS, [])


def test_one_launch_of_each_kernel_takes_no_less_than_the_longest(imported):
    launches = [*loop(20, 1, "a"), *loop(20, 1, "b"), ("init", 0, 500, 510)]
    (case,) = imported("iterations: launches", a_trace=nsys(launches)).cases
    assert (case.metrics["duration_ns"], case.estimates) == (10 * MS, ["duration_ns"])


def test_gpus_of_one_model_are_ranked_together(imported, project):
    both = [("k", 0, 0, 2), ("k", 1, 0, 2)]
    run = imported("iterations: 1", a_t=nsys([("k", 0, 0, 4)]), b_t=nsys([("k", 3, 0, 3)]), c_t=nsys(both))
    assert {case.device.name for case in run.cases} == {"Demo"}
    assert "Best: variant=c" in project.cli("report", "--summary").stdout


def test_a_parameter_named_launches_is_still_a_count(imported):
    (case,) = imported("let: {launches: 5}\niterations: launches", a_trace=nsys(loop(10))).cases
    assert case.metrics["duration_ns"] == 2 * MS


@pytest.mark.parametrize(("streams", "estimates"), [(1, []), (2, ["duration_ns"])])
def test_serialised_launches_of_several_streams_give_an_estimate(imported, streams, estimates):
    (case,) = imported(a_ncu=ncu("kkkk", streams)).cases
    assert (case.metrics["duration_ns"], [name for name in case.estimates if name != "mips"]) == (
        4 * MS,
        estimates,
    )


@pytest.mark.parametrize(("count", "is_estimate"), [(1, False), (4, True)])
def test_a_stored_trace_without_start_times_says_so_where_launches_could_overlap(
    imported, count, is_estimate
):
    folder = imported(a_trace=nsys([("k", 0, 0, 1)] * count)).folder
    (journal,) = folder.glob("attempts/*/*.jsonl")
    entries = [json.loads(line) for line in journal.read_text().splitlines()]
    journal.write_text(
        "".join(json.dumps({k: v for k, v in e.items() if k != "busy"}) + "\n" for e in entries)
    )
    (case,) = profcollect.load(folder).cases
    assert case.metrics["duration_ns"] == count * MS
    assert ("duration_ns" in case.estimates) == ("start times" in " ".join(case.warnings)) == is_estimate


def test_a_sum_gets_no_verdict_against_the_same_launches_overlapping(project):
    project.write("sum.csv", "Time (%),Total Time (ns),Instances,Avg (ns),Name\n100,4000000,4,1000000,k\n")
    project.write("streams.csv", nsys([("k", 0, 0, 1)] * 4))
    project.write("loop.csv", nsys(loop(4)))
    for other, is_refused in (("streams.csv", True), ("loop.csv", False)):
        said = " ".join(project.cli("compare", "sum.csv", other).stdout.split())
        assert ("--metric summed_duration_ns" in said) == is_refused and "-75%" not in said


def test_a_file_from_which_kernels_cannot_be_chosen_fails_only_its_own_case(imported):
    summary = "Time (%),Total Time (ns),Instances,Avg (ns),Name\n100,40,4,10,k\n"
    a, b = imported("kernels: {skip: 1}", a_t=nsys(loop(3)), b_t=summary).cases
    assert (a.metrics["duration_ns"], b.status, "cannot skip" in b.cause) == (2 * MS, "failed", True)


def fmas(*launches):
    """Launches are (kernel, milliseconds, FP32 multiply-adds, percent of the FP16 pipe)."""
    ops = [f"smsp__sass_thread_inst_executed_op_f{op}_pred_on.sum" for op in ("fma", "add", "mul")]
    names = ["gpu__time_duration.sum", "sm__inst_executed_pipe_fp16.avg.pct_of_peak_sustained_active", *ops]
    return "ID,Kernel Name,Stream,Metric Name,Metric Unit,Metric Value\n" + "".join(
        f"{at},{kernel},7,{name},{unit},{value}\n"
        for at, (kernel, time, count, pipe) in enumerate(launches)
        for name, unit, value in zip(
            names, ["ns", "%", "", "", ""], [time * MS, pipe, count, 0, 0], strict=True
        )
    )


@pytest.mark.parametrize(
    ("other", "gflops"),
    [(("fill", 1, 0, 1), 2), (("gemm", 1, 0, 1), 2), (("fill", 9, 0, 1), None), (("half", 1, 0, 80), None)],
    ids=["a fill", "an empty launch", "mostly unseen", "half precision"],
)
def test_a_kernel_without_flops_leaves_the_others_their_rate(imported, other, gflops):
    (case,) = imported(a_ncu=fmas(("gemm", 3, 4 * MS, 0), other)).cases
    assert case.metrics.get("gflops") == gflops
    assert "gflops" in (case.estimates if gflops else case.withheld)


def test_a_skipped_counter_pass_gives_its_own_reason(imported):
    folder = imported(a_nsys=nsys(loop(1)), a_ncu=ncu("k")).folder
    (journal,) = folder.glob("attempts/*/*.jsonl")
    entries = [json.loads(line) for line in journal.read_text().splitlines()]
    skipped = {"status": "skipped", "cause": "only collectives ran", "kernels": []}
    journal.write_text(
        "".join(json.dumps(e | skipped if e.get("name") == "ncu" else e) + "\n" for e in entries)
    )
    assert profcollect.load(folder).data.unavailable["ipc"] == "only collectives ran"


WORK = """
work: {flops: 1e9, items: 10}
let: {n: 10}
metrics:
  per_item: instructions / n
  doubled: 2 * instructions
  per_ns: instructions / duration_ns
  own_rate: 1e9 / duration_ns
"""


def test_declared_work_waits_to_be_told_how_often_it_was_done(imported, project):
    run = imported(WORK, a_ncu=ncu("k" * 30))
    (case,) = run.cases
    assert set(case.withheld) == {"gflops", "items_per_s", "per_item", "own_rate"}
    assert [case.metrics[name] for name in ("mips", "doubled", "per_ns")] == [0.1, 6000, 1e-4]
    summary = " ".join(project.cli("report", "--summary").stdout.split())
    assert summary.count("add `iterations: N` to the spec") == 1 and "Mean launch" in summary
    edited = project.write("edited.yaml", f"{WORK}iterations: 30")
    for told in ({"iterations": 30}, {"iterations": "3 * n"}, {"iterations": "launches"}, {"spec": edited}):
        (case,) = profcollect.load(run.folder, **told).cases
        assert (case.metrics["gflops"], case.metrics["per_item"], case.withheld) == (1000, 10, {})


def test_kernels_that_each_ran_once_need_no_iterations(imported):
    fused, apart = imported(WORK + "baseline: {variant: b}", a_ncu=ncu("k"), b_ncu=ncu("xyz")).cases
    assert (fused.metrics["speedup"], apart.metrics["gflops"]) == (3, pytest.approx(1000 / 3))


def test_unlike_launch_counts_give_no_winner_no_speedup_and_no_verdict(imported, project):
    run = imported("baseline: {variant: fused}", fused_t=nsys(loop(1, 4)), chunked_t=nsys(loop(10)))
    assert [case.metrics["duration_ns"] for case in run.cases] == [10 * MS, 4 * MS]
    assert "launch counts differ" in run.cases[0].withheld["speedup"]
    summary = project.cli("report", "--summary").stdout
    assert "No best" in summary and "*" not in summary and project.report()["best"] == []
    assert "Best: variant=fused" in project.cli("report", "--summary", "--iterations", "1").stdout
    files = ("fused_t.csv", "chunked_t.csv")
    assert "different numbers of launches" in " ".join(project.cli("compare", *files).stdout.split())
    assert "+150%" in project.cli("compare", *files, "--iterations", "1").stdout


def test_like_launch_counts_are_compared_as_they_are(imported):
    a, _ = imported("baseline: {variant: b}", a_t=nsys(loop(10)), b_t=nsys(loop(10, 3))).cases
    assert a.metrics["speedup"] == 3


@pytest.mark.parametrize("text", ["0", "2.5", "lunches", "1 +"])
def test_bad_iterations_are_refused_before_anything_is_stored(project, text):
    project.write("a.csv", ncu("k"))
    assert "--iterations" in project.cli("import", "a.csv", "--iterations", text, status=2).stderr
    assert not list(project.folder.glob("results/*/*"))


def test_counters_of_fewer_launches_than_were_traced_are_estimates(imported):
    (case,) = imported("iterations: 10", a_nsys=nsys(loop(10)), a_ncu=ncu("kkk")).cases
    assert (case.metrics["instructions"], case.metrics["duration_ns"]) == (100, MS)
    assert {"instructions", "mips"} <= set(case.estimates) and "duration_ns" not in case.estimates
    assert "instructions" in case.kernels[0].estimates


API = "\nTime (%),Total Time (ns),Num Calls,Avg (ns),Name\n"


@pytest.mark.parametrize(
    ("calls", "cause"),
    [
        ("1,30,30,1,cudaLaunchKernel\n", "some are missing"),
        ("1,12,12,1,cudaLaunchKernel\n1,5,5,1,cudaGraphLaunch\n", "--cuda-graph-trace=node"),
    ],
)
def test_a_trace_that_lacks_launches_gives_no_total(imported, project, calls, cause):
    run = imported("iterations: 10\nwork: {flops: 1}", a_trace=nsys(loop(12)) + API + calls)
    (case,) = run.cases
    assert not {"duration_ns", "gflops", "calls", "kernel_ns"} & case.metrics.keys()
    assert cause in case.withheld["duration_ns"] and cause in run.data.unavailable["gflops"]
    assert "calls" in case.kernels[0].estimates
    assert "from only some launches" in project.cli("report").stdout
    (case,) = profcollect.load(run.folder, iterations="launches").cases
    assert case.metrics["duration_ns"] == MS and "duration_ns" in case.estimates


def test_a_graph_whose_kernels_are_listed_lacks_nothing(imported):
    calls = "1,2,2,1,cudaLaunchKernel\n1,6,6,1,cudaGraphLaunch\n"
    assert imported(a_trace=nsys(loop(12)) + API + calls).cases[0].metrics["duration_ns"] == 12 * MS


def test_amds_copy_kernels_are_copies(imported):
    (case,) = imported(a_trace=rocprof([("__amd_rocclr_copyBuffer", 0, 0, 4), ("k", 0, 4, 5)])).cases
    assert (case.metrics["duration_ns"], case.metrics["copy_ns"]) == (MS, 4 * MS)


def test_the_summary_names_the_kernels_behind_a_time(imported, project):
    imported("iterations: 1", a_t=nsys([("reset", 0, 0, 1), ("solve", 0, 1, 4)]), b_t=nsys(loop(1)))
    assert "Kernel time of variant=a: solve 75%, reset 25%." in project.cli("report", "--summary").stdout
