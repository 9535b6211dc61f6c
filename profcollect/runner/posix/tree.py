"""Finding and ending everything that a program started.

Each child leads its own session and carries a token in its environment, so a process is known for ours
by ancestry, by session or by token, even after it has left its process group and lost its parent.
"""

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from profcollect.kernels.protocol import python_command

if TYPE_CHECKING:
    import psutil

TOKEN_VARIABLE = "PROFCOLLECT_OWNER"
GRACE_SECONDS = 2.0
_FEW_PIDS = 300


def _open_last_pid() -> int | None:
    try:
        return os.open("/proc/sys/kernel/ns_last_pid", os.O_RDONLY)
    except OSError:
        return None


_LAST_PID = _open_last_pid()


def last_pid() -> int:
    """The id handed out last, or 0 where the system does not tell."""
    return int(os.pread(_LAST_PID, 16, 0)) if _LAST_PID is not None else 0


def _started_after(leader: int) -> Iterable[int] | None:
    """The ids handed out since the leader's, where the system tells. Mostly there are none."""
    last = last_pid()
    if not leader <= last <= leader + _FEW_PIDS:
        return None
    return [pid for pid in range(leader + 1, last + 1) if os.access(f"/proc/{pid}", os.F_OK)]


def _find(token: str, leader: int | None, pids: Iterable[int] | None = None) -> "set[psutil.Process]":
    import psutil

    found = set()
    for pid in psutil.pids() if pids is None else pids:
        with contextlib.suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if os.getsid(pid) == leader or process.environ().get(TOKEN_VARIABLE, "").startswith(token):
                found |= {process, *process.children(recursive=True)}
    return _alive(found)


def _alive(processes: "set[psutil.Process]") -> "set[psutil.Process]":
    import psutil

    living = set()
    for process in processes:
        with contextlib.suppress(psutil.Error):
            if (
                process.pid != os.getpid()
                and process.is_running()
                and process.status() != psutil.STATUS_ZOMBIE
            ):
                living.add(process)
    return living


def _signal(processes: "set[psutil.Process]", number: int) -> None:
    import psutil

    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.send_signal(number)


def left_behind(token: str, leader: int) -> bool:
    """Whether a process that has ended left others running. Cheap enough to ask after each one."""
    pids = _started_after(leader)
    return pids != [] and bool(_find(token, leader, pids))


def end_tree(
    token: str,
    leader: int | None = None,
    grace: float = GRACE_SECONDS,
    pause: Callable[[float], object] = time.sleep,
) -> None:
    """SIGTERM, time to finish, then SIGKILL. A second Ctrl-C cuts the wait short."""
    victims = _find(token, leader)
    if not victims:
        return
    try:
        _signal(victims, signal.SIGTERM)
        _signal(victims, signal.SIGCONT)
        deadline = time.monotonic() + grace
        while _alive(victims) and time.monotonic() < deadline:
            pause(0.02)
    finally:
        # Bounded, since a process stuck in a driver outlives SIGKILL.
        deadline = time.monotonic() + GRACE_SECONDS
        while (victims := _alive(victims) | _find(token, leader)) and time.monotonic() < deadline:
            _signal(victims, signal.SIGKILL)
            time.sleep(0.01)


class Guardian:
    """Ends a run's processes even if profcollect is killed, when they would go on loading the GPU.

    It is a shell waiting on a pipe, which becomes this module if the pipe closes without a word.
    """

    def __init__(self, attempt: Path) -> None:
        """It then sets the time of the attempt's folder, up to which new files may be the sweep's."""
        self.token = os.urandom(8).hex()
        command = python_command(__name__, self.token, str(attempt))
        self._shell = subprocess.Popen(
            ["/bin/sh", "-c", 'read -r word || exec "$@"', "sh", *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def dismiss(self, *, search: bool) -> None:
        try:
            if search:
                end_tree(self.token)
        finally:
            self._shell.communicate(b"done\n")


if __name__ == "__main__":
    end_tree(sys.argv[1])
    os.utime(sys.argv[2])
