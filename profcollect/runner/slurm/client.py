"""Talking to Slurm. Only sbatch, squeue, scancel and scontrol: sacct fails where there is no accounting."""

import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from profcollect.parsers.errors import ProfcollectError
from profcollect.tools import Answer, NoAnswer, ask

DEFAULT_ARRAY_LIMIT = 1000
ENDED = frozenset(
    (
        *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED"),
        *("NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"),
    )
)
_ANSWER_SECONDS = 120
_ENDING_SECONDS = 60


class JobState(NamedTuple):
    state: str
    reason: str


def _call(*command: str) -> Answer:
    try:
        # In a session of its own, so that Ctrl-C cannot end sbatch after it has submitted.
        return ask(command, _ANSWER_SECONDS, own_session=True)
    except NoAnswer as error:
        return Answer(127, "", f"{error}; is this a cluster's login node?")


def submit(script: Path, options: Sequence[str]) -> str:
    """The job's id. Options are repeated here since SBATCH_* variables would override the script's."""
    done = _call("sbatch", "--parsable", *options, str(script))
    found = re.search(r"^(\d+)(;.*)?$", done.output, re.MULTILINE)
    if not done.ok or not found:
        raise ProfcollectError(f"Slurm did not take the job: {(done.errors or done.output).strip()}")
    return found[1]


def cancel(jobs: Sequence[str]) -> str:
    """Slurm's complaint, if any."""
    done = _call("scancel", *jobs)
    return done.errors.strip() if not done.ok else ""


def array_limit() -> int:
    config = _call("scontrol", "show", "config").output
    limits = re.findall(r"(?:^MaxArraySize\s*=\s*|max_array_tasks=)(\d+)", config, re.MULTILINE)
    return max(min(map(int, limits), default=DEFAULT_ARRAY_LIMIT), 1)


def queue(jobs: Sequence[str]) -> dict[str, JobState] | None:
    """The jobs and tasks that Slurm still knows, or None when it does not answer."""
    done = _call(
        "squeue", "--noheader", "--array", "--states=all", "--format=%i %T %r", f"--jobs={','.join(jobs)}"
    )
    if not done.ok:
        return {} if "Invalid job id" in done.errors else None
    rows = (line.split(maxsplit=2) for line in done.output.splitlines())
    return {row[0]: JobState(row[1], row[2]) for row in rows if len(row) == 3}


def active(listed: Mapping[str, JobState]) -> dict[str, JobState]:
    return {name: job for name, job in listed.items() if job.state not in ENDED}


def refuse_while_active(jobs: Sequence[str], folder: Path) -> None:
    """Two attempts must not measure one run at once. Jobs that were just cancelled get time to end."""
    deadline = time.monotonic() + _ENDING_SECONDS
    while running := active(queue(jobs) or {}):
        if any(job.state != "COMPLETING" for job in running.values()) or time.monotonic() > deadline:
            raise ProfcollectError(f"Slurm is still at work on {folder}; wait, or `scancel {' '.join(jobs)}`")
        time.sleep(0.5)
