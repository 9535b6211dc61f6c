"""One pass in progress: its folders, its processes and their output, and its journal entry."""

import codecs
import os
import re
import shutil
import tempfile
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, BinaryIO

from profcollect.model import Pass, Status
from profcollect.results.privacy import protect_pass
from profcollect.runner.capture import Watch
from profcollect.runner.process import GRACE_SECONDS, STDOUT, Exit, Launcher
from profcollect.spec.formulas import BUILD_DIR, OUT_DIR, SPEC_DIR
from profcollect.spec.plan import Argv, SetupOrBuild
from profcollect.text import ESCAPE_SEQUENCE

BLOCK = 2**18
BLOCKS_IN_MEMORY = 32
MOST_ON_DISK = 2**30  # and at most a tenth of the free space


class Backlog:
    """The first blocks stay in memory, and later ones go round a nameless file of bounded size.

    When that is full, the oldest are handed on at once to make room.
    """

    def __init__(self, consume: Callable[[bytes], None]) -> None:
        self.overflowed = False
        self._consume = consume
        self._first: list[bytes] = []
        self._latest = bytearray()
        self._file: IO[bytes] | None = None
        self._slots = self._written = self._read = 0

    def add(self, data: bytes) -> None:
        self._latest += data
        while len(self._latest) >= BLOCK:
            block = bytes(self._latest[:BLOCK])
            del self._latest[:BLOCK]
            if len(self._first) < BLOCKS_IN_MEMORY and not (self._file or self.overflowed):
                self._first.append(block)
            elif not self._store(block):
                self.overflowed = True
                self._hand_on(self._written)
                self._consume(block)

    def _store(self, block: bytes) -> bool:
        with suppress(OSError):  # a full disk only slows the program
            if self._file is None:
                self._slots = min(MOST_ON_DISK, shutil.disk_usage(tempfile.gettempdir()).free // 10) // BLOCK
                self._file = tempfile.TemporaryFile()  # noqa: SIM115
            if not self._slots:
                return False
            if self._written - self._read == self._slots:
                self.overflowed = True
                self._hand_on(self._read + 1)
            if os.pwrite(self._file.fileno(), block, self._written % self._slots * BLOCK) == BLOCK:
                self._written += 1
                return True
        return False

    def _hand_on(self, until: int) -> None:
        while self._first:
            self._consume(self._first.pop(0))
        while self._file and self._read < until:
            self._consume(os.pread(self._file.fileno(), BLOCK, self._read % self._slots * BLOCK))
            self._read += 1

    def flush(self) -> None:
        self._hand_on(self._written)
        self._consume(bytes(self._latest))
        self._latest.clear()

    def close(self) -> None:
        if self._file:
            self._file.close()


KEPT_BYTES = 2**19  # of the start, and again of the end
TAIL_CHARACTERS, TAIL_LINES = 2000, 30
LONGEST_MATCH = 2**18
_WINDOW = 2**22
_LONGEST_FATAL = 2**12
_CONTEXT = 100  # characters kept ahead of a match, for anchors, the rest of a number, and its label
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def _plain(text: str) -> str:
    if "\x1b" in text:
        text = ESCAPE_SEQUENCE.sub("", text)
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


class _Search:
    """Searches one stream in overlapping windows, so that a match is never cut in two or seen twice."""

    def __init__(self, watches: Sequence[Watch]) -> None:
        self._watches = watches
        self._decoder = codecs.getincrementaldecoder("utf-8-sig")("replace")
        self._fresh, self._text = bytearray(), ""
        self._positions = [0] * len(watches)

    def feed(self, data: bytes) -> None:
        self._fresh += data
        if len(self._fresh) > _WINDOW:
            self.scan(final=False)

    def scan(self, *, final: bool) -> None:
        text = self._text + _plain(self._decoder.decode(self._fresh, final))
        self._fresh.clear()
        limit = len(text) + 1 if final else max(len(text) - LONGEST_MATCH, 0)
        dropped = max(limit - _CONTEXT, 0)
        for index, watch in enumerate(self._watches):
            position = max(limit, self._positions[index])
            for match in watch.regex.finditer(text, self._positions[index]):
                if match.start() >= limit:
                    break
                watch.on_match(match)
                position = max(position, match.end())
            self._positions[index] = position - dropped
        self._text = text[dropped:]


class Output:
    """A pass's output. The streams are searched apart, since one could split a number in the other."""

    def __init__(self) -> None:
        self.held_up = False
        """A process printed too much to put by, and had to wait for our search."""
        self._head, self._size, self._end_size = bytearray(), 0, 0
        self._end: deque[bytes] = deque()
        self._searches: tuple[_Search, ...] = ()
        self._backlogs: list[Backlog] = []
        self._copy: BinaryIO | None = None
        self._most: int | None = None
        self._fatal: re.Pattern[str] | None = None
        self._recent = [b"", b""]

    def begin(
        self,
        watches: Sequence[Watch],
        copy: BinaryIO | None,
        most: int | None = None,
        fatal: re.Pattern[str] | None = None,
    ) -> None:
        """Start on a process. `copy` gets its standard output, until it holds more than `most` bytes."""
        self._searches = (_Search(watches), _Search(watches)) if watches else ()
        self._backlogs = [Backlog(search.feed) for search in self._searches]
        self._copy, self._most = copy, most
        self._fatal, self._recent = fatal, [b"", b""]

    def feed(self, stream: int, data: bytes) -> bool:
        """Returns whether the stream has just matched `fatal`."""
        self._size += len(data)
        if len(self._head) < KEPT_BYTES:
            self._head += data
        else:
            self._end.append(data)
            self._end_size += len(data)
            while self._end_size - len(self._end[0]) >= KEPT_BYTES:
                self._end_size -= len(self._end.popleft())
        if self._backlogs:
            self._backlogs[stream].add(data)
        if self._copy and stream == STDOUT and (self._most is None or self._copy.tell() <= self._most):
            self._copy.write(data)
        if self._fatal is None:
            return False
        recent = self._recent[stream] + data
        self._recent[stream] = recent[-_LONGEST_FATAL:]
        return bool(self._fatal.search(_plain(recent.decode(errors="replace"))))

    def end(self) -> None:
        """Search what the process printed."""
        for search, backlog in zip(self._searches, self._backlogs, strict=True):
            self.held_up |= backlog.overflowed
            backlog.flush()
            search.scan(final=True)

    def close(self) -> None:
        for backlog in self._backlogs:
            backlog.close()

    def kept(self) -> bytes:
        end = b"".join(self._end)[-KEPT_BYTES:]
        lost = self._size - len(self._head) - len(end)
        gap = f"\n[{lost:,} bytes left out]\n".encode() if lost else b""
        return bytes(self._head + gap + end)

    def text(self) -> str:
        return _plain(self.kept().decode(errors="replace"))

    def tail(self, without: str = "") -> tuple[str, bool]:
        """The last lines, safe to print, and whether there was more."""
        text = self.text().replace(without, "").strip("\n")
        tail = "\n".join(text[-TAIL_CHARACTERS:].split("\n")[-TAIL_LINES:])
        return _CONTROLS.sub("\ufffd", tail), len(tail) < len(text)


class PassError(Exception):
    """Ends a pass with a status other than ok."""

    def __init__(self, status: Status, cause: str) -> None:
        super().__init__(cause)
        self.status, self.cause = status, cause


@dataclass(frozen=True, slots=True)
class Folders:
    """The real folders behind the symbolic ones."""

    run: str
    spec: str
    build: str = ""
    out: str = ""

    def of_build(self, build: SetupOrBuild | None) -> "Folders":
        return Folders(self.run, self.spec, f"{self.run}/builds/{build.id}") if build else self

    def of_pass(self, case: str, name: str) -> "Folders":
        return Folders(self.run, self.spec, self.build, f"{self.run}/passes/{case}/{name}")

    def real(self, text: str) -> str:
        if "\0" not in text:
            return text
        return text.replace(SPEC_DIR, self.spec).replace(BUILD_DIR, self.build).replace(OUT_DIR, self.out)

    def argv(self, words: Argv) -> Argv:
        return [self.real(word) for word in words]

    def env(self, variables: Mapping[str, str]) -> dict[str, str]:
        return {name: self.real(value) for name, value in variables.items()}

    def cwd(self, folder: str) -> str:
        return str(Path(self.spec, self.real(folder))) if folder else self.spec


class Execution:
    def __init__(
        self, launcher: Launcher, result: Pass, folders: Folders, env: Mapping[str, str], cwd: str
    ) -> None:
        self.result, self.folders, self.output = result, folders, Output()
        self.hidden = ""
        """A line of the output that was meant for us, and is not worth showing."""
        self.on_lasting: Callable[[int], None] | None = None
        """Is given the id of each process that lasts for more than a moment."""
        self._launcher, self.env, self._cwd = launcher, env, cwd

    def folder(self) -> Path:
        """The pass's own folder, made only when something needs it."""
        folder = Path(self.folders.out)
        if self.result.folder is None:
            folder.mkdir(parents=True, exist_ok=True)
            self.result.folder = self.folders.out.removeprefix(f"{self.folders.run}/")
        return folder

    def run(
        self,
        argv: Argv,
        timeout: float,
        watches: Sequence[Watch] = (),
        *,
        env: Mapping[str, str] | None = None,
        stdout: Path | None = None,
        most_copied: int | None = None,
        grace: float = GRACE_SECONDS,
        fatal: re.Pattern[str] | None = None,
    ) -> Exit:
        """Raises PassError if the process cannot start or runs out of time.

        A process that prints a match of `fatal` and does not exit soon is ended, and its Exit is `hung`.
        """
        if OUT_DIR in "".join([*argv, self._cwd, *self.env.values()]):
            self.folder()
        command, variables = self.folders.argv(argv), self.folders.env({**self.env, **(env or {})})
        self.result.commands.append(command)
        self.result.env.update(variables)
        with stdout.open("ab") if stdout else nullcontext() as copy, closing(self.output):
            self.output.begin(watches, copy, most_copied, fatal)
            ended = self._launcher.run(
                command,
                variables,
                self.folders.cwd(self._cwd),
                timeout,
                self.output.feed,
                grace,
                self.on_lasting,
            )
            if ended.start_error:
                raise PassError("failed", ended.start_error)
            if ended.timed_out:
                raise PassError("timeout", f"still running after {timeout:g} s; `timeout` sets the limit")
            self.output.end()
        return ended

    def finish(self, ending: PassError | None = None) -> Pass:
        result = self.result
        if ending:
            result.status, result.cause = ending.status, ending.cause
        if result.folder:
            protect_pass(self.folder())
        result.output, is_cut = self.output.tail(without=self.hidden)
        if is_cut:
            (self.folder() / "output.log").write_bytes(self.output.kept())
            result.log = f"{result.folder}/output.log"
        return result
