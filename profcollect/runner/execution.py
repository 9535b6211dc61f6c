"""One pass in progress: its folders, its processes, and the journal entry that it becomes."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass
from pathlib import Path

from profcollect.model import Pass, Status
from profcollect.results.privacy import protect_pass
from profcollect.runner.output import Output, Watch
from profcollect.runner.posix.process import Exit, Launcher
from profcollect.runner.posix.tree import GRACE_SECONDS
from profcollect.spec.formulas import BUILD_DIR, OUT_DIR, SPEC_DIR
from profcollect.spec.plan import Argv, SetupOrBuild


class NotOk(Exception):
    """Ends a pass with a status other than ok."""

    def __init__(self, status: Status, cause: str) -> None:
        super().__init__(cause)
        self.status, self.cause = status, cause


@dataclass(frozen=True, slots=True)
class Places:
    """The real folders behind the symbolic ones."""

    run: str
    spec: str
    build: str = ""
    out: str = ""

    def of_build(self, build: SetupOrBuild | None) -> "Places":
        return Places(self.run, self.spec, f"{self.run}/builds/{build.id}") if build else self

    def of_pass(self, case: str, name: str) -> "Places":
        return Places(self.run, self.spec, self.build, f"{self.run}/passes/{case}/{name}")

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
        self, launcher: Launcher, result: Pass, places: Places, env: Mapping[str, str], cwd: str
    ) -> None:
        self.result, self.places, self.output = result, places, Output()
        self.hidden = ""
        """A line of the output that was meant for us, and is not worth showing."""
        self.on_lasting: Callable[[int], None] | None = None
        """Is given the id of each process that lasts for more than a moment."""
        self._launcher, self.env, self._cwd = launcher, env, cwd

    def folder(self) -> Path:
        """The pass's own folder, made only when something needs it."""
        folder = Path(self.places.out)
        if self.result.folder is None:
            folder.mkdir(parents=True, exist_ok=True)
            self.result.folder = self.places.out.removeprefix(f"{self.places.run}/")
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
        """Raises NotOk if the process cannot start or runs out of time.

        A process that prints a match of `fatal` and does not exit soon is ended, and its Exit is `hung`.
        """
        if OUT_DIR in "".join([*argv, self._cwd, *self.env.values()]):
            self.folder()
        command, variables = self.places.argv(argv), self.places.env({**self.env, **(env or {})})
        self.result.commands.append(command)
        self.result.env.update(variables)
        with stdout.open("ab") if stdout else nullcontext() as copy, closing(self.output):
            self.output.begin(watches, copy, most_copied, fatal)
            ended = self._launcher.run(
                command,
                variables,
                self.places.cwd(self._cwd),
                timeout,
                self.output.feed,
                grace,
                self.on_lasting,
            )
            if ended.start_error:
                raise NotOk("failed", ended.start_error)
            if ended.timed_out:
                raise NotOk("timeout", f"still running after {timeout:g} s; `timeout` sets the limit")
            self.output.end()
        return ended

    def finish(self, ending: NotOk | None = None) -> Pass:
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
