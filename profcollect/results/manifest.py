"""What a run is: the spec as run, and the machine that ran it."""

import os
import platform
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from profcollect.errors import ProfcollectError
from profcollect.model import Device, Value
from profcollect.spec.values import UNUSABLE_CHARACTER
from profcollect.tools import NoAnswer, ask

FORMAT_VERSION = 1


@dataclass
class Options:
    """What the command line changed in the spec."""

    only: list[str] = field(default_factory=list)
    set: list[str] = field(default_factory=list)
    profilers: list[str] = field(default_factory=list)
    repeats: int | None = None
    validate_only: bool = False
    iterations: str | None = None

    @property
    def settings(self) -> dict[str, str]:
        """Each of `set`, by the name that it sets."""
        return {pair.partition("=")[0].strip(): pair for pair in self.set}


@dataclass
class TargetInfo:
    device: Device | None = None
    facts: dict[str, Value] = field(default_factory=dict)
    """Built-in names such as `gpu` and `cuda_arch`, for formulas that are computed on reading."""
    skipped: str | None = None
    profilers: list[str] = field(default_factory=list)


@dataclass
class Manifest:
    format_version: int
    name: str
    spec_file: str
    spec: str
    started: str
    """ISO 8601 in UTC, as is `updated`."""
    updated: str
    attempt: int = 1
    """Which start of the run wrote this; its folder holds the plan."""
    label: str | None = None
    imported: bool = False
    options: Options = field(default_factory=Options)
    targets: dict[str, TargetInfo] = field(default_factory=dict)
    machine: dict[str, str] = field(default_factory=dict)
    tools: dict[str, str] = field(default_factory=dict)
    git_commit: str | None = None
    warnings: list[str] = field(default_factory=list)


def check_label(label: str | None) -> None:
    if label is not None and not (isinstance(label, str) and label.strip() and label.isprintable()):
        raise ProfcollectError("a label must be one line of text")


def check_storable(*names: object) -> None:
    """A path or an argument may be any bytes, and a run is stored as UTF-8."""
    for text in map(str, names):
        if UNUSABLE_CHARACTER.search(text):
            raise ProfcollectError(f"{text!a} is not UTF-8 text, so a run cannot store it")


@cache
def cpu_name() -> str:
    try:
        with Path("/proc/cpuinfo").open(encoding="utf-8", errors="replace") as file:
            return next(line.partition(":")[2].strip() for line in file if line.startswith("model name"))
    except (OSError, StopIteration):
        return platform.processor() or platform.machine()


def describe_machine() -> dict[str, str]:
    return {
        "host": platform.node(),
        "system": f"{platform.system()} {platform.release()} {platform.machine()}",
        "cpu": cpu_name(),
        "cores": str(os.cpu_count()),
        "python": platform.python_version(),
    }


def git_commit(folder: Path) -> str | None:
    """The commit of the checkout that holds the spec, with `-dirty` if tracked files differ."""
    if not any((parent / ".git").exists() for parent in (folder, *folder.parents)):
        return None
    command = ["git", "-C", str(folder), "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        return ask(command, 10).output.strip() or None
    except NoAnswer:
        return None
