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
    study = plan("""
        command: echo top {n} {k}
        env: {A: 1, B: 2}
        let: {k: n * 10}
        grid: {n: [1], m: [5]}
        targets:
          one:
          two: {command: "echo own {n} {m} {k}", env: {B: x}, grid: {n: [2]}}
    """)
    assert [(planned.recipe.command, planned.recipe.env) for planned in study.work] == [
        ([["echo", "top", "1", "10"]], {"A": "1", "B": "2"}),
        ([["echo", "own", "2", "5", "20"]], {"A": "1", "B": "x"}),
    ]


def test_cases_that_resolve_to_the_same_settings_are_measured_once(plan):
    study = plan(
        "command: echo {used}\ngrid: {size: [64, 128, 256], trial: [1, 2]}\nlet: {used: 'min(size, 128)'}"
    )
    assert len(study.selected) == 6
    assert [(p.case.params["size"], p.case.params["trial"]) for p in study.work] == [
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


GRID = "command: echo {a} {n} {k} {cuda_cc}\ngrid: {a: [x, y, z], n: [1, 2, 4]}\nlet: {k: 5}\n"


@pytest.mark.parametrize(
    ("only", "kept"),
    [
        (["a=y", "n=2"], ["y2"]),
        (["a=x,z", "n=1.0"], ["x1", "z1"]),
        (["a=x", "a=z", "n=4"], ["x4", "z4"]),
        (["a=y..z", "n=2..100"], ["y2", "y4", "z2", "z4"]),
        (["target=spec", "a=x", "n=..1"], ["x1"]),
    ],
)
def test_only_selects_by_name_list_and_range(params, only, kept):
    assert [f"{p['a']}{p['n']}" for p in params(GRID, only=only, set=["cuda_cc=90"])] == kept


def test_set_replaces_an_axis_a_let_and_a_placeholder(commands):
    found = commands(GRID, set=["a=w", "n=1e3,7", "k=two words", "cuda_arch=sm_80"])
    assert found == [["echo", "w", "1000", "two words", "80"], ["echo", "w", "7", "two words", "80"]]


def test_set_keeps_a_zipped_parameter_with_its_partner(params):
    spec = "command: echo\ngrid: {shape: [{m: 1, n: 2}, {m: 3, n: 4}]}"
    assert params(spec, set=["m=3"]) == [{"m": 3, "n": 4}]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"only": ["aa=x"]}, "--only aa=x: no parameter is called 'aa'; did you mean 'a'?"),
        ({"only": ["a=x,q"]}, "--only a=x,q: no case has a=q; choose from x, y, z"),
        ({"only": ["a"]}, "--only a: write it as NAME=VALUE"),
        ({"set": ["nn=1"]}, "--set nn=1: no axis, `let` or placeholder is called 'nn'; did you mean 'n'?"),
        ({"set": ["n=1,,2"]}, "--set n=1,,2: a value is missing; write \"''\" for empty text"),
        ({"set": ["n=1O"]}, "--set n: '1O' is text and the axis has none; quote it if meant"),
        ({"set": ["k=1,2"]}, "--set k=1,2: only an axis takes a list; write \"'1,2'\" for text"),
        ({"profilers": ["oclgrnd"]}, "--profiler oclgrnd: unknown profiler; did you mean 'oclgrind'?"),
    ],
)
def test_a_mistyped_selection_is_an_error(errors, options, message):
    assert errors(GRID.replace(" {cuda_cc}", ""), **options) == [message]


@pytest.mark.parametrize(
    ("let", "given", "argument"),
    [
        ("n", "2**10", "1024"),
        ("n", "4 * n", "12"),
        ("n", "auto", "auto"),
        ("0", "0-3", "0-3"),
        ("\"{3: 1, 'x': 2}[n]\"", "2**3", "8"),
        ("n", "'2*3'", "2*3"),
        ("\"'a'\"", "2*3", "2*3"),
    ],
)
def test_set_takes_a_formula_only_in_place_of_a_number(commands, let, given, argument):
    spec = f"command: echo {{size}}\ngrid: {{n: [3]}}\nlet: {{size: {let}}}"
    assert commands(spec, set=[f"size={given}"]) == [["echo", argument]]
