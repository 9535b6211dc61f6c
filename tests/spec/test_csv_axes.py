"""`{csv: FILE}` axes."""

import pytest

import profcollect

SPEC = "command: echo {block} {op}\ngrid: {config: {csv: points.csv}}\n"
CLEAN = "block,op\n8,add\n16,mul\n"
POINTS = [{"block": 8, "op": "add"}, {"block": 16, "op": "mul"}]


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace(",", ";").encode(),
        b"sep=|\nblock|op\n8|add\n16|mul",
        b'\n,\n"block", "op"\n\n 8 , add\n,\n"16","mul"\n\n',
        b"block,op,\n8,add,\n16.0,mul,\n",
        b"block,op\n8,add\nblock,op\n8,add\n16,mul\n",
    ],
)
def test_a_file_as_people_save_it_gives_its_rows(project, params, data):
    (project.folder / "points.csv").write_bytes(data)
    assert repr(params(SPEC)) == repr(POINTS)


def test_cells_are_read_as_values_in_a_spec_are(project, commands, params):
    project.write("points.csv", "block,op\n1e3,01224e7\n0.50,TRUE\n-2,\"'16,16'\"\n3,''\n")
    assert [point["block"] for point in params(SPEC)] == [1000, 0.5, -2, 3]
    words = [command[1:] for command in commands(SPEC)]
    assert words == [["1000", "01224e7"], ["0.50", "true"], ["-2", "16,16"], ["3", ""]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "points.csv:1: it needs a row of parameter names"),
        ("My sweep\nblock,op\n8,add", "points.csv:2: this row has 2 cells, and the header on line 1 has 1"),
        ("Sweep,\nblock,op\n8,add", "points.csv:1: a column has no name"),
        ("8,add\n16,mul", "'8' is not a name"),
        ("op,op\n1,2", "two columns are named 'op'"),
        ("block,op\n\n8,", "points.csv:3: op: a value is missing"),
        ("block;op\n0,5;add", "0,5 is ambiguous"),
        ("block;op\n1.024;add", "1.024 is ambiguous"),
        ('block,op\n"1,024",add', "1,024 is ambiguous"),
        ("block,op\n010,add", "010 is ambiguous"),
        (None, "cannot read points.csv"),
    ],
)
def test_a_bad_file_gets_one_message_with_its_place(project, errors, text, cause):
    if text is not None:
        project.write("points.csv", text)
    (message,) = errors(SPEC)
    assert message.startswith("spec.yaml:2: grid: ") and cause in message


def test_columns_are_parameters_like_any_other(project, params):
    project.write("points.csv", CLEAN)
    spec = SPEC.replace("}}", "}, n: {expr: '[block, 32]'}}") + "where: n > 8"
    assert [(point["block"], point["n"]) for point in params(spec)] == [(8, 32), (16, 16), (16, 32)]
    assert params(SPEC, set=["op=mul"]) == params(SPEC, only=["block=16"]) == POINTS[1:]


def test_a_run_opens_without_the_file_and_a_resume_sees_it_change(project):
    file = project.write("points.csv", CLEAN)
    keys = "repeats: 1\ncapture: {duration: {regex: '(\\d+)', unit: ms}}\nbaseline: {op: add}"
    project.run(SPEC + keys)
    file.write_text(CLEAN.replace("16", "32"))
    assert "no longer lists 1 case" in project.run(None, "--resume").stderr
    file.unlink()
    for spec in (None, project.folder / "spec.yaml"):
        data = profcollect.load(results=project.folder / "results", spec=spec).data
        assert (data.axes, data.warnings[1:]) == (["block", "op"], [])
        assert [(case.params["block"], case.metrics["speedup"]) for case in data.cases] == [
            (8, 1),
            (32, 0.25),
        ]
