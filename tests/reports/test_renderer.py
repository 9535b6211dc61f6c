"""The tables and the page are written whatever becomes of the renderer."""

import resource

import pytest

from profcollect.reports import renderer
from profcollect.reports.folder import write_report

from .synthetic import case, report

SPEC = """
command: echo T {n}
grid: {n: [1, 2, 3]}
profilers: []
repeats: 1
capture: {duration: {regex: 'T (\\d+)', unit: ms}}
"""
FAULTS = {
    "import os; os.abort()": "the renderer stopped (Abort",
    "import time; time.sleep(600)": "no answer in 0.5 s",
    "raise ModuleNotFoundError(\"No module named 'vl_convert'\")": "pip install vl-convert-python",
}


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    def install(code):
        (tmp_path / "vl_convert.py").write_text(code)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    return install


def test_under_a_memory_limit_only_the_images_are_lost(project):
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31))
        resource.setrlimit(resource.RLIMIT_CORE, (resource.getrlimit(resource.RLIMIT_CORE)[1],) * 2)

    def limited(*arguments):
        process = project.start(*arguments, preexec_fn=limit)
        errors = process.communicate()[1]
        assert (process.returncode, errors.count("cannot run under `ulimit -v 2097152`")) == (0, 1), errors

    project.run(SPEC)
    project.env["XDG_CACHE_HOME"] = str(project.write("a-file-in-the-way", ""))
    limited("report", "--out", "out", "--charts", "svg,png,json")
    out = project.folder / "out"
    assert [path.name for path in (out / "charts").iterdir()] == ["duration_ns.vl.json"]
    assert len(project.lines("out/cases.csv")) == 4
    page = (out / "index.html").read_text("utf-8")
    assert 'class="chart"' in page and "window.vegaEmbed" in page
    earlier = project.write("changes.svg", "an earlier comparison")
    limited("compare", "spec", "--base", "n=1", "--new", "n=2", "--chart", earlier)
    assert not earlier.exists()
    assert not list(project.folder.glob("core*"))


@pytest.mark.parametrize("fault", FAULTS)
def test_without_a_renderer_the_page_has_its_tables_and_says_why(tmp_path, stand_in, monkeypatch, fault):
    made, out = report([case({"n": n}, n) for n in (1, 2)]), tmp_path / "out"
    stand_in("vegalite_to_svg = lambda **_: '<svg/>'")
    assert "charts/duration_ns.svg" in write_report(made, out).paths
    stand_in(fault)
    if "sleep" in fault:
        monkeypatch.setattr(renderer, "SECONDS_PER_CALL", 0.5)
    (warning,) = write_report(made, out).warnings
    assert warning.startswith("1 chart image not written, and the page has no charts")
    assert FAULTS[fault] in warning
    assert not list(out.glob("charts/*"))
    page = (out / "index.html").read_text("utf-8")
    assert FAULTS[fault] in page and "<h3>Time" in page and 'class="chart"' not in page


def test_a_chart_that_is_refused_costs_no_other(stand_in):
    stand_in("def draw(text): return str(int(text))")
    contents, failure = renderer.render([("draw", {"text": text}) for text in ("1", "x", "3")])
    assert contents == [b"1", None, b"3"]
    assert "invalid literal" in failure


def test_no_module_of_the_working_folder_is_run(tmp_path, monkeypatch):
    (tmp_path / "vl_convert.py").write_text("raise SystemExit(1)")
    monkeypatch.chdir(tmp_path)
    assert renderer.render([("get_vega_version", {})])[1] == ""
