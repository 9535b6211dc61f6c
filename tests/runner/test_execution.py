import os
import re
from contextlib import closing

import pytest

from profcollect.model import Pass
from profcollect.runner import execution as module
from profcollect.runner import process
from profcollect.runner.capture import Watch
from profcollect.runner.execution import Execution, Folders, PassError

FATAL = re.compile(r"error code \d+")


@pytest.fixture
def execution(tmp_path, monkeypatch):
    monkeypatch.setattr(process, "FATAL_SECONDS", 0.2)
    stop, places = process.Stop(), Folders(str(tmp_path), str(tmp_path), out=str(tmp_path / "out"))
    launcher = process.Launcher(os.urandom(8).hex(), stop)
    yield Execution(launcher, Pass("pass", "case", "time", "time", 0), places, {}, "")
    stop.close()


def test_a_process_that_hangs_after_a_fatal_error_is_ended_with_its_children(execution, project, alive):
    script = "sleep 600 & echo $! > pids; printf 'error co' >&2; sleep 0.1; echo de 38 >&2; wait"
    ended = execution.run(["sh", "-c", script], 300, fatal=FATAL)
    assert (ended.ok, ended.hung, ended.timed_out) == (False, True, False)
    assert not alive(project.lines("pids")[0])
    assert "error code 38" in execution.output.text()


def test_a_process_that_exits_after_a_fatal_error_keeps_its_own_status(execution, monkeypatch):
    monkeypatch.setattr(process, "FATAL_SECONDS", 60)
    ended = execution.run(["sh", "-c", "echo error code 38; sleep 0.1; exit 5"], 300, fatal=FATAL)
    assert (ended.code, ended.hung) == (5, False)


def test_a_fatal_error_that_the_timeout_itself_causes_leaves_it_a_timeout(execution):
    script = "trap 'echo error code 15; exit' TERM; sleep 600 & wait"
    with pytest.raises(PassError, match="still running"):
        execution.run(["sh", "-c", script], 0.3, fatal=FATAL)


def test_output_is_searched_only_once_the_process_has_ended(execution, project):
    seen = []
    watch = Watch(re.compile("mark"), lambda match: seen.append((project.folder / "ended").exists()))
    execution.run(["sh", "-c", "echo mark; head -c 20000000 /dev/zero; touch ended"], 300, [watch])
    assert (seen, execution.output.held_up) == ([True], False)


@pytest.mark.parametrize(("room", "overflows"), [(10_000, False), (35, True), (0, True)])
def test_a_backlog_keeps_the_order_of_what_it_has_no_room_for(monkeypatch, room, overflows):
    for name, value in {"BLOCK": 10, "BLOCKS_IN_MEMORY": 2, "MOST_ON_DISK": room}.items():
        monkeypatch.setattr(module, name, value)
    data, passed = bytes(range(256)), bytearray()
    with closing(module.Backlog(passed.extend)) as waiting:
        for start in range(0, len(data), 7):
            waiting.add(data[start : start + 7])
        assert bool(passed) == waiting.overflowed == overflows
        waiting.flush()
    assert passed == data


def test_a_wall_time_that_our_reading_lengthened_is_an_estimate(measure, monkeypatch):
    monkeypatch.setattr(module, "MOST_ON_DISK", 0)
    (case,) = measure(
        "command: sh -c 'head -c 10000000 /dev/zero; echo T 1'\ncapture: {t: 'T (.)'}\nrepeats: 1"
    )
    assert (case.metrics["t"], case.estimates) == (1, ["wall_ns"])
