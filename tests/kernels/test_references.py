"""`reference`: what its formulas mean, and that its mistakes are found while planning."""

import json

import numpy as np
import pytest

from profcollect import ProfcollectError
from profcollect.results.folder import Options
from profcollect.runner.plan import AssumedMachine, make_plan
from profcollect.spec.array_formulas import ArrayFormula
from profcollect.spec.load import read_spec

RANDOM = np.random.default_rng(0)
a, b, x = RANDOM.random((6, 4)), RANDOM.random((6, 9)), RANDOM.random(4)
keys = RANDOM.integers(0, 4, 6, np.int32)
ARRAYS = {"a": a, "b": b, "x": x, "keys": keys}
BUFFERS = {name: {"shape": array.shape, "dtype": array.dtype.name} for name, array in ARRAYS.items()}


@pytest.mark.parametrize(
    ("text", "expected", "is_shape_known"),
    [
        ("a.T @ b", a.T @ b, True),
        ("np.dot(a.T, b).mT", b.T @ a, True),
        ("a.sum(axis=1, keepdims=True) * a.max(0)", a.sum(1)[:, None] * a.max(0), True),
        ("a.reshape(2, n, -1).transpose(1, 0, 2)", a.reshape(2, 3, 4).swapaxes(0, 1), False),
        ("a[::-1, None, ...] - x[np.newaxis]", a[::-1, None] - x, False),
        ("einsum('ki,kj->ij', a, b)", a.T @ b, True),
        ("cumsum(a) / a.size + a.flatten()", np.cumsum(a) / 24 + a.ravel(), False),
        ("outer(a, x)", np.outer(a, x), False),
        ("where((a > 0.5) & ~(a > 0.9), a, -np.inf)", np.where((a > 0.5) & (a <= 0.9), a, -np.inf), True),
        ("(keys ^ 5).astype(float32) / np.float64(2)", (keys ^ 5) / 2, True),
        ("exp(2j * np.pi * x).real", np.cos(2 * np.pi * x), True),
        ("x / np.linalg.norm(x)", x / np.sqrt(x @ x), True),
        ("a[: a.shape[0] // 2] if n in [2, 3] else a", a[:3], False),
        ("x[: int(sqrt(n + 1))] * len(x)", x[:2] * 4, False),
        ("a.sum(dtype=np.float64, axis=(0, 1))", a.sum(), False),
        ("np.fft.ifft(fft.fft(x))", x, False),
        ("x[keys] + arange(6)", x[keys] + np.arange(6), False),
        ("x * [1, 2, 3, 4]", x * np.arange(1, 5), False),
        ("concatenate([x, x])[: keys[0] + 1]", np.tile(x, 2)[: keys[0] + 1], False),
        ("x[: keys.max()]", x[: keys.max()], False),
        ("x if x[0] > 0 else a", x, False),
        ("[sum(row) for row in a]", a.sum(1), False),
        ("vdot(a, a.T)", a.ravel() @ a.T.ravel(), False),
    ],
)
def test_numpys_notation_means_what_it_does_in_numpy(text, expected, is_shape_known):
    formula = ArrayFormula(text)
    np.testing.assert_allclose(formula.work_out(ARRAYS | {"n": 3}), expected, atol=1e-12)
    assert formula.result_shape({"n": 3}, BUFFERS) == (np.shape(expected) if is_shape_known else None)


@pytest.mark.parametrize(
    "text",
    [
        "a.__class__",
        "a.tofile('x')",
        "a.ctypes.data",
        "np.load('x')",
        "np.lib.npyio",
        "np.sum.__globals__",
        "(lambda: 1)()",
        "[sum][0](a)",
        "exp(a, out=a)",
        "sum(a, **{'out': a})",
    ],
)
def test_a_formula_reaches_nothing_but_the_listed_functions(text):
    with pytest.raises(ValueError, match=r"unknown|not allowed"):
        ArrayFormula(text)


SPEC = """
grid: {n: [3, 1000000]}
kernel:
  source: k.cl
  name: k
  blocks: 1
  threads: 1
  buffers: {a: {shape: [n, 4]}, b: {shape: [n, 2 * n]}, c: {shape: [4, 2 * n]}}
  reference: %s
"""


@pytest.fixture
def plan(project):
    project.write("k.cl", "not even a kernel")
    project.write("right.py", "def product(a, b, n, scale=1): ...\ndef needy(a, size): ...\nalias = product")
    project.write("broken.py", "\n\nx = 1\ndef product(:")
    project.write("starred.py", "from right import *")

    def planned(reference):
        spec = read_spec(project.write("spec.yaml", SPEC % json.dumps(reference)))
        return make_plan(spec, Options([], [], ["none"]), AssumedMachine({}, has_gpu=False, skips=False))

    return planned


@pytest.mark.parametrize(
    "reference",
    [
        {"c": "a.T @ b"},
        {"c": "2 * n"},
        {"c": "2 ** (c.astype(int) - 2)"},
        "right.py:product",
        "right.py:alias",
        "starred.py:product",
    ],
)
def test_a_right_reference_is_planned_without_making_its_arrays(plan, reference):
    assert [planned.recipe.harness_input["reference"] for planned in plan(reference).work] == [reference] * 2


def test_a_parameter_of_some_cases_may_stand_in_a_branch_that_the_others_do_not_take(project):
    project.write("k.cl", "")
    text = SPEC.replace("{n: [3, 1000000]}", "[{n: [3]}, {n: [4], alpha: [2]}]")
    spec = read_spec(project.write("spec.yaml", text % '{c: "c if n == 3 else alpha * c"}'))
    result = make_plan(spec, Options([], [], ["none"]), AssumedMachine({}, has_gpu=False, skips=False))
    assert [planned.recipe.harness_input["params"] for planned in result.work] == [
        {"n": 3},
        {"n": 4, "alpha": 2},
    ]


@pytest.mark.parametrize(
    ("reference", "cause"),
    [
        ({"c": "a @ b"}, "the shapes do not fit: a is (3, 4), b is (3, 6)"),
        ({"c": "b.T @ a"}, "it has shape (6, 4), and the buffer c has (4, 6)"),
        ({"c": "c.sum()"}, "it has shape (), and the buffer c has (4, 6)"),
        ({"c": "c - c.sum(2)"}, "axis 2 is out of bounds"),
        ({"c": "sum(c, axes=1)"}, "unexpected keyword argument 'axes'"),
        ({"c": "c ^ 2"}, "^ is not a power"),
        ({"c": "a.t @ b"}, "unknown attribute 't'; did you mean 'T'?"),
        ({"c": "c.sum"}, "write .sum()"),
        ({"c": "np.matmull(a, b)"}, "did you mean 'matmul'?"),
        ({"c": "c * m"}, "'m'"),
        ({"c": "c * gpu"}, "a reference reads only buffers and parameters"),
        ("wrong.py:product", "no file 'wrong.py'"),
        ("right.py", "should be written as file.py:name"),
        ("right.py:prodcut", "right.py has no function 'prodcut'; did you mean 'product'?"),
        ("right.py:needy", "needy takes 'size', which the case lacks"),
        ("broken.py:product", "broken.py, line 2: invalid syntax"),
    ],
)
def test_a_mistake_is_reported_with_its_line_before_anything_is_compiled(plan, reference, cause):
    with pytest.raises(ProfcollectError) as raised:
        plan(reference)
    (message,) = str(raised.value).splitlines()
    assert "spec.yaml:8: " in message and cause in message
