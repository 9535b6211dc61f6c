"""The profiler files here are synthetic, in nsys's and ncu's layouts."""

import pytest

import profcollect
from profcollect.file_patterns import Pattern, match_paths

NSYS = """\
Time (%),Total Time (ns),Instances,Avg (ns),Med (ns),Min (ns),Max (ns),StdDev (ns),Name
100.0,{total},4,{mean}.0,{mean}.0,{mean},{mean},0.0,"void mm<(int)16>(const float *, int)"
"""
NCU = """\
"ID","Process ID","Kernel Name","gpu__time_duration.sum","smsp__inst_executed.sum"
"","","","ns","inst"
"0","1","void mm<16>(const float *, int)","9000","5000"
"""


def write(project, algorithm, width, mean):
    project.write(f"out/nsys_{algorithm}_{width}.csv", NSYS.format(total=4 * mean, mean=mean))
    project.write(f"out/ncu_{algorithm}_{width}.csv", NCU)


@pytest.mark.parametrize(
    "patterns",
    [
        ["*_{algorithm}_{width}.csv"],
        ["{tool}_{algorithm}_{width}.csv"],
        ["ncu_{algorithm}_{width}.csv", "nsys_{algorithm}_{width}.csv"],
    ],
)
def test_timing_and_counter_files_merge_into_cases_that_report_reads(project, patterns):
    write(project, "naive", 100, 2000)
    write(project, "naive", 20, 500)
    write(project, "single_block", 100, 4000)
    project.write("out/notes.txt", "")
    project.write(
        "formulas.yaml",
        "build: touch built\nwork: {flops: 2 * width**3}\nbaseline: {algorithm: naive}\niterations: launches",
    )
    done = project.cli(
        "import", "out", "--spec", "formulas.yaml", *(f"--pattern={text}" for text in patterns)
    )
    assert "notes.txt" in done.stderr
    cases = project.report()["cases"]
    assert [tuple(case["params"].values()) for case in cases] == [
        ("naive", 20),
        ("naive", 100),
        ("single_block", 100),
    ]
    wanted = {"duration_ns": 4000, "gflops": 500, "instructions": 5000, "mips": 1250, "speedup": 0.5}
    assert {name: cases[2]["metrics"][name] for name in wanted} == wanted
    assert not (project.folder / "built").exists()


def test_counters_are_scaled_by_the_traced_launches(project):
    write(project, "a", 1, 100)
    spec = project.write("s.yaml", "iterations: 2")
    (case,) = profcollect.import_files(
        [project.folder / "out"], patterns=["*_a_{n}.csv"], spec=spec, results=project.folder
    ).cases
    assert (case.metrics["duration_ns"], case.metrics["instructions"], case.timing) == (200, 10000, "trace")


def test_files_of_one_kind_are_repeats(project):
    paths = [
        project.write(f"n1_try{mean}.csv", NSYS.format(total=4 * mean, mean=mean)) for mean in (10, 20, 90)
    ]
    (case,) = profcollect.import_files(paths, patterns=["n{n}_try*.csv"], results=project.folder).cases
    assert (case.samples["duration_ns"], case.metrics["duration_ns"]) == ([40, 80, 360], 80)


def test_a_file_that_cannot_be_read_fails_only_its_case(project):
    write(project, "a", 1, 100)
    write(project, "a", 3, 200)
    project.write("out/ncu_a_1.csv", "==ERROR== ERR_NVGPUCTRPERM - The user does not have permission\n")
    project.write("out/ncu_a_2.csv", "Segmentation fault\n")
    assert "ncu_a_2.csv" in project.cli("import", "out", "--pattern", "*_a_{n}.csv", status=1).stderr
    outcome = [(case.status, case.metrics.get("duration_ns")) for case in project.cases()]
    assert outcome == [("failed", 400), ("failed", None), ("ok", 800)]


def test_nothing_is_stored_where_no_file_can_be_read(project):
    project.write("a.csv", "a,b\n1,2\n")
    assert "a.csv" in project.cli("import", "a.csv", status=2).stderr
    assert not list(project.folder.glob("results/*/*"))


@pytest.mark.parametrize(
    ("pattern", "name", "params"),
    [
        ("{n}_{alg}.csv", "256_single_block.csv", {"n": 256, "alg": "single_block"}),
        ("{alg}_{b}_{n}.csv", "single_block_8_1e3.csv.gz", {"alg": "single_block", "b": 8, "n": 1000}),
        ("{gpu}/n{n}.csv", "h100/n0.5.csv", {"gpu": "h100", "n": 0.5}),
    ],
)
def test_a_name_is_split_where_its_numbers_are(project, pattern, name, params):
    path = project.write(name, "")
    assert match_paths([path], [Pattern(pattern)], []) == {path: params}


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [("{a}_{b}.csv", "could mean"), ("q_{a}.csv", "does not match"), ("{a}{b}.csv", "nothing marks")],
)
def test_a_name_that_cannot_be_split_for_sure_is_an_error(project, pattern, cause):
    with pytest.raises(profcollect.ProfcollectError, match=cause):
        match_paths([project.write("x_y_z.csv", "")], [Pattern(pattern)], [])


def test_files_that_are_no_repeats_are_never_pooled(project):
    paths = [project.write("a_1.csv", NCU), project.write("b_1.csv", NCU.replace("mm<16>", "copy"))]
    with pytest.raises(profcollect.ProfcollectError, match=r"different kernels \(copy, mm\)"):
        profcollect.import_files(paths, patterns=["*_{n}.csv"], results=project.folder)
