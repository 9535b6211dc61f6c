import pytest

from profcollect.file_patterns import Pattern, match_paths
from profcollect.spec.report import report_settings
from profcollect.spec.selection import Baselines, Point

NAMES = ["01224e7", "1234e56", "12345e6", "12e45", "1.10", "3.20", "16_16", "128_256"]


@pytest.mark.parametrize("text", NAMES)
@pytest.mark.parametrize(
    ("keys", "settings"),
    [
        ("grid: {v: [TEXT]}", []),
        ("grid: {pair: [{v: TEXT, w: 1}]}", []),
        ("let: {v: TEXT}", []),
        ("grid: {v: [1]}", ["v=TEXT"]),
        ("let: {v: 1}", ["v=TEXT"]),
        ("", ["v=TEXT"]),
    ],
)
def test_a_name_that_looks_like_a_number_stays_as_typed(plan, text, keys, settings):
    spec = "command: prog {v}\n" + keys.replace("TEXT", text)
    (planned,) = plan(spec, set=[pair.replace("TEXT", text) for pair in settings], only=[f"v={text}"]).work
    assert (planned.case.params["v"], planned.recipe.command) == (text, [["prog", text]])


@pytest.mark.parametrize(
    ("texts", "values", "words"),
    [
        (
            "1e3, 2.0, 128e6, 1e-5, 65_536",
            [1000, 2, 128_000_000, 1e-5, 65536],
            "1000 2 128000000 1e-05 65536",
        ),
        ("0.05, 0.10, 1.10, 1.70, +5", [0.05, 0.1, 1.1, 1.7, 5], "0.05 0.10 1.10 1.70 +5"),
        (
            "0x100, 0o17, 1_500, 1e6, 16384e3",
            [256, 15, 1500, 10**6, 16_384_000],
            "256 15 1500 1000000 16384000",
        ),
        ("1.05, 1.10, 1.15", [1.05, 1.1, 1.15], "1.05 1.10 1.15"),
        ("0.1, 0.10", [0.1, "0.10"], "0.1 0.10"),
    ],
)
def test_a_quantity_stays_a_number_and_keeps_its_digits_in_a_command(plan, texts, values, words):
    work = plan(f"command: prog {{v}}\ngrid: {{v: [{texts}]}}").work
    assert [planned.case.params["v"] for planned in work] == values
    assert [planned.recipe.command[0][1] for planned in work] == words.split()


def test_what_a_formula_computes_with_is_a_number(plan):
    work = plan("command: prog {v} {w}\ngrid: {v: [0x10, 1.10, 16384e3]}\nlet: {w: 2 * v}").work
    assert [planned.recipe.command[0][1:] for planned in work] == [
        ["16", "32"],
        ["1.10", "2.2"],
        ["16384000", "32768000"],
    ]


def test_a_hash_stays_text_in_a_formula(params):
    spec = "command: prog {v}\ngrid: {v: [eef3221, 12345e6, 01224e7]}\nwhere: v != 'eef3221'"
    assert params(spec) == [{"v": "12345e6"}, {"v": "01224e7"}]


def test_only_tells_versions_apart_and_ranges_follow_the_grid(params, errors):
    spec = "command: prog {v}\ngrid: {v: [1.1, 1.9, 1.10, 1.11]}"
    assert params(spec, only=["v=1.1"]) == [{"v": 1.1}]
    assert params(spec, only=["v=1.9..1.11"]) == [{"v": 1.9}, {"v": "1.10"}, {"v": 1.11}]
    assert "no case has v=1.10" in errors("command: prog {v}\ngrid: {v: [1.1]}", only=["v=1.10"])[0]


@pytest.mark.parametrize(
    ("typed", "stored", "chosen"),
    [
        ("1.10", [1.1, "1.10"], "1.10"),
        ("1.10", [1.9, 1.1], 1.1),
        ("01224e7", ["a", 12240000000], 12240000000),
    ],
)
def test_a_baseline_finds_its_text_or_the_number_that_an_earlier_run_stored(plan, typed, stored, chosen):
    spec = plan(f"command: prog {{v}}\ngrid: {{v: [{typed}]}}\nbaseline: {{v: {typed}}}").spec
    points = [Point(str(index), "spec", {"v": value}, True) for index, value in enumerate(stored)]
    assert Baselines(points, spec.targets).of(points[0]).params == {"v": chosen}


def test_names_of_files_keep_their_hashes_and_versions(project):
    paths = [project.write(f"a-{text}.csv", "") for text in [*NAMES, "1.1", "1e3"]]
    found = match_paths(paths, [Pattern("a-{v}.csv")], [])
    assert [params["v"] for params in found.values()] == [*NAMES, 1.1, 1000]


def test_a_padded_quantity_is_stored_as_a_number(project):
    done = project.run("command: echo {v}\ngrid: {v: [0.50, +1]}\nrepeats: 1")
    assert "Warning" not in done.stderr
    assert [(case.params["v"], case.passes[0].output) for case in project.cases()] == [
        (0.5, "0.50"),
        (1, "+1"),
    ]


@pytest.mark.parametrize(("stored", "meant"), [([3.1, "3.10"], "3.10"), ([3.9, 3.1], 3.1)])
def test_a_reports_filter_finds_its_text_or_the_number_that_an_earlier_run_stored(plan, stored, meant):
    report = "{where: {v: 3.10}, tables: [{metrics: duration_ns, exclude: {v: [3.10, 7]}}]}"
    spec = plan(f"command: prog {{v}}\ngrid: {{v: [3.10]}}\nreport: {report}").spec
    settings = report_settings(spec, [{"v": value} for value in stored])
    assert (settings.where, settings.tables[0].exclude) == ({"v": [meant]}, {"v": [meant, 7]})


def test_a_quantity_that_looks_like_a_version_still_takes_a_range_and_a_formula(params):
    spec = "command: prog {v}\ngrid: {v: [1.10, 1.20, 1.30]}"
    assert params(spec, only=["v=1.15..1.25"]) == [{"v": "1.20"}]
    assert params("command: prog {v}\nlet: {v: 1.20}", set=["v=2*3"]) == [{"v": 6}]
