"""What the commands around a run print."""

import pytest

SPEC = """
    command: echo T {t} copied 4
    grid: {alg: [slow, fast], n: [1000, 2000]}
    let: {t: "n / (100 if alg == 'slow' else 400)"}
    capture:
      duration: {regex: 'T (\\S+)', unit: us}
      copy: {regex: 'copied (\\S+)', unit: ms}
    repeats: 1
    work: {flops: 20 * n}
"""


def test_a_run_ends_with_why_cases_were_not_ok(project):
    spec = "command: sh -c 'exit {n}'\ngrid: {n: [0, 1, 77]}\nunsupported: {exit_code: 77}\nrepeats: 1"
    assert project.run(spec, status=1).stderr.splitlines()[-6:-1] == [
        "Unsupported:",
        "  n=77: declined by the program: exit status 77",
        "Failed:",
        "  n=1: exit status 1",
        "3 cases: 1 ok, 1 failed, 1 unsupported",
    ]
    assert "no case of" in project.cli("show", "status=timeout").stderr
    assert "1 ok, 1 failed, 1 unsupported" in project.cli("purge", "--keep", "0").stdout


def test_a_runs_text_cannot_steer_the_terminal(project):
    project.run('command: echo {n}\ngrid: {n: ["a\\e[2J", "b\\e]0;c"]}\nrepeats: 1')
    printed = [project.cli("show").stdout, project.cli("show", project.cases()[1].id).stdout]
    printed.append(project.cli("show", "n=d", status=2).stderr)
    assert [("\x1b" in text, "n=" in text) for text in printed] == [(False, True)] * 3


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("pa", ["parse"]),
        ("run --res", ["--results", "--resume"]),
        ("run m", ["matmul-native.yaml", "matmul.yaml", "mine.yaml"]),
        ("run mine.yaml --profiler ro", ["rocprof"]),
        ("init f", ["fft"]),
    ],
)
def test_the_shell_is_offered_commands_flags_and_names(project, line, offered):
    project.write("mine.yaml", "")
    project.env |= {
        "_PROFCOLLECT_COMPLETE": "complete_bash",
        "COMP_WORDS": f"profcollect {line}",
        "COMP_CWORD": str(len(line.split())),
    }
    assert project.cli().stdout.split() == offered


def test_a_tie_in_rate_is_not_called_a_tie_in_time(project):
    project.run("""
        command: echo T {n}
        grid: {n: [10, 20]}
        capture: {duration: {regex: 'T (\\S+)', unit: ms}}
        work: {flops: 1e6 * n}
    """)
    assert "cannot be told apart in rate from n=20" in project.cli("report", "--summary").stdout


def test_list_and_show_find_runs_and_cases(project):
    project.run(SPEC, "--label", "first")
    project.run("command: sh -c 'seq 5000; exit 1'", status=1)
    assert [line.split()[1:] for line in project.cli("list").stdout.splitlines()[1:]] == [
        ["first", "4", "ok"],
        ["1", "failed"],
    ]
    assert len(project.cli("show", "first", "alg=fast").stdout.splitlines()) == 2
    shown = project.cli("show", "first", "alg=fast", "n=1000").stdout
    assert all(
        part in shown
        for part in ("$ echo T 2.5 copied 4", "| T 2.5 copied 4", "work.flops / duration_ns", "Samples")
    )
    log = project.cli("show").stdout.split("log: ")[1].strip()
    assert project.lines(log) == [str(n) for n in range(1, 5001)]
    assert "did you mean 'first'" in project.cli("show", "frist", status=2).stderr


def test_parse_writes_utf8_whatever_the_locale(project):
    project.write("t.csv", "Kernel_Name,Dispatch_Id,Start_Timestamp,End_Timestamp\ngröße,1,1000,2000\n")
    project.env |= {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    for kind in ("json", "csv"):
        assert "größe" in project.start("parse", "t.csv", "--format", kind, encoding="utf-8").communicate()[0]
