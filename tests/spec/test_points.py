"""Pruning with `where` gives what testing every point would, and large grids are planned by their points."""

import itertools
import random

import pytest

from profcollect.errors import LineError, SpecError
from profcollect.results.folder import Options
from profcollect.runner.plan import AssumedMachine, make_plan
from profcollect.spec.formulas import Expression, Scope
from profcollect.spec.load import read_spec
from profcollect.spec.points import valid_points

CONDITIONS = [
    *("a > 0", "b != 0", "c < 2", "a + c != 2", "half < 1", "d != 'x'", "str(c) != 'true'", "a > 9", "1 < 2"),
    *(
        "6 % b == 0",
        "a % b == 0",
        "2 // c > 0",
        "1 / (a - c) > 0",
        "d",
        "d + 1",
        "missing",
        "b == 0 or 4 % b",
    ),
]


def outcome(find):
    try:
        return repr(find())
    except LineError as error:
        return error.problem.line, error.problem.message.partition(" (with")[0]


def test_pruning_gives_the_points_and_errors_of_testing_every_point():
    generator, kinds = random.Random(0), set()
    axes = {"a": [0, 1, 2], "b": [2, 0, 3], "c": [1, True, 0, 2], "d": ["x", ""]}
    scope = Scope({}, {"half": Expression("a / 2")}, {}.__getitem__)

    def plainly(grid, where):
        return [
            point
            for point in itertools.product(*grid.values())
            if all(test.holds(scope.including(dict(zip(grid, point, strict=True)))) for test in where)
        ]

    for _ in range(600):
        grid = dict(generator.sample(sorted(axes.items()), 4))
        where = [
            Expression(" and ".join(generator.sample(CONDITIONS, generator.randint(1, 3))), line)
            for line in range(generator.randint(1, 3))
        ]
        expected = outcome(lambda: plainly(grid, where))  # noqa: B023
        assert outcome(lambda: valid_points(grid, scope, where, 1000)) == expected, (grid, where)  # noqa: B023
        kinds.add(expected == "[]" if isinstance(expected, str) else "error")
    assert kinds == {True, False, "error"}


def test_a_huge_product_with_few_valid_points_is_planned(params):
    grid = ", ".join(f"a{index}: {{from: 1, to: 30}}" for index in range(12))
    where = " and ".join(f"a{index + 1} == a{index} + 2" for index in range(11))
    found = params(f"command: echo\ngrid: {{{grid}}}\nwhere: {where}")
    assert [(point["a0"], point["a11"]) for point in found] == [(start, start + 22) for start in range(1, 9)]


def test_where_prunes_before_an_axis_that_reads_others(params):
    spec = "command: echo\ngrid: {a: {from: 0, to: 3000}, b: {expr: range(a)}}\nwhere: [b > 0, a < 4]"
    assert params(spec) == [{"a": 2, "b": 1}, {"a": 3, "b": 1}, {"a": 3, "b": 2}]


@pytest.mark.parametrize(
    ("where", "cause"),
    [
        ("a * b * c == 64", "the axes up to 'c' have too many combinations"),
        ("a > 1", "more than 1,000,000 cases"),
        ("[1 / (a - 1) > 0, c < 2]", "division by zero (with a=1)"),
    ],
)
def test_a_hopeless_grid_is_refused_with_its_cause(errors, where, cause):
    axis = "{from: 1, to: 1000}"
    (message,) = errors(f"command: echo\ngrid: {{a: {axis}, b: {axis}, c: {axis}}}\nwhere: {where}")
    assert cause in message


LARGE = "grid: {a: {from: 1, to: 100}, b: {from: 1, to: 100}}\nlet: {c: a + b}\nwhere: a != b\n"


@pytest.fixture
def partial(project):
    def partial(text, **options):
        spec, machine = (
            read_spec(project.write("spec.yaml", text)),
            AssumedMachine({}, has_gpu=False, skips=False),
        )
        return make_plan(spec, Options(**options), machine, most=0)

    return partial


def test_a_partial_plan_has_points_and_makes_the_same_cases_on_request(partial, plan):
    spec = "command: echo {c}\n" + LARGE.replace("100", "4")
    whole, lazy = plan(spec, only=["c=5"]), partial(spec, only=["c=5"])
    assert (lazy.targets["spec"].points, lazy.work) == ([(1, 4), (2, 3), (3, 2), (4, 1)], [])
    assert lazy.add_points("spec", [(1, 4)]) == whole.selected[:1]
    assert [planned.recipe.command for planned in lazy.work] == [[["echo", "5"]]]


def test_a_point_lacks_the_axes_of_other_grids(partial):
    lazy = partial("command: echo\ngrid: [{a: [1]}, {b: [2], a: [3]}]")
    assert lazy.targets["spec"].points == [(1, None), (3, 2)]
    cases = lazy.add_points("spec", [(1, None), (3, 2)])
    assert [list(case.params.items()) for case in cases] == [[("a", 1)], [("b", 2), ("a", 3)]]


def test_a_partial_plan_refuses_builds_that_share_their_output(partial):
    with pytest.raises(SpecError, match="last program built"):
        partial("command: ./a\nbuild: cc -DA={a} -o a\n" + LARGE)


def test_a_dry_run_of_a_large_grid_shows_the_first_cases_and_the_count(project):
    lines = project.run("command: echo {a} {b}\nrepeats: 1\n" + LARGE, "--dry-run").stdout.splitlines()
    assert lines[:2] == ["spec a=1 b=2 c=3", "  time: echo 1 2"]
    assert lines[10:] == ["... and 9,895 more; choose some with --only to see their commands", "9,900 cases"]
