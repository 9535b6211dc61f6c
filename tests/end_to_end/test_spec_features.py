"""General features that the studies lean on, each in a spec of a few lines."""

import pytest

from profcollect.cli.progress import conclusion
from profcollect.errors import ProfcollectError

TWO_TARGETS = """
    grid: {size: [1, 2], kind: [p, q]}
    command: echo {size}
    capture: {duration: {regex: '(\\d+)', unit: ms}}
    work: {bytes: size}
    report: {x: size, metrics: [], bars: []}
    targets:
      a: {report: %s}
      b:
    """


def charts_of(run):
    from profcollect.reports.report import Report

    return Report(run.data, run.settings).charts()


def test_a_targets_report_draws_only_its_cases_with_its_own_axes_and_scales(study, project):
    own = "{series: kind, y_scale: log10, labels: true, "
    own += "charts: [{y: bandwidth_gbs}, {y: duration_ns, row: kind}]}"
    project.write("spec.yaml", TWO_TARGETS % own)
    charts = charts_of(study("spec"))
    assert [(chart.title, chart.series, chart.row) for chart in charts] == [
        ("a: Bandwidth", ("kind",), None),
        ("a: Time", (), "kind"),
    ]
    for chart in charts:
        assert ({case.target for case in chart.cases}, chart.metrics[0].scale, chart.labels) == (
            {"a"},
            "log10",
            True,
        )


def test_a_targets_metrics_get_a_table_and_a_chart_per_group(study, project):
    project.write("spec.yaml", TWO_TARGETS % "{group: kind, metrics: duration_ns, rank_within: kind}")
    run = study("spec")
    assert [chart.title for chart in charts_of(run)] == ["kind=p: a: Time", "kind=q: a: Time"]
    assert {"p-a", "q-a"} <= run.tables().keys()
    assert run.settings.rank_within == ["kind"]


@pytest.mark.parametrize(
    ("code", "measured"),
    [
        ("def make(threads): ...", 2),
        ("def make(threads, asked): ...", 3),
        ("def make(**anything): ...", 3),
        ("def make(threads): ...\nmake = wrap(make)", 3),
        ("from elsewhere import make", 3),
    ],
)
def test_cases_are_equal_only_where_python_code_cannot_tell_them_apart(project, code, measured):
    from profcollect.spec.load import read_spec
    from profcollect.spec.plan import Space

    project.write("code.py", code)
    text = "function: code.py:make\ngrid: {asked: [32, 64, 128]}\nlet: {threads: 'min(asked, 64)'}"
    spec = read_spec(project.write("spec.yaml", text))
    cases = Space(spec, next(iter(spec.targets)), {}.__getitem__).cases()
    assert sum(case.same_as is None for case in cases) == measured


def test_a_validation_run_admits_that_nothing_checked_the_answers(study, project):
    project.write("spec.yaml", "command: 'true'")
    assert "only its exit status was checked" in conclusion(study("spec", validate_only=True).data, None)[0]


def test_a_column_may_repeat_an_axis_but_not_a_let(study, project):
    project.write(
        "spec.yaml", "let: {n: 1}\ncommand: 'true'\ncapture: {rows: {params: {n: N}, metrics: {m: M}}}"
    )
    with pytest.raises(ProfcollectError, match="set by both `let` and `capture"):
        study("spec")


@pytest.mark.parametrize("name", ["fft", "tensor-ops", "hip-suite", "primitives"])
def test_init_copies_a_study_with_all_of_its_own_programs(project, name):
    from profcollect.cli.init import init
    from profcollect.spec.load import studies_folder

    init(name, project.folder)
    programs = {path.name for path in (studies_folder() / name).iterdir() if path.is_file()}
    assert {path.name for path in project.folder.iterdir()} == {name, f"{name}.yaml"}
    assert {path.name for path in (project.folder / name).iterdir()} == programs


def test_rows_that_do_different_jobs_are_not_marked_against_each_other(study, project):
    from profcollect.reports.report import Report

    project.write(
        "spec.yaml",
        """
        grid: {job: [1, 2], way: [1, 2], size: [1, 2]}
        command: echo {job}{way}{size}
        capture: {duration: {regex: '(\\d+)', unit: ms}}
        report: {group: [], x: size, series: [job, way], rank_within: job, metrics: duration_ns}
        """,
    )
    run = study("spec")
    table = next(table for table in Report(run.data, run.settings).tables() if table.name == "duration_ns")
    assert [cell.value for row in table.rows for cell in row if cell.best] == [111, 112, 211, 212]


def test_a_huge_error_bar_is_cut_and_says_so_rather_than_flatten_the_chart(study, project):
    from profcollect.reports.chart_data import points

    project.write("rows.csv", "n,t,sd\n1,1,0.5\n2,2,1000\n")
    project.write(
        "spec.yaml",
        """
        command: cat rows.csv
        capture: {rows: {params: {n: n}, metrics: {duration: {column: t, deviation: sd, unit: ms}}}}
        report: {metrics: {name: duration_ns, unit: ms}, bars: []}
        """,
    )
    found = points(charts_of(study("spec"))[0])
    assert [row["high"] for row in found.rows] == [1.5, 4]
    assert "1 bar cut short" in found.notes[-1] and "1,002" in found.rows[1]["spread"]


def test_another_script_under_the_same_interpreter_refuses_an_answer_by_any_exit_code(study, project):
    project.write("work.sh", "true")
    project.write("check.sh", "exit 1")
    project.write("spec.yaml", "command: sh work.sh\nvalidate: {command: sh check.sh, exit_code: 3}")
    assert [case.status for case in study("spec").cases] == ["invalid"]


def test_beside_a_validation_command_a_bad_row_still_spoils_only_itself(study, project):
    project.write("rows.csv", "n,e\n1,0\n2,5\n")
    project.write(
        "spec.yaml",
        """
        command: cat rows.csv
        capture: {rows: {params: {n: n}, metrics: {error: e}}}
        validate: {command: "true", after_command: true, max: {error: 1}}
        """,
    )
    assert [case.status for case in study("spec").cases] == ["ok", "invalid"]
