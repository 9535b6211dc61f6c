"""A stored run opens whatever is asked of new specs, and a stranger's costs bounded work."""

import json
import shutil
from dataclasses import fields
from pathlib import Path

import pytest

import profcollect
from profcollect.spec import limits
from profcollect.spec.load import read_spec, stored_spec

RELEASE = Path(__file__).parents[1] / "end_to_end" / "release"
SPEC = """\
command: echo T {n}
grid: {n: [8, 16]}
let: {k: 2 * n}
profilers: []
repeats: 1
iterations: 4
capture: {duration: {regex: 'T (\\d+)', unit: ms, total: true}}
work: {flops: 'k * sum([2**19 for _ in range(2)])'}
baseline: {n: 8}
metrics:
  twice: 2 * duration_ns
"""
FIGURES = {"duration_ns": 4e6, "gflops": 2**25 / 4e6, "speedup": 0.5, "twice": 8e6}


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    (folder / "spec.yaml").write_text(SPEC)
    return profcollect.run(folder / "spec.yaml", results=folder / "results").folder


@pytest.fixture
def opened(measured, tmp_path):
    def open_with(text, **options):
        folder = shutil.copytree(measured, tmp_path / "run")
        manifest = json.loads((folder / "manifest.json").read_text())
        (folder / "manifest.json").write_text(json.dumps(manifest | {"spec": text}))
        return profcollect.load(folder, **options).data

    return open_with


def figures(data):
    return {name: value for name, value in data.cases[1].metrics.items() if name in FIGURES}


@pytest.fixture
def no_room(monkeypatch):
    def lower():
        for field in fields(limits.NEW):
            monkeypatch.setattr(limits.NEW, field.name, 0)

    return lower


def test_lowering_every_limit_changes_no_stored_run(measured, no_room):
    folders = [measured, RELEASE / "format-1", RELEASE / "format-1-profiled"]
    before = [profcollect.load(folder).data for folder in folders]
    no_room()
    with pytest.raises(profcollect.ProfcollectError):
        read_spec(RELEASE / "every-key.yaml")
    assert [profcollect.load(folder).data for folder in folders] == before
    assert figures(before[0]) == FIGURES


def test_no_limit_or_check_objects_to_a_released_key(no_room):
    no_room()
    assert stored_spec((RELEASE / "every-key.yaml").read_text(), Path("gone.yaml")).document.problems == []


def test_whatever_may_be_run_may_be_opened():
    assert all(
        getattr(limits.STORED, key) >= most for key, most in vars(limits.NEW).items() if key != "steps"
    )


REFUSED = {
    "size": SPEC + "#" * 1_100_000,
    "nesting": SPEC + "description: " + "[" * 60 + "]" * 60,
    "aliases": SPEC
    + f"a0: &a0 {'x' * 999}\n"
    + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
    "an alias of itself": SPEC + "description: &a [*a]",
    "targets": SPEC + "targets: {spec: {}, " + ", ".join(f"t{n}: {{}}" for n in range(600)) + "}",
    "a long formula": SPEC.replace("2 * duration_ns", "2 * duration_ns" + " + 0.000000000000000000000" * 100),
    "a shell's operator": SPEC.replace("T {n}", "T {n} | cat"),
    "a leading zero": SPEC.replace("iterations: 4", "iterations: 04"),
    "a regex": SPEC.replace("T (", "T (("),
    "a cycle of fallbacks": SPEC.replace("{n: 8}", "{n: 8, target: spec}") + "fallback_for: spec",
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_run_opens_whole_though_its_spec_would_now_be_refused(opened, name):
    data = opened(REFUSED[name])
    assert (figures(data), data.warnings) == (FIGURES, [])


@pytest.mark.parametrize(
    ("key", "text"),
    [
        ("capture", SPEC.replace("unit: ms", "dropped_since: 1")),
        ("grid", SPEC.replace("grid: {", "grid: {" + "".join(f"a{n}: 1, " for n in range(300)))),
        ("grid", SPEC.replace("{n: [8, 16]}", f"&g [{'{}, ' * 400}]") + "targets: {spec: {grid: *g}}"),
    ],
    ids=["an unknown key", "axes", "grids"],
)
def test_a_key_that_cannot_be_read_is_named_and_changes_no_figure(opened, key, text):
    data = opened(text)
    assert (figures(data), data.axes) == (FIGURES, ["n"])
    assert f"without its spec's `{key}`" in data.warnings[0]


def test_a_reference_that_cannot_be_read_leaves_the_kernel_whole():
    kernel = "{source: gone.cl, name: k, blocks: 1, threads: 1, buffers: {a: {shape: 4}}, reference: {a: %s}}"
    spec = stored_spec(f"kernel: {kernel % 'list(range(4))'}", Path("gone.yaml"))
    assert list(spec.targets["gone"].kernel.buffers) == ["a"]


@pytest.mark.parametrize(
    ("formula", "reason"),
    [
        ("9**9**9**9", "larger than 2**1000"),
        ("sum(range(10**15))", "more than 2,000,000 items"),
        ("__import__('os').system('touch ran')", "unknown function"),
        ("1+" * 50_000 + "1", "may have 20000 characters"),
        (f"int('{'9' * 400}')", "too large"),
        ("len(powers(1, 10**300, 1.0004))", "take too long"),
        ("bad + 1", "cycle"),
        ("sum([max(x, x, x, x, x, x, x, x, x, x, x, x) for x in range(9999)])", "take too long"),
    ],
    ids=lambda text: text[:20],
)
def test_a_formula_that_cannot_be_computed_costs_only_its_figure(opened, monkeypatch, formula, reason):
    monkeypatch.setattr(limits.STORED, "steps", 0)
    data = opened(SPEC.replace("metrics:", f"metrics:\n  bad: {json.dumps(formula)}"))
    assert (figures(data), "bad" in data.cases[1].metrics) == (FIGURES, False)
    assert reason in " ".join(data.cases[1].warnings)


def test_a_long_chain_of_absent_figures_has_a_reason(opened):
    data = opened(SPEC + "  m0: ipc\n" + "".join(f"  m{n + 1}: m{n}\n" for n in range(990)))
    assert data.unavailable["m990"] == data.unavailable["ipc"]


@pytest.mark.parametrize("count", ["1 // 0", "[4]", "gone(4)"])
def test_without_its_iterations_a_total_is_withheld(opened, count):
    case = opened(SPEC.replace("iterations: 4", f"iterations: {count}")).cases[1]
    assert list(case.metrics) == ["wall_ns"]
    assert "`iterations` has no value" in case.withheld["duration_ns"]


def test_iterations_given_on_reading_replace_the_stored_and_are_checked(opened, measured):
    assert figures(opened(SPEC.replace("iterations: 4", "iterations: 1 // 0"), iterations=4)) == FIGURES
    with pytest.raises(profcollect.ProfcollectError, match="--iterations"):
        _ = profcollect.load(measured, iterations="1 // 0").data
