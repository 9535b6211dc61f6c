import pytest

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
