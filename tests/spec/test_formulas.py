import pytest

from profcollect.spec.formulas import Expression


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("(2**27)**2", 2**54),
        ("2 * n**3", 16),
        ("7 / n", 3.5),
        ("8 / n", 4),
        ("ceil(7 / n) + floor(log2(9))", 7),
        ("'a' if n > 1 and not false else 'b'", "a"),
        ("n in [1, 2]", True),
        ("{'f32': 4, 'f64': 8}['f' + str(16 * n)]", 4),
        ("prod([n, 3]) + sum(range(3)) + max(powers(1, 8))", 17),
        ("dram__bytes.sum / raw('odd name')", 5),
        ("1 << n", 4),
    ],
)
def test_a_formula_gives_its_value(text, value):
    result = Expression(text).value({"n": 2, "dram__bytes.sum": 10, "odd name": 2})
    assert (type(result), result) == (type(value), value)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("n ^ 2", r"\^ is not a power"),
        ("__import__('os')", "unknown function"),
        ("(1).real", "not allowed"),
        ("lambda: 1", "not allowed"),
        ("sqr(4)", "did you mean 'sqrt'"),
        ("n = 2", "compare with =="),
        ("{n} * 2", "without braces"),
        ("9**9**9", "larger than"),
        ("1 << 10**9", "larger than"),
        ("'128' * 2", "needs numbers"),
        ("'%999999999d' % 1", "needs numbers"),
        ("[range(10**6) for i in range(10**4)]", "more than 1,000,000 items"),
        ("[1 for n[0] in [1]]", "a name must follow `for`"),
        ("sum([1], 2)", "sum takes one list"),
        ("(-1) ** 0.5", "not a real number"),
        ("1 / (n - 2)", r"division by zero \(with n=2\)"),
        ("1e308 + 1e308", "expected a number"),
        ("-" * 500 + "1", "too deeply"),
    ],
)
def test_a_bad_formula_is_refused_with_its_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        Expression(text).value({"n": 2})
