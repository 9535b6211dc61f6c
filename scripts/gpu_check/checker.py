"""The check's clock, its child processes, and its findings."""

import json
import shlex
import signal
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from gpu_check import GRACE_SECONDS, LOG_ONLY
from gpu_check.captures import cleaned

# `missed` is a goal that was not reached, where nothing is wrong.
Verdict = Literal["pass", "FAIL", "missed", "skipped"]
_LOGGED_CHARACTERS = 6000


class Finding(NamedTuple):
    check: str
    verdict: Verdict
    detail: str

    def __str__(self) -> str:
        return f"{self.verdict:<8}{self.check}: {self.detail}"


class Ended(NamedTuple):
    status: int | None
    """None where time ran out."""
    output: str
    errors: str
    seconds: float

    @property
    def complaint(self) -> str:
        lines = (self.errors.strip() or self.output.strip()).splitlines()
        return "out of time" if self.status is None else " ".join(lines[-3:])[:400] or f"status {self.status}"


@dataclass
class Checker:
    work: Path
    saved: Path
    """What goes into the archive."""
    deadline: float
    private: list[Path]
    """Folders whose names are kept out of the archive."""
    findings: list[Finding] = field(default_factory=list)
    working: set[str] = field(default_factory=set)
    """The tools that the doctor found to work."""

    @property
    def left(self) -> float:
        return self.deadline - GRACE_SECONDS - 5 - time.monotonic()

    def note(self, check: str, verdict: Verdict, detail: str) -> None:
        self.findings.append(Finding(check, verdict, " ".join(detail.split())))
        print(self.findings[-1], flush=True)

    def log(self, text: str) -> None:
        print(
            "".join(f"{LOG_ONLY}{line}\n" for line in text.splitlines() if line.strip()), end="", flush=True
        )

    def save(self, name: str, data: Any) -> None:
        """Put it in the archive as JSON."""

        def clean(value: Any) -> Any:
            if isinstance(value, dict):
                return {clean(key): clean(item) for key, item in value.items()}
            if isinstance(value, list | tuple):
                return list(map(clean, value))
            return cleaned(value, *self.private) if isinstance(value, str) else value

        (self.saved / name).parent.mkdir(parents=True, exist_ok=True)
        (self.saved / name).write_text(json.dumps(clean(data), indent=1) + "\n")

    def command(self, argv: list[str], seconds: float) -> Ended:
        """At its limit it is interrupted, so that profcollect keeps what it has and ends its children."""
        if (seconds := min(seconds, self.left)) <= 0:
            return Ended(None, "", "", 0)
        self.log(f"$ {shlex.join(argv)}")
        out, err, start = self.work / "stdout", self.work / "stderr", time.monotonic()
        with out.open("wb") as stdout, err.open("wb") as stderr:
            child = subprocess.Popen(
                argv, cwd=self.work, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr
            )
        try:
            status: int | None = child.wait(seconds)
        except subprocess.TimeoutExpired:
            status = None
        finally:
            child.send_signal(signal.SIGTERM)
            try:
                child.wait(GRACE_SECONDS)
            except subprocess.TimeoutExpired:
                child.kill()
                child.wait()
        output, errors = (path.read_text(encoding="utf-8", errors="replace") for path in (out, err))
        ended = Ended(status, output, errors, time.monotonic() - start)
        # What a successful command prints on stdout is data, which the checks read.
        for text in (output * (status != 0), errors):
            # From a line's start, since part of a path would not be recognised and cleaned.
            self.log(
                text[-_LOGGED_CHARACTERS:].partition("\n")[2] if len(text) > _LOGGED_CHARACTERS else text
            )
        self.log(f"{'out of time' if status is None else f'status {status}'} after {ended.seconds:.1f} s")
        return ended

    def profcollect(self, *arguments: str, seconds: float) -> Ended:
        return self.command([sys.executable, "-m", "profcollect", *arguments], seconds)
