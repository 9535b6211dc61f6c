"""One harness process that validates, times or simulates many `kernel` cases, to save starting one for each.

No process does the same for a case twice, so a case's samples still come from different processes.
"""

import json
import os
import select
import subprocess
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from profcollect.kernels.protocol import HARNESS, MUST_END, SERVE
from profcollect.runner.process import (
    GRACE_SECONDS,
    STDERR,
    STDOUT,
    TOKEN_VARIABLE,
    Exit,
    Launcher,
    Sink,
    Stop,
    end_tree,
    explain_start,
)

# Drivers keep a little of every kernel that was loaded.
_MOST_REQUESTS = 500


class HarnessServer(Launcher):
    """Runs a harness command in the shared process, and any other command as a `Launcher` does."""

    def __init__(self, token: str, stop: Stop) -> None:
        super().__init__(f"{token}.command", stop)
        self._own_token = f"{token}.harness."
        self._child: subprocess.Popen[bytes] | None = None
        self._answers = -1
        self._settings: object = None
        self._served: set[tuple[Path, str]] = set()

    @property
    def pid(self) -> int | None:
        return self._child.pid if self._child else None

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
        if argv[-3:-2] != [HARNESS]:
            self.close()
            return super().run(argv, env, cwd, timeout, sink, grace, on_lasting)
        task = (Path(argv[-2]).parents[1], argv[-1])  # the case's folder, and what to do
        if (
            (argv[:-2], env, cwd) != self._settings
            or task in self._served
            or len(self._served) >= _MOST_REQUESTS
        ):
            self.close()
        start, is_shared = time.perf_counter_ns(), self._child is not None
        try:
            if not is_shared:
                self._start([*argv[:-2], SERVE], env, cwd)
        except OSError as error:
            return Exit(start_error=explain_start(error, argv[0], cwd))
        self._served.add(task)
        try:
            answer = self._ask(argv[-2:], start + int(timeout * 1e9), sink)
        except BaseException:
            self.close()
            raise
        wall_ns = time.perf_counter_ns() - start
        code = int(answer[:1]) if answer else 0
        if not answer or MUST_END in answer:
            status = self.close(wait=answer is not None)
            code = code if answer else status
        # An earlier case may have damaged the process. A simulator's counts must not be printed twice.
        if answer == b"" and is_shared and argv[-1] != "simulation":
            return self.run(argv, env, cwd, timeout, sink, grace, on_lasting)
        return Exit(code, wall_ns, timed_out=answer is None)

    def _start(self, argv: list[str], env: Mapping[str, str], cwd: str) -> None:
        answers, their_end = os.pipe()
        try:
            self._child = subprocess.Popen(
                [*argv, str(their_end)],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd=cwd,
                env={**os.environ, **env, TOKEN_VARIABLE: self._own_token},
                pass_fds=[their_end],
                start_new_session=True,
            )
        except OSError:
            os.close(answers)
            raise
        finally:
            os.close(their_end)
        self._answers, self._settings = answers, (argv[:-1], dict(env), cwd)

    def _ask(self, request: list[str], deadline: int, sink: Sink) -> bytes | None:
        """The answer: empty if the process has ended, and None at the deadline."""
        child = self._child
        assert child and child.stdin and child.stdout and child.stderr
        with suppress(BrokenPipeError):
            child.stdin.write(json.dumps(request).encode() + b"\n")
        streams, poller = {child.stdout.fileno(): STDOUT, child.stderr.fileno(): STDERR}, select.poll()
        for descriptor in (*streams, self._answers, self._stop.readable):
            poller.register(descriptor, select.POLLIN)
        while (left := deadline - time.perf_counter_ns()) > 0:
            ready = dict(poller.poll(left / 1e6))
            if self._stop.readable in ready:
                raise KeyboardInterrupt
            if ready.keys() == {self._answers}:  # all that it printed before has been read
                return os.read(self._answers, 16)
            for descriptor in streams.keys() & ready.keys():
                if data := os.read(descriptor, 2**16):
                    sink(streams[descriptor], data)
                else:
                    poller.unregister(descriptor)
        return None

    def close(self, *, wait: bool = False) -> int:
        """End the process, so that it holds no GPU while other programs run. Returns its exit status."""
        child, self._child, self._served = self._child, None, set()
        if child is None:
            return 0
        with child:
            if wait:
                with suppress(subprocess.TimeoutExpired):
                    child.wait(GRACE_SECONDS)
            if child.returncode is None:
                end_tree(self._own_token, child.pid)
        os.close(self._answers)
        return child.returncode
