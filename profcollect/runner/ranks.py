"""Commands that start several ranks: a profiler goes between the launcher and the program, in each rank.

Around the launcher, it would miss the ranks on other nodes. Each rank writes into a folder of its own.
"""

import re
import shlex
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from profcollect.parsers.combine import one_per_kernel
from profcollect.parsers.model import Busy
from profcollect.profilers.base import (
    Invocation,
    Job,
    NoKernel,
    Profiler,
    ProfilerFailure,
    RankGroup,
    Reading,
)
from profcollect.text import listing


class _Launcher(NamedTuple):
    rank: str
    size: str
    """Shell expressions for a process's rank, and for the number of ranks."""
    count_option: str
    flags: str
    """Patterns of the option that sets the number of ranks, and of the options that take no value."""


# Open MPI, MPICH and Intel MPI, and Cray's PALS.
_MPI = _Launcher(
    "${OMPI_COMM_WORLD_RANK:-${PMI_RANK:-${PMIX_RANK:-$PALS_RANKID}}}",
    "${OMPI_COMM_WORLD_SIZE:-$PMI_SIZE}",
    r"-c|--?np?",
    r"--?([dlqv]|allow-run-as-root|(no)?oversubscribe|use-hwthread-cpus|no-?local|pernode|quiet|verbose|xml"
    r"|(tag|timestamp)-output|merge-stderr-to-stdout|(report|display)-[a-z-]+|by(node|core|slot)|bind-to-\w+"
    r"|(g?env)(all|none)|prepend-rank|print-[a-z-]+|ordered-output|noprefix|continuous|enable-recovery)",
)
_SRUN = _Launcher(
    "$SLURM_PROCID",
    "$SLURM_STEP_NUM_TASKS",
    r"-n|--ntasks",
    r"-[EHIKOQXZklsuv]+|--(exclusive|exact|overlap|overcommit|oversubscribe|label|unbuffered|quiet|verbose"
    r"|contiguous|immediate|kill-on-bad-exit|no-kill|preserve-env|propagate|pty|spread-job|use-min-nodes"
    r"|whole|nice|quit-on-interrupt|disable-status|bcast|compress|reboot|x11)",
)
_TORCHRUN = _Launcher(
    "$RANK",
    "$WORLD_SIZE",
    r"--nproc[-_]per[-_]node",
    r"-m|--(standalone|module|no[-_]python|run[-_]path|virtual[-_]local[-_]rank)",
)
_NAMES = {_MPI: r"(mpirun|mpiexec)(\.\w+)?", _SRUN: "srun", _TORCHRUN: "torchrun"}
_TWO_VALUES = re.compile(r"--?(g|pmix|prte|omp)?mca|-g?env")
_JOINED_VALUE = re.compile(r"-[A-Za-z]\d.*|-[^=]+=.*")
_LISTS_PROGRAMS = ("--multi-prog", "--app", "-configfile")
_PROGRAM = re.compile(r"(.*/)?python[\d.]*|.*\.py")
_RANK, _SIZE_FILE = "\0rank\0", "ranks"


def rank_groups(argv: Sequence[str]) -> list[RankGroup]:
    """The launcher and the program of each part of `mpirun -n 1 a : -n 4 b`. Empty for any other command."""
    launcher, start = _launcher_of(argv)
    if launcher is None or any(word.partition("=")[0] in _LISTS_PROGRAMS for word in argv):
        return []
    groups, lead = [], list(argv[:start])
    parts = groupby(argv[start:], lambda word: word == ":" and launcher is not _TORCHRUN)
    for words in (list(part) for is_colon, part in parts if not is_colon):
        at = _program_index(words, launcher)
        options, program = words[:at], words[at:]
        if not program:
            return []
        if launcher is _TORCHRUN:
            options, program = _as_any_program(
                options, program, argv[0] if start > 1 else _python_of(argv[0])
            )
        if inner := rank_groups(program):  # as in `srun torchrun train.py`
            groups += [
                inner[0]._replace(launcher=[*lead, *options, *inner[0].launcher], processes=0),
                *inner[1:],
            ]
        else:
            groups.append(
                RankGroup([*lead, *options], program, launcher.rank, launcher.size, _count(options, launcher))
            )
        lead = [":"]
    return groups


def _launcher_of(argv: Sequence[str]) -> tuple[_Launcher | None, int]:
    """The launcher that a command starts with, and how many words name it."""
    if list(argv[1:3]) == ["-m", "torch.distributed.run"]:
        return _TORCHRUN, 3
    name = argv[0].rpartition("/")[2]
    return next((each for each, pattern in _NAMES.items() if re.fullmatch(pattern, name)), None), 1


def _program_index(words: list[str], launcher: _Launcher) -> int:
    """Most options take a value, so an unknown one is taken to, unless a program plainly follows it."""
    at = 0
    while at < len(words) and (word := words[at]).startswith("-"):
        at += 1
        if word == "--":
            break
        if _TWO_VALUES.fullmatch(word) and "=" not in "".join(words[at : at + 1]):
            at += 2
        elif not (_JOINED_VALUE.fullmatch(word) or re.fullmatch(launcher.flags, word)):
            at += not any(each.startswith("--") or _PROGRAM.fullmatch(each) for each in words[at : at + 1])
    return at


def _count(options: list[str], launcher: _Launcher) -> int:
    found = re.search(rf" (?:{launcher.count_option})[ =]?(\d+) ", f" {' '.join(options)} ")
    return int(found[1]) if found else 0


def _as_any_program(options: list[str], script: list[str], python: str) -> tuple[list[str], list[str]]:
    """torchrun runs a Python script unless it is told not to, so the interpreter becomes the program."""
    if any(re.fullmatch(r"--no[-_]python", word) for word in options):
        return options, script
    rest = [word for word in options if not re.fullmatch(r"-m|--module|--run[-_]path", word)]
    as_module = ["-m"] if {"-m", "--module"}.intersection(options) else []
    return [*rest, "--no-python"], [python, "-u", *as_module, *script]


def _python_of(torchrun: str) -> str:
    path = Path(shutil.which(torchrun) or torchrun)
    with suppress(OSError), path.open(errors="replace") as file:
        if named := re.match(r"#!(\S*python[\d.]*)\s", file.readline(1000)):
            return named[1]
    return str(path.with_name("python"))


def invocations_of(job: Job, profiler: Profiler[Any]) -> list[Invocation]:
    """The profiler's commands, each run by every rank if the job has ranks."""
    if not job.ranks:
        return profiler.commands(job)
    folder = job.folder / f"rank-{_RANK}"
    per_group = [profiler.commands(replace(job, argv=group.program, folder=folder)) for group in job.ranks]
    temp = {"TMPDIR": str(folder)} if profiler.needs_own_temp_in_ranks(job) else {}
    return [
        Invocation(
            [
                word
                for group, own in zip(job.ranks, step, strict=True)
                for word in (*group.launcher, "/bin/sh", "-c", "; ".join(_script(own, group, folder, temp)))
            ]
        )
        for step in zip(*per_group, strict=True)
    ]


def _script(invocation: Invocation, group: RankGroup, folder: Path, env: dict[str, str]) -> Iterator[str]:
    def quoted(text: object) -> str:
        return '"$rank"'.join(map(shlex.quote, str(text).split(_RANK)))

    yield f'set -e; rank={group.rank}; : "${{rank:?the launcher set no rank}}"'
    folders = dict.fromkeys([folder, *(path.parent for path in invocation.files)])
    yield f"mkdir -p {' '.join(map(quoted, folders))}"
    yield f'[ "$rank" != 0 ] || echo "{group.size}" >{quoted(folder.with_name(_SIZE_FILE))}'
    for path, text in invocation.files.items():
        yield f"printf %s {quoted(text)} >{quoted(path)}" + f"; chmod +x {quoted(path)}" * text.startswith(
            "#!"
        )
    for name, value in (invocation.env | env).items():
        yield f"export {name}={quoted(value)}"
    yield " ".join(["exec", *map(quoted, invocation.argv)]) + (
        f" >{quoted(invocation.stdout)}" if invocation.stdout else ""
    )


def rank_jobs(job: Job) -> list[Job]:
    """The job as each rank that has started saw it."""
    folders = sorted(job.folder.glob("rank-*"), key=lambda path: (len(path.name), path.name))
    return [replace(job, folder=folder) for folder in folders] if job.ranks else [job]


def read_ranks(job: Job, profiler: Profiler[Any], output: str) -> Reading:
    """Counts add up, and the time is the slowest rank's."""
    if not job.ranks:
        return profiler.read(job, output)
    jobs, readings, empty = rank_jobs(job), [], None
    size = job.folder / _SIZE_FILE
    expected = size.read_text().strip() if size.exists() else ""
    if not size.exists() or (expected.isdecimal() and int(expected) != len(jobs)):
        raise ProfilerFailure(
            f"only {len(jobs)} of {expected or 'the'} ranks left files; "
            "every node must share the results folder"
        )
    for own in jobs:
        try:
            readings.append(profiler.read(own, output))
        except NoKernel as nothing:  # a rank may only coordinate the others
            empty = nothing
    seen = list(dict.fromkeys(name for reading in readings for name in reading.seen))
    working = [reading for reading in readings if reading.kernels]
    if not working and empty:
        raise empty
    whole = Reading(one_per_kernel(record for reading in working for record in reading.kernels), seen)
    whole.warnings = list(dict.fromkeys(warning for reading in readings for warning in reading.warnings))
    whole.capped = any(reading.capped for reading in working)
    whole.incomplete = listing(list(dict.fromkeys(r.incomplete for r in readings if r.incomplete)), 3, "; ")
    for name in {name for reading in working for name in reading.metrics}:
        whole.metrics[name] = sum(reading.metrics.get(name, 0) for reading in working)
    times = [reading.busy for reading in working if reading.busy]
    if times and len(times) == len(working):
        whole.busy = Busy(
            max(busy.total_ns for busy in times),
            max(busy.once_ns for busy in times),
            sum(record.metrics.get("duration_ns", 0) for record in whole.kernels),
            "; ".join(dict.fromkeys(busy.estimate for busy in times if busy.estimate)),
            tuple(busy.total_ns for busy in times) if len(times) > 1 else (),
        )
    return whole
