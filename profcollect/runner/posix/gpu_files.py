"""Whether a program uses a GPU, as shown by the device files that its processes hold open.

Every GPU runtime holds its driver's files from its start until the process ends, and Linux lists them.
"""

import os
import re
import threading
import time
from pathlib import Path

from profcollect.runner.posix.tree import last_pid

# NVIDIA's, ROCm's, those of Vulkan and OpenCL on any other GPU, and that of WSL.
DEVICE_FILE = re.compile(r"/dev/(nvidia\d+|nvidia-uvm|kfd|dri/renderD\d+|dxg)")
# These have their work done by processes that are not their children.
_CLIENTS = {b"docker", b"podman", b"nerdctl", b"kubectl", b"ssh", b"srun", b"sbatch", b"sudo", b"doas"}
# The longer pause is meant to be shorter than a runtime's start, so that a late, harness_input use is seen.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.01, 0.04


class GpuFileWatcher:
    """Looks at one pass's processes from a thread, until it has seen a device file."""

    def __init__(self) -> None:
        self._used: bool | None = False
        self._ours: set[int] = set()
        self._others: dict[int, set[int]] = {}
        """By leader, the processes found not to be its own."""
        self._leader = 0
        self._ended = threading.Event()
        self._thread: threading.Thread | None = None

    def watch(self, leader: int) -> None:
        """Take up a process that leads a session."""
        self._leader = leader
        if self._thread is None:
            self._thread = threading.Thread(target=self._poll, daemon=True)
            self._thread.start()

    def finish(self) -> bool | None:
        """None if no file was seen, and some of the work was out of sight."""
        if self._thread:
            self._ended.set()
            self._thread.join()
        return self._used

    def _poll(self) -> None:
        if not Path("/proc/self/fd").is_dir():
            self._used = None
            return
        start = time.monotonic()
        while not any(map(self._holds_a_device, self._processes())):
            if self._ended.wait(min(_SHORTEST_PAUSE + (time.monotonic() - start) / 4, _LONGEST_PAUSE)):
                return
        self._used = True

    def _processes(self) -> set[int]:
        leader = self._leader
        others = self._others.setdefault(leader, set())
        pids = {int(name) for name in os.listdir("/proc") if name.isdecimal()}  # noqa: PTH208
        if leader <= (last := last_pid()):  # else the ids have wrapped round, or the system does not tell
            pids = {pid for pid in pids if leader <= pid <= last}
        self._ours &= pids
        for pid in sorted(pids - others, key=lambda pid: (pid < leader, pid)):  # parents first
            try:
                head, _, rest = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")
                _, parent, _, session, *_ = rest.split()
            except (OSError, ValueError):  # it has just ended
                continue
            if pid in self._ours or int(session) == leader or int(parent) in self._ours:
                self._ours.add(pid)
                if head.partition(b"(")[2] in _CLIENTS:
                    self._used = None
            else:
                others.add(pid)
        return self._ours

    def _holds_a_device(self, pid: int) -> bool:
        try:
            descriptors = list(Path(f"/proc/{pid}/fd").iterdir())
        except PermissionError:
            # Linux also refuses this for a process that is ending, which has no program any more.
            if _has_a_program(pid):
                self._used = None
            return False
        except OSError:
            return False
        return any(DEVICE_FILE.fullmatch(_target(link)) for link in descriptors)


def _has_a_program(pid: int) -> bool:
    try:
        return bool(Path(f"/proc/{pid}/cmdline").read_bytes())
    except OSError:
        return False


def _target(link: Path) -> str:
    try:
        return str(link.readlink())
    except OSError:  # closed since the listing
        return ""
