"""Keeping two profcollect processes on one machine from timing on the same GPU at once."""

import fcntl
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from profcollect.model import Device
from profcollect.runner.posix.process import Stop
from profcollect.runner.posix.tree import TOKEN_VARIABLE

FOLDER_VARIABLE = "PROFCOLLECT_LOCK_DIR"
_POLL_SECONDS = 0.05


class GpuLocks:
    """One worker's lock, taken for each pass. The system releases it however the process ends."""

    def __init__(
        self, gpu: str | None, stop: Stop, warn: Callable[[str], None], *, always: bool = False
    ) -> None:
        """`gpu` names the worker's GPU on this machine. With `always`, every pass is taken to use it."""
        self._gpu, self._stop, self._warn, self._always = gpu, stop, warn, always
        self._has_warned = False

    def is_needed(self, device: Device | None) -> bool:
        uses_gpu = self._always or (device is not None and device.kind == "gpu")
        # Inside another profcollect's pass, that one holds the lock for us.
        return uses_gpu and TOKEN_VARIABLE not in os.environ

    @contextmanager
    def held(self, device: Device | None) -> Iterator[None]:
        gpu = self._gpu or (device.name if device else "")
        # Not TMPDIR, which differs between users and jobs.
        path = Path(
            os.environ.get(FOLDER_VARIABLE, "/tmp"), f"profcollect-{re.sub(r'[^A-Za-z0-9-]', '_', gpu)}.lock"
        )
        file = None
        try:
            try:
                file = _open(path)
                while not _try_lock(file):
                    self._warn_once(f"waiting for GPU {gpu}, on which another profcollect is measuring")
                    self._stop.wait(_POLL_SECONDS)
            except OSError as error:
                self._warn_once(
                    f"cannot lock {path} ({error.strerror}), so another profcollect could share the GPU"
                )
            yield
        finally:
            if file is not None:
                os.close(file)

    def _warn_once(self, text: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            self._warn(text)


def _open(path: Path) -> int:
    # Another user's file in /tmp can be opened, but not with O_CREAT.
    with suppress(FileExistsError):
        file = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_EXCL)
        os.fchmod(file, 0o444)
        return file
    return os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)


def _try_lock(file: int) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
