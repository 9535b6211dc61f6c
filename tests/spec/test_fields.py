import json
import shlex

import jsonschema
import pytest
from ruamel.yaml import YAML

from profcollect.spec.load import studies


def test_a_value_stays_one_argument_whatever_it_holds(commands):
    spec = """
        command: prog --x={v} {v} {{v}} 'a b'
        grid: {v: ['two words; rm $HOME', '', '{n}']}
    """
    assert commands(spec) == [
        ["prog", "--x=two words; rm $HOME", "two words; rm $HOME", "{v}", "a b"],
        ["prog", "--x=", "", "{v}", "a b"],
        ["prog", "--x={n}", "{n}", "{v}", "a b"],
    ]


def test_numbers_in_a_command_keep_their_spelling(commands):
    assert commands("command: [prog, 1.10, 010, 1e3, true]") == [["prog", "1.10", "010", "1e3", "true"]]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_spec_saved_on_windows_reads_the_same(commands, encoding):
    text = "command: echo {größe}\r\ngrid:\r\n  größe: [é]\r\n"
    assert commands(text.encode(encoding)) == [["echo", "é"]]


def test_anchors_and_merges_work(commands):
    spec = "targets:\n  a: &base {command: 'x {n}', grid: {n: [1]}}\n  b: {<<: *base, grid: {n: [2]}}"
    assert commands(spec) == [["x", "1"], ["x", "2"]]


def test_dry_run_prints_the_commands_that_a_run_executes(project):
    spec = "setup: touch made\ncommand: echo {v}\ngrid: {v: [a b]}\nenv: {K: '{v}'}\nrepeats: 2"
    assert project.run(spec, "--dry-run").stdout.splitlines() == [
        "setup: touch made",
        "spec v=a b",
        "  time x2: K='a b' echo 'a b'",
        "1 case",
    ]
    assert [path.name for path in project.folder.iterdir()] == ["spec.yaml"]
    project.run()
    assert shlex.join(project.cases()[0].passes[-1].commands[0]) == "echo 'a b'"


def test_the_schema_accepts_the_bundled_studies_and_rejects_a_typo(project):
    schema = json.loads(project.cli("schema").stdout)
    jsonschema.Draft202012Validator.check_schema(schema)
    validator = jsonschema.Draft202012Validator(schema)
    for path in studies().values():
        validator.validate(YAML(typ="safe", pure=True).load(path))
    validator.validate({"command": "a", "profilers": [{"oclgrind": {"budget": 1}}], "capture": {"x": "(.)"}})
    assert not validator.is_valid({"comand": "a"})
    assert not validator.is_valid({"command": "a", "profilers": [{"oclgrind": {"budgt": 1}}]})


@pytest.fixture
def patterns(plan):
    return lambda text, **options: [planned.recipe.patterns for planned in plan(text, **options).work]


@pytest.mark.parametrize(
    ("regex", "value", "result"),
    [
        (r"{op} (\d{1,3})", "Copy", r"Copy (\d{1,3})"),
        (r"{op}: (\d{2})", "a+b (f32)", r"a\+b\ \(f32\): (\d{2})"),
        (r"{op}? (\d)", "ab", r"(?:ab)? (\d)"),
        (r"(\d{{op}})", "3", r"(\d{3})"),
        (r"\{op} {other} {target} (\d)", "x", r"\{op} {other} spec (\d)"),
    ],
)
def test_a_parameter_is_filled_in_as_text_and_other_braces_stay(patterns, regex, value, result):
    (found,) = patterns(f"command: prog\ngrid: {{op: ['{value}']}}\ncapture: {{t: '{regex}'}}")
    assert found.captures["t"].regex.pattern == result


def test_every_search_term_takes_parameters(patterns):
    (found,) = patterns("""
        command: prog
        grid: {op: [a.b]}
        let: {n: 2 * 4}
        capture: {t: {json: "{op}.t"}}
        validate: {regex: "{op} ok"}
        unsupported: {regex: "no {n}"}
        kernels: {include: "^{op}_", exclude: ["init_{n}"], nvtx: "run {op}"}
    """)
    regexes = [found.right, found.unsupported, *found.kernels.include, *found.kernels.exclude]
    assert [regex.pattern for regex in regexes] == [r"a\.b ok", "no 8", r"^a\.b_", "init_8"]
    assert (found.captures["t"].key, found.kernels.nvtx) == ("a.b.t", "run a.b")


@pytest.mark.parametrize("key", ["capture: {t: '{n} (.)'}", "kernels: 'k{n}'", "unsupported: {regex: '{n}'}"])
def test_cases_that_differ_in_a_pattern_share_no_measurement(plan, key):
    spec = "command: prog {size}\ngrid: {n: [1, 2]}\nlet: {size: 'min(n, 1)'}\n"
    assert (len(plan(spec).work), len(plan(spec + key).work)) == (1, 2)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("kernels: {exclude: '{widht}'}", "unknown placeholder {widht}; did you mean 'width'?"),
        ("kernels: 'a{{width},1}'", "becomes 'a{2,1}', which is no regex"),
        ("capture: {t: '{n} (.)', rows: {params: {n: n}, metrics: {v: v}}}", "{n} is read from the rows"),
    ],
)
def test_a_mistake_in_a_pattern_is_reported_with_its_line(errors, keys, message):
    (error,) = errors(f"command: prog\ngrid: {{width: [2]}}\n{keys}")
    assert error.startswith("spec.yaml:3: ")
    assert message in error
