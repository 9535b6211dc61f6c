import pytest

from profcollect.spec import limits


@pytest.mark.parametrize(
    ("axis", "values"),
    [
        ("[3, 1, b]", [3, 1, "b"]),
        ("7", [7]),
        ("{from: 1, to: 3}", [1, 2, 3]),
        ("{from: 256, to: 1024, step: 256}", [256, 512, 768, 1024]),
        ("{from: 5, to: 1, step: -2}", [5, 3, 1]),
        ("{from: 0.1, to: 0.3, step: 0.1}", [0.1, 0.2, 0.3]),
        ("{from: 128, to: 2**10, factor: 2}", [128, 256, 512, 1024]),
        ("{from: 1, to: 1000, factor: 10}", [1, 10, 100, 1000]),
        ("{from: 0.001, to: 1, factor: 10}", [0.001, 0.01, 0.1, 1]),
        ("{from: 1, to: 1023, factor: 32}", [1, 32]),
        ('{expr: "[2**k for k in range(3)]"}', [1, 2, 4]),
        (
            "[1e3, 2.0, 0x10, no, on, 2024-01-02, '010', 3_000]",
            [1000, 2, 16, "no", "on", "2024-01-02", "010", 3000],
        ),
        ("[0b11, -0x10, 1_0.5, .inf]", ["0b11", "-0x10", "1_0.5", ".inf"]),
        ("[1, true, '1', 1.0]", [1, True, "1"]),
    ],
)
def test_an_axis_gives_its_values(params, axis, values):
    found = [point["n"] for point in params(f"command: echo\ngrid:\n  n: {axis}")]
    assert [(type(value), value) for value in found] == [(type(value), value) for value in values]


def test_an_axis_can_depend_on_earlier_ones_and_on_let(params):
    spec = """
        command: echo
        let: {top: 2**dims - 1}
        grid:
          dims: [1, 2]
          mask: {from: 1, to: top}
    """
    assert [(point["dims"], point["mask"]) for point in params(spec)] == [(1, 1), (2, 1), (2, 2), (2, 3)]


def test_an_axis_with_a_factor_is_not_charged_for_earlier_specs(params, monkeypatch):
    monkeypatch.setattr(limits.NEW, "items", 10)
    for _ in range(3):
        assert len(params("command: echo\ngrid: {n: {from: 1, to: 128, factor: 2}}")) == 8


def test_a_list_of_mappings_zips_parameters(params):
    spec = "command: echo\ngrid: {shape: [{m: 1, n: 2}, {m: 3, n: 4}], t: [a]}"
    assert params(spec) == [{"m": 1, "n": 2, "t": "a"}, {"m": 3, "n": 4, "t": "a"}]


def test_a_union_of_grids_holds_each_point_once(params):
    assert params("command: echo\ngrid: [{n: [1, 2]}, {n: [2, 3]}]") == [{"n": 1}, {"n": 2}, {"n": 3}]


def test_where_filters_and_let_computes(params):
    spec = "command: echo\ngrid: {n: [1, 2, 3, 4]}\nlet: {half: n / 2}\nwhere: [n > 1, half != 2]"
    assert params(spec) == [{"n": 2, "half": 1}, {"n": 3, "half": 1.5}]


def test_targets_merge_env_let_and_axes_and_replace_the_rest(plan):
    result = plan("""
        command: echo top {n} {k}
        env: {A: 1, B: 2}
        let: {k: n * 10}
        grid: {n: [1], m: [5]}
        targets:
          one:
          two: {command: "echo own {n} {m} {k}", env: {B: x}, grid: {n: [2]}}
    """)
    assert [(planned.recipe.command, planned.recipe.env) for planned in result.work] == [
        ([["echo", "top", "1", "10"]], {"A": "1", "B": "2"}),
        ([["echo", "own", "2", "5", "20"]], {"A": "1", "B": "x"}),
    ]


def test_cases_that_resolve_to_the_same_settings_are_measured_once(plan):
    result = plan(
        "command: echo {used}\ngrid: {size: [64, 128, 256], trial: [1, 2]}\nlet: {used: 'min(size, 128)'}"
    )
    assert len(result.selected) == 6
    assert [(p.case.params["size"], p.case.params["trial"]) for p in result.work] == [
        (64, 1),
        (64, 2),
        (128, 1),
        (128, 2),
    ]


@pytest.mark.parametrize(
    "grid",
    [
        "{a: {from: 1, to: 1e4}, b: {from: 1, to: 1e4}, c: {from: 1, to: 1e4}}",
        "{a: {from: 1, to: 1e12}}",
        "{a: {from: 1, to: 1e5}, b: {expr: range(a)}}",
        "{a: {expr: range(10**12)}}",
    ],
)
def test_a_huge_grid_is_refused_before_it_is_expanded(errors, grid):
    assert "1,000,000" in errors(f"command: echo\ngrid: {grid}")[0]
