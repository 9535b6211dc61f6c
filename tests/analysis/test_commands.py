"""What the commands around a run print."""

import pytest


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
