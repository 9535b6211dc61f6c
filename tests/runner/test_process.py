import os
import pty
import re
import resource
import signal
import subprocess
import sys

import pytest

# A child that ignores SIGTERM, one in a session of its own, an orphan, and one with no environment.
FAMILY = """#!/bin/sh
    sh -c 'trap "" TERM; echo $$ >> pids; while :; do sleep 1; done' &
    setsid sh -c 'echo $$ >> pids; exec sleep 600' &
    (setsid sh -c 'echo $$ >> pids; exec sleep 600' &)
    env -i setsid /bin/sh -c 'echo $$ >> pids; exec /bin/sleep 600' &
    echo $$ >> pids
    echo started
    wait
"""
needs_setsid = pytest.mark.skipif(sys.platform != "linux", reason="needs the setsid program")


def test_each_kind_of_failure_is_recorded_and_the_sweep_goes_on(project):
    project.write("no-shebang", "echo").chmod(0o755)
    project.run(
        """
        repeats: 2
        targets:
          exits: {command: "sh -c 'echo bad >&2; exit 7'"}
          crashes: {command: "sh -c 'kill -SEGV $$'"}
          missing: {command: ./missing}
          script: {command: ./no-shebang}
          reads: {command: cat}
        """,
        status=1,
    )
    assert [(case.status, case.cause, case.output) for case in project.cases()] == [
        ("failed", "exit status 7", "bad"),
        ("failed", f"killed by SIGSEGV ({signal.strsignal(signal.SIGSEGV)})", ""),
        ("failed", "cannot start ./missing: No such file or directory", ""),
        ("failed", "cannot start ./no-shebang: Exec format error; a script needs a #! line", ""),
        ("ok", "", ""),
    ]


@needs_setsid
def test_a_timeout_ends_the_whole_tree(project, alive):
    project.write("family", FAMILY)
    project.run("targets:\n  hangs: {command: ./family, timeout: 3}\n  next: {command: 'true'}", status=1)
    assert [(case.status, case.output[:7]) for case in project.cases()] == [
        ("timeout", "started"),
        ("ok", ""),
    ]
    assert [alive(pid) for pid in project.lines("pids")] == [False] * 5


@needs_setsid
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_ends_the_whole_tree_and_keeps_what_finished(project, alive, wait_until, number):
    project.write("family", FAMILY)
    project.write("spec.yaml", "repeats: 1\ntargets: {first: {command: 'true'}, hangs: {command: ./family}}")
    process = project.start(
        "run", "spec.yaml", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    wait_until(lambda: len(project.lines("pids")) == 5)
    process.send_signal(number)
    _, errors = process.communicate()
    if number == signal.SIGKILL:
        wait_until(lambda: not any(map(alive, project.lines("pids"))))
    else:
        assert (process.returncode, "--resume" in errors, "Traceback" in errors) == (130, True, False)
        assert not any(map(alive, project.lines("pids")))
    data = project.load()
    assert ([case.status for case in data.cases], data.pending) == (["ok"], 1)


@needs_setsid
def test_a_daemon_that_holds_the_pipes_is_ended_with_its_case(measure, project, alive):
    project.write("forks", "#!/bin/sh\nsetsid sleep 600 &\necho $! >> pids\n")
    (case,) = measure("command: ./forks\nrepeats: 2")
    assert (case.status, case.warnings) == ("ok", ["the program left processes running, which were ended"])
    assert [alive(pid) for pid in project.lines("pids")] == [False, False]


def test_a_server_started_by_setup_lives_until_the_run_ends(measure, project, alive):
    project.write("serve", "#!/bin/sh\nsleep 600 >/dev/null 2>&1 &\necho $! > pids\n")
    (case,) = measure("setup: ./serve\ncommand: sh -c 'kill -0 $(cat pids)'")
    assert (case.status, alive(project.lines("pids")[0])) == ("ok", False)


def test_a_gigabyte_of_binary_output_fills_neither_memory_nor_disk(project):
    project.write(
        "flood", "#!/bin/sh\nhead -c 1000000 /dev/urandom >&2\nhead -c 1000000000 /dev/zero\necho TIME: 5\n"
    )
    project.write(
        "spec.yaml", "command: ./flood\nrepeats: 1\ncapture: {duration: {regex: 'TIME: (\\S+)', unit: ns}}"
    )
    process = project.start("run", "spec.yaml", stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = status
    # A child starts out charged with the memory of the process that forked it.
    allowed = max(200_000, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    assert (status, usage.ru_maxrss <= allowed or sys.platform != "linux") == (0, True)
    assert project.cases()[0].metrics["duration_ns"] == 5
    assert sum(path.stat().st_size for path in project.folder.rglob("*")) < 2_000_000


def test_a_flood_where_rows_are_expected_fails_the_case_without_filling_the_disk(project, measure):
    (case,) = measure(
        "command: head -c 300000000 /dev/zero\ncapture: {rows: {params: {n: n}, metrics: {v: v}}}"
    )
    assert (case.status, "has more than 67,108,864 bytes" in case.cause) == ("failed", True)
    assert sum(path.stat().st_size for path in project.folder.rglob("*")) < 70_000_000


def screen_of(project, *arguments):
    """What a terminal gets."""
    ours, theirs = pty.openpty()
    project.env |= {"TERM": "xterm-256color", "COLUMNS": "80"}
    process = project.start(*arguments, stdout=theirs, stderr=theirs)
    os.close(theirs)
    screen = b""
    with pytest.raises(OSError, match="Input/output"):
        while chunk := os.read(ours, 4096):
            screen += chunk
    process.communicate()
    return screen.decode()


def test_no_color_takes_the_colours_out(project, monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)
    project.write("spec.yaml", "command: sleep 0.{n}\ngrid: {n: [1, 2]}\ntiming: wall\nrepeats: 3")
    colour = re.compile(r"\x1b\[([0-9]+;)*[349][0-8](;[0-9]+)*m")
    assert colour.search(screen_of(project, "run", "spec.yaml"))
    project.env["NO_COLOR"] = "1"
    for command in (["run", "spec.yaml"], ["report", "--summary"], ["compare", "spec", "spec"], ["--help"]):
        assert not colour.search(screen_of(project, *command))


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("#!/bin/sh\r\ntrue\r\n", "save it with Unix line endings"),
        ("#!/no/sh -e\n", "its #! line names /no/sh"),
    ],
)
def test_a_script_whose_interpreter_is_missing_is_explained(project, measure, text, hint):
    project.write("script", "#!").write_bytes(text.encode())
    assert measure("command: ./script")[0].cause.endswith(hint)


def test_a_terminal_gets_a_bar_with_the_time_left_and_a_pipe_plain_lines(project):
    plain = project.run("command: sleep 0.4\ngrid: {n: ['[red]']}\nrepeats: 4")
    assert (plain.stdout, "\x1b" in plain.stderr, "[1/4] time: spec n=[red]" in plain.stderr) == (
        "",
        False,
        True,
    )
    screen = screen_of(project, "run", "spec.yaml")
    assert all(part in screen for part in ("━", "left", "n=[red]"))


def test_a_closed_stderr_does_not_end_a_sweep(project):
    project.write("spec.yaml", "command: 'true'")
    process = project.start("run", "spec.yaml")
    process.stderr.close()
    process.stdout.close()
    assert process.wait() == 0
    assert [case.status for case in project.cases()] == ["ok"]
