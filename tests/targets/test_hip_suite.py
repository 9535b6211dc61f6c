import json
import os
import shutil
import subprocess

import pytest

from profcollect.errors import ProfcollectError
from profcollect.results.folder import Options
from profcollect.runner.plan import Machine, make_plan
from profcollect.spec.load import locate, read_spec

pytestmark = pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
SMALL = {"batch": 2, "runs": 3}


@pytest.fixture
def quick_build(edit):
    edit("hip-suite", "hip-suite.yaml", "c++ -O2", "c++ -O0")


def planned(*only):

    options = Options(only=["target=host", *only])
    return [case.params for case in make_plan(read_spec(locate("hip-suite")), options, Machine()).selected]


@pytest.mark.usefixtures("study")
def test_axes_follow_the_dimensions_and_the_operation():
    cases = planned()
    for dims in (2, 3, 4):
        having = [case for case in cases if case["dims"] == dims]
        assert [case["mask"] for case in having if "mask" in case] == list(range(1, 2**dims))
        assert {case["axis"] for case in having if "axis" in case} == set(range(dims))
    assert {case["dtype"] for case in cases if case["op"] in ("and", "or", "xor")} == {"u8", "i32"}
    assert {case["broadcast"] for case in cases if case["op"] == "add"} == {"none", "left", "right"}


@pytest.mark.usefixtures("study")
@pytest.mark.parametrize(
    ("text", "ops"),
    [("log", {"log"}), ("log,xor", {"log", "xor"}), ("add..multiply", {"add", "subtract", "multiply"})],
)
def test_operations_are_selected_by_name_list_or_range(text, ops):
    assert {case["op"] for case in planned(f"op={text}")} == ops


@pytest.mark.parametrize("only", ["op=normalise", "opp=log", "op=multiply..add", "op=log,nope"])
def test_a_mistyped_selection_runs_nothing(study, project, only):
    with pytest.raises(ProfcollectError, match="--only"):
        study("hip-suite", only=[only])
    assert not (project.folder / "results").exists()


@pytest.mark.usefixtures("study")
def test_qa_mode_checks_every_variant_and_lists_declined_ones_apart_from_wrong_ones(project, edit):
    edit("hip-suite", "hip-suite/kernels.h", "bitwise_xor, ^", "bitwise_xor, |")
    done = project.cli("run", "hip-suite.yaml", "--validate-only", "--set", "batch=2", status=1)
    lines = [" ".join(line.split()) for line in done.stderr.splitlines()]
    table = lines[lines.index("op passed wrong unsupported") + 1 :][:11]
    assert table == [
        *("transpose 12 0 0", "normalize 25 0 0", "concat 18 0 0", "log 3 0 3", "add 18 0 0"),
        *("subtract 18 0 0", "multiply 18 0 0", "divide 9 0 9", "and 18 0 0", "or 18 0 0", "xor 0 18 0"),
    ]
    declined, wrong = lines[lines.index("Unsupported:") + 1 :][:2], lines[lines.index("Wrong:") + 1]
    assert [line.rpartition(": ")[2] for line in declined] == ["divide on i32", "log on u8"]
    assert wrong.startswith("op=xor")
    assert "QA: 157 of 175 supported cases passed" in lines
    assert not any(case.metrics for case in project.cases())


@pytest.mark.usefixtures("quick_build")
def test_the_logged_command_is_the_one_that_was_timed_and_bad_arguments_do_not_exit_0(study):
    run = study("hip-suite", set=SMALL, only={"target": "host", "op": "concat", "dtype": "f32", "axis": 0})
    case = run.cases[0]
    (timed,) = (entry for entry in case.passes if entry.name == "time")
    (command,) = timed.commands
    assert command[1:] == ["time", "concat", "f32", "2x96x256", "0", "3"]
    assert case.metrics["duration_ns"] == pytest.approx(json.loads(timed.output)["total_ms"] * 1e6 / 3)
    assert case.metrics["bandwidth_gbs"] == pytest.approx(16 * 2 * 96 * 256 / case.metrics["duration_ns"])
    assert json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["runs"] == 3
    assert "concat-duration_ns" in run.tables() and "concat-duration_ns" in run.charts()

    for place, word in enumerate(["tiem", "cat", "f16", "2x0x4", "2", "many"], 1):
        done = subprocess.run([*command[:place], word, *command[place + 1 :]], capture_output=True, text=True)
        assert (done.returncode, done.stdout, "usage" in done.stderr) == (2, "", True)
    declined = subprocess.run([command[0], "check", "xor", "f32", "1x2x2", "none", "1"], capture_output=True)
    assert (declined.returncode, declined.stdout) == (4, b"not supported: xor on f32\n")


def test_a_check_that_breaks_down_is_a_failure_and_no_wrong_answer(study, project):
    project.write("suite", "#!/bin/sh\nexit $2\n")
    project.write(
        "spec.yaml",
        """
        grid: {code: [0, 1, 3]}
        command: ./suite time {code}
        validate: {command: "./suite check {code}", exit_code: 3}
        """,
    )
    assert [case.status for case in study("spec").cases] == ["ok", "failed", "invalid"]


def test_under_rocprof_each_variant_keeps_its_profile_and_the_kernels_are_consolidated(study, standin_gpu):
    standin_gpu("amd", "rocprofv3")
    only = {"op": "normalize", "dims": 2, "mask": [1, 3]}
    run = study("hip-suite", set={"batch": 1, "runs": 2}, only=only)
    assert [(case.target, case.status) for case in run.cases] == [("hip", "ok")] * 2
    assert len({path.relative_to(run.folder).parts[1] for path in run.folder.rglob("*kernel_trace.csv")}) == 2
    kernels = next(table for name, table in run.tables().items() if name.startswith("kernels"))
    assert [header.partition(" (")[0] for header in kernels.reset_index().columns if header != "index"][
        :4
    ] == [*("Kernel", "Calls", "Total", "Mean")]
    assert list(kernels["Calls"]) == [4, 4]  # two kernels, two cases, two runs; no warm-up

    plain = study("hip-suite", set={"batch": 1, "runs": 2}, only=only | {"mask": 1}, profilers=[])
    assert [(case.status, case.kernels, case.timing) for case in plain.cases] == [("ok", [], "program")]


@pytest.mark.skipif(not shutil.which("hipcc"), reason="needs hipcc")
def test_the_hip_build_compiles_and_without_a_device_prints_no_time(build_as_written):
    program = build_as_written("hip-suite", "hip", hip_arch="gfx90a") / "suite"
    hidden = os.environ | {"ROCR_VISIBLE_DEVICES": "-1"}
    arguments = [program, "time", "log", "f32", "1x8x8", "none", "1"]
    done = subprocess.run(arguments, capture_output=True, text=True, env=hidden)
    assert (done.returncode, done.stdout, "hipMalloc" in done.stderr) == (1, "", True)
