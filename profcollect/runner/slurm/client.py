"""Talking to Slurm. Only sbatch, squeue, scancel and scontrol: sacct fails where there is no accounting.

A job is named as `sbatch --parsable` prints it: `ID`, or `ID;CLUSTER` if a cluster was chosen.
"""

import os
import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from profcollect.errors import ProfcollectError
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
# Defaults for the user's own commands, which would hide our jobs or change how they run. Those that say
# what to allocate, such as SBATCH_ACCOUNT, are kept.
_USER_DEFAULTS = re.compile(
    r"(SQUEUE|SCANCEL|SCONTROL)_.*|SBATCH_(WAIT|ARRAY_INX|EXPORT|INPUT|ERROR|SIGNAL)|SLURM_EXPORT_ENV"
)
# What describes the allocation that we are in. sbatch passes it on, and the new job overwrites only a part.
_OUTER_JOB = re.compile(
    r"SLURM_(?!CONF|JWT|SACK|CLUSTERS|ACCOUNT|PARTITION|QOS|MPI_TYPE).*|PMIX?_(?!MCA_).*"
    r"|(CUDA|ROCR|HIP)_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|ZE_AFFINITY_MASK"
)


class JobState(NamedTuple):
    state: str
    reason: str


def job_id(job: str) -> str:
    return job.partition(";")[0]


def cluster_option(job: str) -> list[str]:
    cluster = job.partition(";")[2]
    return [f"--clusters={cluster}"] if cluster else []


def _call(*command: str) -> Answer:
    env = {name: value for name, value in os.environ.items() if not _USER_DEFAULTS.fullmatch(name)}
    if "SLURM_JOB_ID" in env:
        env = {name: value for name, value in env.items() if not _OUTER_JOB.fullmatch(name)}
    if command[0] != "sbatch":  # once a job is submitted, its name says where it is
        env.pop("SLURM_CLUSTERS", None)
    try:
        # In a session of its own, so that Ctrl-C cannot end sbatch after it has submitted.
        return ask(command, _ANSWER_SECONDS, env, own_session=True)
    except NoAnswer as error:
        return Answer(127, "", f"{error}; is this a cluster's login node?")


def submit(script: Path, options: Sequence[str], after: str | None = None) -> str:
    """The job's name. Options are repeated here since SBATCH_* variables would override the script's."""
    # Given several clusters, sbatch would choose anew for the second job.
    follow = [f"--dependency=afterok:{job_id(after)}", *cluster_option(after)] if after else []
    done = _call("sbatch", "--parsable", *options, *follow, str(script))
    found = re.search(r"^\d+(;\S+)?$", done.output, re.MULTILINE)
    if not done.ok or not found:
        raise ProfcollectError(f"Slurm did not take the job: {(done.errors or done.output).strip()}")
    return found[0]


def _scancel(jobs: Sequence[str]) -> list[str]:
    return ["scancel", *cluster_option(jobs[0]), *map(job_id, jobs)]


def cancel(jobs: Sequence[str]) -> str:
    """What came of it, in a sentence."""
    done = _call(*_scancel(jobs))
    if done.ok:
        return f"Cancelled jobs {' and '.join(map(job_id, jobs))}"
    return f"The jobs may go on, since `{' '.join(_scancel(jobs))}` failed: {done.errors.strip()}"


def array_limit(job: str = "") -> int:
    """The most tasks in an array, on this job's cluster or else the local one."""
    config = _call("scontrol", *cluster_option(job), "show", "config").output
    limits = re.findall(r"(?:^MaxArraySize\s*=\s*|max_array_tasks=)(\d+)", config, re.MULTILINE)
    return max(min(map(int, limits), default=DEFAULT_ARRAY_LIMIT), 1)


def states(jobs: Sequence[str]) -> dict[str, JobState]:
    """The jobs and tasks that Slurm still knows, by id. Raises NoAnswer if squeue fails."""
    listed: dict[str, JobState] = {}
    # Given two ids, squeue fetches every job of the cluster; and --user would hide a colleague's run.
    for job in jobs:
        options = ["--noheader", "--array", "--states=all", "--format=%i %T %r", *cluster_option(job)]
        done = _call("squeue", *options, f"--jobs={job_id(job)}")
        rows = re.findall(r"^ *(\d\S*) +([A-Z_]+)\b *(.*)$", done.output, re.MULTILINE)
        # A site's wrapper may lose the exit status.
        has_failed = not done.ok or (not rows and "error" in done.errors)
        if has_failed and "Invalid job id" not in done.errors:
            raise NoAnswer(f"squeue failed: {' '.join(done.errors.split()) or f'exit status {done.status}'}")
        listed |= {name: JobState(state, reason) for name, state, reason in rows}
    return listed


def queue(jobs: Sequence[str]) -> dict[str, JobState] | None:
    """Their `states`, or None if squeue fails."""
    try:
        return states(jobs)
    except NoAnswer:
        return None


def active(listed: Mapping[str, JobState]) -> dict[str, JobState]:
    return {name: job for name, job in listed.items() if job.state not in ENDED}


def refuse_while_active(jobs: Sequence[str], folder: Path) -> None:
    """Two attempts must not measure one run at once. Jobs that were just cancelled get time to end."""
    deadline = time.monotonic() + _ENDING_SECONDS
    try:
        while running := active(states(jobs)):
            if any(job.state != "COMPLETING" for job in running.values()) or time.monotonic() > deadline:
                raise ProfcollectError(
                    f"Slurm is still at work on {folder}; wait, or `{' '.join(_scancel(jobs))}`"
                )
            time.sleep(0.5)
    except NoAnswer as error:
        raise ProfcollectError(
            f"Slurm may still be at work on {folder}; {error}. Try again or, if you know that jobs "
            f"{' and '.join(map(job_id, jobs))} have ended, delete attempts/*/jobs.json in that folder"
        ) from None
