import pytest


def test_every_mistake_is_reported_at_once_with_its_line(errors):
    assert errors("""
        build: cc -DB={block} a.c -o a
        command: ./a {widht}
        grid:
          block: [8, 16]
          width: [1, 2]
        repeat: 3
        timing: walll
        work: {flops: 2 * width^3}
        profilers: [oclgrnd]
        capture:
          duration: {regx: 'T (\\S+)', unit: ms}
        report: {x: wdth}
    """) == [
        "spec.yaml:1: build: it differs between cases but never names {build_dir}, so all of them would run "
        "the last program built; write its output into {build_dir}",
        "spec.yaml:2: command: unknown placeholder {widht}; did you mean 'width'?",
        "spec.yaml:6: unknown key 'repeat'; did you mean 'repeats'?",
        "spec.yaml:7: timing: 'walll' is not a choice; did you mean 'wall'?",
        "spec.yaml:8: work.flops: '2 * width^3': ^ is not a power; write **",
        "spec.yaml:9: unknown profiler 'oclgrnd'; did you mean 'oclgrind'?",
        "spec.yaml:11: capture.duration: unknown key 'regx'; did you mean 'regex'?",
        "spec.yaml:12: report: unknown parameter 'wdth'; did you mean 'width'?",
    ]


@pytest.mark.parametrize(
    ("spec", "line", "cause"),
    [
        ("comand: echo", 1, "did you mean 'command'"),
        ("command: echo {n}\ngird: {n: [1]}", 2, "did you mean 'grid'"),
        ("command: echo {n}\ngrid: {n: {from: 1, too: 3, to: 3}}", 2, "did you mean 'to'"),
        ("grid: {n: [1]}", 1, "needs a `command`"),
        ("- a", 1, "a spec is a mapping"),
        ("", 1, "a spec is a mapping"),
        ("grid: {n: [1]}\ncommand: [echo, {n}]", 2, "put the whole value in quotes"),
        ("grid: {n: [1]}\ncommand: {n}", 2, "put the whole value in quotes"),
        ("name: a\ncommand: {spec_dir}/a", 2, "put the whole value in quotes"),
        ("command: echo\ngrid:\n\tn: [1]", 3, "tab"),
        ("command: echo\ncommand: ls", 2, "given twice, first on line 1"),
        ("command: echo\ngrid: {n: [010]}", 2, "010 is ambiguous"),
        ("command: echo\ngrid:\n  n: 1, 2", 3, "write [1, 2]"),
        ("command: echo\ngrid:\n  n: range(3)", 3, "{expr:"),
        ("command: echo\ncapture: {duration: {regex: (.), unit: msec}}", 2, "not 'msec'"),
        ("name:\xa0a\ncommand: echo", 2, "no-break space"),
        ("command: echo\ngrid: {n: []}", 2, "empty"),
        ("command: echo\ngrid: {n: {from: 3, to: 1}}", 2, "gives no values"),
        ("command: echo\ngrid: {n: {from: 1, to: 3, step: 0}}", 2, "the step is 0"),
        ("command: echo\ngrid: {n: {expr: range(m)}, m: [1]}", 2, "must be an earlier axis"),
        ("command: echo\ngrid: {s: [{m: 1}, {n: 1}]}", 2, "the same keys"),
        ("command: echo\ngrid: {target: [a]}", 2, "built-in name"),
        ("command: echo\ngrid: {n: [1]}\nwhere: n > 1", 3, "no case is left"),
        ("command: echo\nlet: {a: a + 1}", 2, "computed from itself"),
        ("command: echo\nlet: {dtype: float32}", 2, "write text as"),
        ("command: echo\ngrid: {n: [0]}\nwork: {flops: 1 / n}", 3, "division by zero (with n=0)"),
        ("command: a | b", 1, "no shell reads a command"),
        ("command: |\n  echo one\n  echo two", 1, "these lines would be one command"),
        ("command: echo\nenv: {PATH: '/opt:$PATH'}", 2, "$PATH would stay as written"),
        ("command: echo\ninputs: nope.txt", 2, "no 'nope.txt'"),
        ("command: echo\ncwd: nowhere", 2, "no 'nowhere'"),
        ('command: "echo \\ud800"', 1, "cannot hold the character"),
        ("command: ./a\ngrid: {b: [1, 2]}\nbuild: cc -D{b} -o {build_dir}/a", 3, "nothing that runs names"),
        (
            "command: env ./a\ntargets:\n  x: {build: cc -D1 -o a}\n  y: {build: cc -D2 -o a}",
            4,
            "last program",
        ),
        ("command: A=1 b", 1, "under `env`"),
        ("command: echo 'a", 1, "no closing quotation"),
        ("command: awk '{print}'", 1, "literal braces"),
        ("command: echo {cuda_arch}", 1, "--set cuda_arch=sm_90"),
        ('command: "{build_dir}/a"', 1, "needs a `build`"),
        ("command: echo\ngrid: {n: [1]}\nsetup: echo {n}", 3, "cannot depend on n"),
        ("command: echo\ncapture: {duration: 'T (\\S+)'}", 2, "needs the `unit`"),
        ("command: echo\ncapture: {x: 'T \\S+'}", 2, "one (group)"),
        ("command: echo\ncapture: {x: '(a'}", 2, "not a regular expression"),
        ('command: echo\ncapture: {x: "(\\S+)"}', 2, "single quotes"),
        ("command: echo\ncapture: {copy_ms: {regex: (.), unit: ms}}", 2, "stored in ns"),
        ("command: echo\nvalidate: {pattern: OK}", 2, "did you mean 'regex'"),
        ("command: echo\nvalidate: {max: {error: 1}}", 2, "names no capture"),
        ("command: echo\ntiming: program", 2, "needs the program's own timer"),
        ("command: echo\nrepeats: 0", 2, "1 or more"),
        ("command: echo\ntimeout: 5s", 2, "expected a number"),
        ("command: echo\nmetrics: {x: gflop * 2}", 2, "did you mean 'gflops'"),
        ("command: echo\nname: ../up", 2, "cannot be the name of a folder"),
        ("command: echo\ngrid: {a: [naive]}\nbaseline: {a: naiv}", 3, "did you mean 'naive'"),
        ("command: echo\nprofilers:\n  - oclgrind:\n      budgt: 1", 4, "did you mean 'budget'"),
        ("targets:\n  a: {command: echo}\n  b: {command: echo, fallback_for: aa}", 3, "did you mean 'a'"),
        (
            "baseline: {target: b}\ntargets:\n  a: {command: x}\n  b: {command: y, grid: {t: [1, 2]}}",
            1,
            "add t",
        ),
        ("command: !!python/name:os.system ls", 1, "means nothing in a spec"),
        ("command: " + "[" * 5000, 1, "nested more than"),
        ("a: &a [*a]", 1, "contain themselves"),
    ],
)
def test_one_mistake_gives_one_message(errors, spec, line, cause):
    (message,) = errors(spec)
    assert message.startswith(f"spec.yaml:{line}: ")
    assert cause in message


def test_a_bad_spec_builds_and_writes_nothing(project):
    done = project.run("build: touch built\ncommand: echo\nrepeets: 1", status=2)
    assert "spec.yaml:3: unknown key 'repeets'" in done.stderr
    assert [path.name for path in project.folder.iterdir()] == ["spec.yaml"]


@pytest.mark.parametrize(
    ("axis", "cause"),
    [
        ("1..4", "{from: FIRST, to: LAST}"),
        ("[1 2 3]", "commas between the values"),
        ("[2**10]", "2**10 is one value of text"),
        ("[1,\xa02]", "no-break space"),
        ("['1..4', '2**10', a b]", None),
        ("{from: 2**3, to: 2**4}", None),
    ],
)
def test_text_that_looks_like_several_values_or_a_formula_is_refused(plan, errors, axis, cause):
    spec = f"command: echo {{n}}\ngrid:\n  n: {axis}"
    if cause:
        assert [text.startswith("spec.yaml:3: ") and cause in text for text in errors(spec)] == [True]
    else:
        assert plan(spec).warnings == []
