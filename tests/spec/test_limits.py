"""Each limit is met before the work that it guards, so a small cap on memory and CPU time is enough."""

import resource

import pytest

MEMORY_BYTES, CPU_SECONDS = 2**30, 30


def mapping(count, value):
    return "{" + ", ".join(f"a{number}: {value.format(number + 1)}" for number in range(count)) + "}"


def repeated_lists(levels):
    formula = "1"
    for _ in range(levels):
        formula = f"[[{', '.join('v' * 10)}] for v in [{formula}]][0]"
    return formula


def aliases(item):
    return "a0: &a0 {k: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {item.format(f'*a{n}')}\n" for n in range(30))


CASES, ITEMS, EXPANDED = "more than 1,000,000 cases", "more than 1,000,000 items", "once aliases are expanded"
SPECS = {
    "a product of axes": (f"grid: {mapping(8, '{{from: 1, to: 1000000}}')}", CASES),
    "a product of fractional axes": (f"grid: {mapping(150, '{{from: 0.5, to: 900000}}')}", CASES),
    "axes that read others": (
        "grid: {a: {from: 1, to: 1e6}, b: {expr: range(a)}, c: {expr: range(b)}}",
        CASES,
    ),
    "a vast grid over an empty axis": (
        "grid: {a: {from: 1, to: 1e6}, b: {from: 1, to: 1e6}, c: {expr: range(0)}}",
        CASES,
    ),
    "one long axis": ("grid: {a: {from: 1, to: 1e15}}", "a grid may have 1,000,000 cases"),
    "many axes": (f"grid: {mapping(1500, '[1]')}", "1,500 axes, and the limit is 200"),
    "many lets": (f"let: {mapping(1500, 'a{} + 1')}", "1,500 formulas, and the limit is 1,000"),
    "a deep chain of lets": (f"let: {mapping(150, '-' * 40 + 'a{}')[:-1]}, a150: 1}}", "too deeply"),
    "many targets": (f"targets: {mapping(1200, '{{fallback_for: a{}}}')}", "the limit is 500"),
    "a union of unions": (
        f"grid: &g [{'{a: [1]}, ' * 1000}]\ntargets: {{t: {{grid: *g}}}}",
        "1,000,000 grids",
    ),
    "a tower of powers": ("let: {a: 9**9**9**9}", "larger than 2**1000"),
    "a long range": ("let: {a: sum(range(10**15))}", ITEMS),
    "lists that repeat each other": (f"let: {{a: '{repeated_lists(14)}'}}", ITEMS),
    "a list searched over and over": (
        "let: {a: 'len([0.5 in r for r in [range(900000)] for x in range(9000)])'}",
        ITEMS,
    ),
    "a long comprehension": ("let: {a: 'len([x for x in range(20000)])'}", "more than 10,000 steps"),
    "text that doubles": (f"let: {mapping(60, 'a{0} + a{0}')[:-1]}, a60: \"'text'\"}}", ITEMS),
    "nested lists": ("let:\n" + "- " * 50_000 + "x", "nested more than 40 levels"),
    "aliases of aliases": (aliases("[{0}, {0}, {0}]"), EXPANDED),
    "merges of merges": (aliases("{{<<: [{0}, {0}, {0}]}}"), EXPANDED),
    "aliases of long text": (f"description: &t {'x' * 500_000}\ngrid: {{n: [{'*t, ' * 5000}]}}", EXPANDED),
    "a large file": (f"grid: {{n: [{'1,' * 600_000}]}}", "may have 1,000,000 bytes"),
}


def cap():
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))


@pytest.mark.parametrize("name", SPECS)
def test_a_spec_over_a_limit_is_refused_under_a_cap(project, name):
    text, cause = SPECS[name]
    project.write("spec.yaml", f"command: echo\n{text}")
    process = project.start("run", "spec.yaml", preexec_fn=cap)
    _, errors = process.communicate()
    assert (process.returncode, cause in errors) == (2, True), errors[-500:]
    assert not (project.folder / "results").exists()
