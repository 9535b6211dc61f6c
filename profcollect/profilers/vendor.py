"""What the GPU vendors' profilers share: finding the tool, its options, and explaining its errors."""

import re
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from profcollect.model import Device
from profcollect.parsers.errors import ProfilerError, explain_log
from profcollect.parsers.model import COLLECTIVE
from profcollect.parsers.names import short_name
from profcollect.profilers.base import Job, Profiler, ProfilerFailure, S
from profcollect.tools import find_tool

if TYPE_CHECKING:
    from profcollect.parsers.profile import Profile

# Faults of the machine, which would fail every other case too.
_LASTING = (
    "permission",
    "old_driver",
    "no_driver",
    "unsupported_gpu",
    "bad_option",
    "no_counters",
    "integrated_gpu",
)

_LOG_BYTES = 2**16


class VendorTool(Profiler[S]):
    install: ClassVar[str]
    """What to install to get the tool."""
    reserved: ClassVar[Mapping[str, str]] = {}
    """Options that `args` may not hold, each with the reason."""
    help: str | None = None
    """What a probe got for --help."""

    @cached_property
    def found(self) -> str | None:
        return self.path or self.find()

    def find(self) -> str | None:
        tool = find_tool(self.name)
        return str(tool) if tool else None

    @property
    def program(self) -> str:
        """Its path, or else its bare name, which a launcher may find on another machine."""
        return self.found or self.name

    def require(self) -> None:
        if not (self.found or self.launcher):
            raise ProfilerFailure(
                f"{self.name} is not on PATH, under CUDA_HOME or ROCM_PATH, or in the usual folders; "
                f"install {self.install}, or give its `path` under `profilers`",
                lasting=True,
            )

    def version(self, pattern: str) -> str:
        self.require()
        reply = self.reply(self.program, "--version")
        if found := re.search(pattern, reply.text, re.IGNORECASE):
            return found[1]
        # The banner's wording may change. A bare number is not enough, since npm has an `ncu` too.
        if not (
            reply.ok and re.search(rf"{self.name}|nsight|nvidia|\b20\d\d\.\d", reply.text, re.IGNORECASE)
        ):
            raise self.wrong_program(reply.text)
        number = re.search(r"\d+(\.\d+)+", reply.text)
        return number[0] if number else "unknown version"

    def knows(self, option: str) -> bool:
        """Whether its help lists an option. Before a probe, a current release is assumed."""
        return self.help is None or bool(re.search(rf"(?<![\w-]){option}(?![\w-])", self.help))

    def wrong_program(self, answer: str) -> ProfilerFailure:
        command = " ".join([*self.launcher, self.program])
        said = " ".join(answer.split())[:200] or "nothing"
        return ProfilerFailure(f"{command} does not answer as {self.name} does; it said {said}", lasting=True)

    def objection(self) -> str | None:
        for option, reason in self.reserved.items():
            if self.is_given(*option.split()):
                return f"`args` cannot hold {' or '.join(option.split())}: {reason}"
        return None

    def is_given(self, *options: str) -> bool:
        """Whether `args` holds one of these, as `--long value`, `--long=value`, `-s value` or `-svalue`."""
        given = (word.partition("=")[0] if word.startswith("--") else word[:2] for word in self.settings.args)
        return any(option in options for option in given)

    def explain_hang(self, job: Job, output: str) -> str | None:
        begun = self.kernels_begun(output)[-1:]
        suspects = begun or [record.kernel for record in job.traced or () if not job.left_out]
        if job.role == "counters" and (collectives := list(filter(COLLECTIVE.search, suspects))):
            remedy = "Leave it out with `kernels.exclude`"
            if not self.can_leave_out_kernels():
                remedy = "It cannot apply `kernels.exclude` here, so filter in `args` or do without counters"
            return (
                f"{short_name(collectives[0])} waits for other GPUs, and hangs when it is counted. {remedy}."
            )
        if begun:
            return (
                f"It was counting {begun[0][:80]}. A kernel that waits for another kernel or GPU hangs "
                "when it is replayed; leave it out with `kernels.exclude`."
            )
        return None

    def unless_given(self, *defaults: str) -> list[str]:
        """The words of each `--option value` that `args` does not set, since the tools refuse repeats."""
        kept = [text for text in defaults if not self.is_given(re.split("[ =]", text)[0])]
        return [word for text in kept for word in text.split()]


def capability(device: Device) -> float | None:
    """An NVIDIA device's compute capability, such as 8.6."""
    found = re.match(r"sm_(\d+)", device.arch)
    return int(found[1]) / 10 if found else None


def escape_macros(path: Path) -> str:
    """A path for NVIDIA's tools, which would otherwise expand %p and the like in it."""
    return str(path).replace("%", "%%")


def log_text(paths: Iterable[Path]) -> str:
    """The start of each log that exists."""
    texts = []
    for path in paths:
        if path.is_file():
            with path.open("rb") as file:
                texts.append(file.read(_LOG_BYTES).decode(errors="replace"))
    return "\n".join(texts)


def known_failure(log: str) -> ProfilerFailure | None:
    """A known error in the log: the tool's own words and the remedy, on one line."""
    cause, text = explain_log(log) or ("", "")
    if cause in ("", "no_kernels"):
        return None
    said, _, remedy = text.partition("\n")
    said = re.sub(r"^.*?(==\w+==|={8})\s*", "", said).rstrip(".")
    return ProfilerFailure(f"{said}. {remedy}", lasting=cause in _LASTING)


def parse_output(source: Path) -> "Profile | None":
    """The profile in a tool's output, or None if the tool says that it saw no kernel."""
    from profcollect.parsers import parse

    try:
        return parse(source)
    except ProfilerError as error:
        if error.cause != "no_kernels":
            raise
        return None
