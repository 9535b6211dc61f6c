"""Running a program with a deadline, and ending every process that it started. This needs POSIX.

Each child leads its own session and carries a token in its environment. Its descendants are therefore found
by ancestry, by session or by token, even after they have left the process group and lost their parent.
"""

import errno
import fcntl
import os
import select
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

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
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if os.getsid(pid) == leader or process.environ().get(TOKEN_VARIABLE, "").startswith(token):
                found |= {process, *process.children(recursive=True)}
    return _alive(found)


def _alive(processes: "set[psutil.Process]") -> "set[psutil.Process]":
    import psutil

    living = set()
    for process in processes:
        with suppress(psutil.Error):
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
        with suppress(psutil.Error):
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


def _interpreter(program: str, cwd: str) -> str:
    """What a script's #! line names. The system blames the script when that is what is missing."""
    path = program if os.sep in program else shutil.which(program) or program
    try:
        with Path(cwd, path).open("rb") as file:
            line = file.readline(200).decode(errors="replace")
    except OSError:
        return ""
    return line[2:].strip(" \n").partition(" ")[0] if line.startswith("#!") else ""


def explain_start(error: OSError, program: str, cwd: str) -> str:
    if error.filename == cwd:
        return f"cannot enter the working folder {cwd}: {error.strerror}"
    hint = ""
    if error.errno == errno.ENOENT and os.sep not in program and shutil.which(program, path=cwd):
        hint = f"; write ./{program} for the one in {cwd}"
    elif error.errno == errno.ENOENT and (interpreter := _interpreter(program, cwd)):
        is_windows = interpreter.endswith("\r")
        hint = "; save it with Unix line endings" if is_windows else f"; its #! line names {interpreter}"
    elif error.errno == errno.ENOENT and " " in program.rpartition(os.sep)[2]:
        hint = "; a list is one command's arguments, and several commands are {steps: [...]}"
    elif error.errno == errno.ENOEXEC:
        hint = "; a script needs a #! line"
    elif error.errno == errno.EACCES:
        hint = "; is it executable?"
    return f"cannot start {program}: {error.strerror}{hint}"


STDOUT, STDERR = 0, 1
Sink = Callable[[int, bytes], bool | None]
"""Takes a stream's number and its next bytes. True says that the program has printed a fatal error."""

# Time for a program to finish its report of a fatal error, and to exit by itself.
FATAL_SECONDS = 3.0

_SIGNAL_LAG_SECONDS = 0.5
_NO_INPUT = os.open(os.devnull, os.O_RDONLY)
_CHUNK = 2**16
_WIDE_PIPE = 2**20  # the most that Linux gives a user by default
_MOST_BUFFERED = 2 * _WIDE_PIPE // _CHUNK
_READS_BEFORE_WIDENING = 4
# No GPU runtime starts this quickly, so a process that has ended by now is not worth watching.
_LASTING_NS = 20_000_000


class Exit(NamedTuple):
    code: int = 0
    """Negative for a signal."""
    wall_ns: int = 0
    timed_out: bool = False
    start_error: str = ""
    left_processes: bool = False
    hung: bool = False
    """It printed a fatal error and did not exit, so it was ended."""

    @property
    def ok(self) -> bool:
        return not (self.code or self.timed_out or self.start_error or self.hung)

    def describe(self) -> str:
        if self.start_error:
            return self.start_error
        if self.hung:
            return "a fatal error, after which it hung"
        if self.code >= 0:
            return f"exit status {self.code}"
        name = (
            signal.Signals(-self.code).name if -self.code in list(signal.Signals) else f"signal {-self.code}"
        )
        return f"killed by {name} ({signal.strsignal(-self.code)})"


def _poller(*descriptors: int) -> "select.poll":
    poller = select.poll()
    for descriptor in descriptors:
        poller.register(descriptor, select.POLLIN)
    return poller


class Stop:
    """Interrupts the launchers of other threads, which get no KeyboardInterrupt of their own."""

    def __init__(self) -> None:
        self.readable, self._writable = os.pipe()

    def set(self) -> None:
        os.write(self._writable, b"x")

    def wait(self, seconds: float) -> None:
        """Sleep, or raise KeyboardInterrupt as soon as it is set."""
        if _poller(self.readable).poll(seconds * 1e3):
            raise KeyboardInterrupt

    def close(self) -> None:
        os.close(self.readable)
        os.close(self._writable)


@contextmanager
def interrupt_on_termination(*, hangup: bool = True) -> Iterator[None]:
    """Make SIGTERM and SIGHUP end a run as cleanly as Ctrl-C does."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    wanted = (signal.SIGTERM, signal.SIGHUP) if hangup else (signal.SIGTERM,)
    # A signal that is ignored, as under nohup, stays so.
    numbers = [number for number in wanted if signal.getsignal(number) == signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


class Launcher:
    """Runs one program at a time. With `keeps_daemons`, what a program leaves lives until the run ends."""

    def __init__(self, token: str, stop: Stop, *, keeps_daemons: bool = False) -> None:
        self._token, self._stop, self._keeps_daemons = f"{token}.", stop, keeps_daemons
        self._env = {**os.environb, os.fsencode(TOKEN_VARIABLE): os.fsencode(self._token)}

    def run(
        self,
        argv: list[str],
        env: Mapping[str, str],
        cwd: str,
        timeout: float,
        sink: Sink,
        grace: float = GRACE_SECONDS,
        on_lasting: Callable[[int], None] | None = None,
    ) -> Exit:
        """Raises KeyboardInterrupt, once the program's whole tree is gone, if the run is stopped.

        `on_lasting` is given the id of a process that lasts for more than a moment.
        """
        whole = self._env | {os.fsencode(name): os.fsencode(env[name]) for name in env} if env else self._env
        (out, out_end), (err, err_end) = os.pipe(), os.pipe()
        try:
            start = time.perf_counter_ns()
            try:
                child = subprocess.Popen(
                    argv,
                    stdin=_NO_INPUT,
                    stdout=out_end,
                    stderr=err_end,
                    cwd=cwd,
                    env=whole,
                    start_new_session=True,
                )
            except OSError as error:
                return Exit(start_error=explain_start(error, argv[0], cwd))
            finally:
                os.close(out_end)
                os.close(err_end)
            pipes = _Pipes({out: STDOUT, err: STDERR}, sink)
            return self._supervise(child, pipes, start, timeout, grace, on_lasting)
        finally:
            os.close(out)
            os.close(err)

    def _supervise(
        self,
        child: "subprocess.Popen[bytes]",
        pipes: "_Pipes",
        start: int,
        timeout: float,
        grace: float,
        on_lasting: Callable[[int], None] | None,
    ) -> Exit:
        try:
            end = self._wait(child, pipes, start + int(timeout * 1e9), on_lasting)
        except BaseException:
            end_tree(self._token, child.pid, grace, pipes.discard_for)
            child.poll()
            raise
        if end is None:
            fatal_at = pipes.fatal_at  # not one that our own signal brings about
            end_tree(self._token, child.pid, grace, pipes.pump_for)
            child.poll()
            pipes.drain()
            if fatal_at is not None:
                return Exit(-signal.SIGTERM, fatal_at - start, hung=True)
            return Exit(timed_out=True, wall_ns=int(timeout * 1e9))
        code = child.wait()
        # A scheduler signals a job's processes one by one: if ours is coming, the case has not failed.
        if code in (-signal.SIGTERM, 128 + signal.SIGTERM):
            self._stop.wait(_SIGNAL_LAG_SECONDS)
        left = left_behind(self._token, child.pid)
        if left and not self._keeps_daemons:
            end_tree(self._token, child.pid, grace, pipes.pump_for)
        pipes.drain()
        return Exit(code, end - start, left_processes=left)

    def _wait(
        self,
        child: "subprocess.Popen[bytes]",
        pipes: "_Pipes",
        deadline: int,
        on_lasting: Callable[[int], None] | None,
    ) -> int | None:
        """When the child ended, or None at the deadline. A daemon may hold the pipes open for ever."""
        ended = _readable_at_exit(child)
        try:
            poller = _poller(*pipes.streams, ended, self._stop.readable)
            lasting = time.perf_counter_ns() + _LASTING_NS
            while (now := time.perf_counter_ns()) < deadline:
                if on_lasting and now >= lasting:
                    on_lasting(child.pid)
                    on_lasting = None
                if pipes.should_pause():
                    _poller(ended).poll(1)
                ready = dict(poller.poll(((min(lasting, deadline) if on_lasting else deadline) - now) / 1e6))
                if ended in ready:
                    return time.perf_counter_ns()
                if self._stop.readable in ready:
                    raise KeyboardInterrupt
                for descriptor in ready:
                    if not pipes.read(descriptor):
                        poller.unregister(descriptor)
                if pipes.fatal_at is not None:
                    deadline = min(deadline, pipes.fatal_at + int(FATAL_SECONDS * 1e9))
            return None
        finally:
            os.close(ended)


class _Pipes:
    def __init__(self, streams: dict[int, int], sink: Sink) -> None:
        self.streams, self._sink = streams, sink
        self.fatal_at: int | None = None
        self._reads = self._gathered = 0
        self._are_wide = self._are_empty = False

    def _widen(self) -> None:
        with suppress(AttributeError, OSError):  # not Linux, or past the user's allowance
            for descriptor in self.streams:
                fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, _WIDE_PIPE)
            self._are_wide = True

    def should_pause(self) -> bool:
        """Whether to let output gather for a millisecond, so that each line need not wake us.

        Waking a reader is most of what a small write costs the program.
        """
        if not (self._are_wide and self._are_empty):
            return False
        gathered, self._gathered, self._are_empty = self._gathered, 0, False
        return gathered < _WIDE_PIPE // 2

    def read(self, descriptor: int) -> bool:
        if data := os.read(descriptor, _CHUNK):
            if self._sink(self.streams[descriptor], data) and self.fatal_at is None:
                self.fatal_at = time.perf_counter_ns()
            self._reads, self._gathered = self._reads + 1, self._gathered + len(data)
            self._are_empty = len(data) < _CHUNK
            if self._reads == _READS_BEFORE_WIDENING:
                self._widen()
        else:
            del self.streams[descriptor]
        return bool(data)

    def pump_for(self, seconds: float) -> bool:
        ready = _poller(*self.streams).poll(seconds * 1e3)
        for descriptor, _ in ready:
            self.read(descriptor)
        return bool(ready)

    def discard_for(self, seconds: float) -> None:
        self._sink = lambda stream, data: None  # the sink itself may be what failed
        self.pump_for(seconds)

    def drain(self) -> None:
        for _ in range(_MOST_BUFFERED):
            if not (self.streams and self.pump_for(0)):
                return


def _readable_at_exit(child: "subprocess.Popen[bytes]") -> int:
    try:
        return os.pidfd_open(child.pid)
    except (AttributeError, OSError):  # macOS, and Linux before 5.3
        readable, writable = os.pipe()

    def wait() -> None:
        child.wait()
        os.close(writable)

    threading.Thread(target=wait, daemon=True).start()
    return readable


if __name__ == "__main__":  # what the guardian runs
    end_tree(sys.argv[1])
    os.utime(sys.argv[2])


def in_threads(tasks: Sequence[Callable[[], object]], stop: Stop, width: int) -> None:
    from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait

    with ThreadPoolExecutor(width) as pool:
        try:
            futures = [pool.submit(task) for task in tasks]
            for future in wait(futures, return_when=FIRST_EXCEPTION).done:
                future.result()
        except BaseException:
            stop.set()
            raise
