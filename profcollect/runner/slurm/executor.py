"""Measuring on a Slurm cluster: for each batch, a job that prepares and then an array that measures."""

import json
import math
import os
import re
import shlex
import shutil
import time
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple

from profcollect.atomic import replace_files
from profcollect.errors import ProfcollectError
from profcollect.kernels.protocol import python_command
from profcollect.model import FAULTS, Case, Pass
from profcollect.results.folder import Manifest, Options, RunFolder, release, writing
from profcollect.results.journal import Done, Follower, Note
from profcollect.runner.attempt import Attempt, ProgressListener
from profcollect.runner.batches import Batch, Source, measure_batches, sweep
from profcollect.runner.plan import AssumedMachine, Plan, make_plan, refuse_shared_rows
from profcollect.runner.scheduler import reasons_to_measure
from profcollect.runner.slurm import client
from profcollect.runner.slurm.client import JobState
from profcollect.runner.slurm.job import MISSING, REQUEST, REQUESTS, REUSE, Request, finished_mark
from profcollect.spec.document import Document, validate
from profcollect.spec.keys import SlurmSettings
from profcollect.spec.limits import MAX_CASES
from profcollect.spec.load import Spec
from profcollect.text import counted
from profcollect.tools import NoAnswer

# Unless told: enough tasks to fill a node, each short enough for a modest time limit.
LEAST_TASKS, CASES_PER_TASK = 8, 100


class Script(NamedTuple):
    name: str
    options: list[str]
    text: str


def task_count(cases: int, settings: SlurmSettings, array_limit: int) -> int:
    wanted = settings.tasks or max(LEAST_TASKS, settings.concurrency or 0, math.ceil(cases / CASES_PER_TASK))
    return max(min(wanted, cases, array_limit), 1)


def scripts(settings: SlurmSettings, name: str, run: Path, home: Path, tasks: int) -> tuple[Script, Script]:
    """The job that prepares, and the array that measures. `home` is the attempt's folder."""
    keys = ("partition", "account", "gres", "time")
    asked = [f"--{key}={getattr(settings, key)}" for key in keys if getattr(settings, key)]
    logs = str(home).replace("%", "%%")

    def script(role: str, log: str, *own: str) -> Script:
        job_name = re.sub(r"[^\w.-]", "_", f"profcollect-{name}-{role}")
        options = [f"--job-name={job_name}", f"--output={logs}/{log}", "--open-mode=append", *asked, *own]
        command = python_command("profcollect.runner.slurm.job", role, str(run), str(int(home.name)))
        lines = [
            "#!/bin/bash",
            *(f"#SBATCH {shlex.quote(' '.join(option.splitlines()))}" for option in options),
            *([f"#SBATCH {' '.join(shlex.join(settings.args).splitlines())}"] if settings.args else []),
            "set -e",
            *settings.preamble,
            f"exec {shlex.join(command)}",
        ]
        return Script(role, [*options, *settings.args], "\n".join(lines) + "\n")

    array = f"--array=0-{tasks - 1}" + (f"%{settings.concurrency}" if settings.concurrency else "")
    return script("prepare", "prepare.log"), script(
        "measure", "task-%a.log", array, "--kill-on-invalid-dep=yes"
    )


# Quick at first, then sparing of a controller that serves a whole cluster.
_LEAST_PAUSE, _MOST_PAUSE, _PAUSE_SHARE = 0.5, 30.0, 0.05
_SILENCE_SECONDS = 900
_LOG_LINES = 15


class Monitor:
    """Shows the progress of one submission's jobs. Only that of a run's first batch names the devices."""

    def __init__(
        self, attempt: Attempt, jobs: list[str], tasks: int, progress: ProgressListener, is_first: bool
    ) -> None:
        self._is_first = is_first
        self._attempt, self._jobs, self._tasks, self._progress = attempt, jobs, tasks, progress
        self._home = attempt.folder.attempt(attempt.number)
        self._follower = Follower(self._home)
        self._cases: dict[str, Case] | None = None
        self._missing: set[str] = set()
        self._seen: dict[str, JobState] = {}
        self._status = ""

    def until_ended(self) -> bool:
        """Whether every task finished. Raises ProfcollectError if the preparing job did not."""
        start = answered = time.monotonic()
        while True:
            try:
                listed = client.states(self._jobs)
            except NoAnswer as error:
                self._show_news()
                self._show_status(f"Waiting for Slurm to answer; {error}")
                if time.monotonic() - answered > _SILENCE_SECONDS:
                    self._progress.warn(
                        "squeue no longer answers; the jobs may go on, and `report` shows their results"
                    )
                    return False
            else:
                self._show_news()
                answered = time.monotonic()
                self._seen |= listed
                if not (active := client.active(listed)):
                    return self._conclude()
                self._show_queue(active)
            time.sleep(min(max((time.monotonic() - start) * _PAUSE_SHARE, _LEAST_PAUSE), _MOST_PAUSE))

    def _show_queue(self, active: dict[str, JobState]) -> None:
        """Why nothing runs is worth a line; once something does, the cases tell the progress."""
        reasons = Counter(job.reason for job in active.values() if job.reason not in ("None", "Dependency"))
        is_waiting = all(job.state == "PENDING" for job in active.values())
        self._show_status(f"Waiting in Slurm's queue: {', '.join(reasons)}" if is_waiting and reasons else "")

    def _show_status(self, status: str) -> None:
        if status and status != self._status:
            self._progress.say(status)
        self._status = status

    def _show_news(self) -> None:
        progress, folder = self._progress, self._attempt.folder
        if self._cases is None:
            if not (self._home / MISSING).exists():
                return
            self._missing = set(json.loads((self._home / MISSING).read_bytes()))
            manifest = folder.manifest()
            self._cases = {case.id: case for case in folder.plan(manifest)}
            if self._is_first:
                for name in {info.device.name: None for info in manifest.targets.values() if info.device}:
                    progress.say(f"Device: {name}, on {manifest.machine.get('host')}")
                for warning in manifest.warnings:
                    progress.warn(warning)
            if reuse := (self._home / REUSE).read_text(errors="replace"):
                progress.say(reuse)
            progress.expect(len(self._missing))
        for entry in self._follower.news():
            if isinstance(entry, Note):
                if entry.kind != "tool" and (self._is_first or entry not in self._attempt.state.notes):
                    progress.warn(entry.text)
            elif case := self._cases.get(entry.case):
                if isinstance(entry, Pass) and entry.status in FAULTS:
                    progress.fault(case, entry)
                is_last = isinstance(entry, Done) or (isinstance(entry, Pass) and entry.last)
                if is_last and case.id in self._missing:
                    self._missing.remove(case.id)
                    progress.running(case, "finished")
                    progress.ran()

    def _fate(self, job: str, log: Path) -> str:
        state = self._seen[job].state if job in self._seen else None
        lines = log.read_text(errors="replace").splitlines()[-_LOG_LINES:] if log.exists() else []
        ending = f"ended {state}" if state in client.ENDED else "left the queue"
        return "\n  | ".join([ending + (f"; the end of {log}:" if lines else ""), *lines])

    def _conclude(self) -> bool:
        prepare, array = map(client.job_id, self._jobs)
        if self._cases is None:
            fate = self._fate(prepare, self._home / "prepare.log")
            if prepare in self._seen and self._seen[prepare].state == "FAILED":
                raise ProfcollectError(f"job {prepare}, which plans and builds on a compute node, {fate}")
            self._note(f"job {prepare}, which plans and builds, {fate}")
            return False
        unfinished = [task for task in range(self._tasks) if not finished_mark(self._home, task).exists()]
        for task in unfinished if self._missing else ():
            # Tasks that were cancelled before they started have one record between them.
            job = f"{array}_{task}" if f"{array}_{task}" in self._seen else array
            if job in self._seen and self._seen[job].state == "COMPLETED":
                continue  # it left cases out, and has said why
            fate = self._fate(job, self._home / f"task-{task}.log")
            self._note(f"task {task} of job {array} did not finish: it {fate}")
        if self._missing:
            self._progress.warn(
                f"{counted(len(self._missing), 'case')} left unfinished; add --resume to go on"
            )
        return not self._missing

    def _note(self, text: str) -> None:
        self._progress.warn(text)
        _store_notes(self._attempt, Note("note", "warning", text.partition("; the end of")[0]))


def _store_notes(attempt: Attempt, *notes: Note) -> None:
    with closing(attempt.folder.journal(attempt.number, "login")) as journal:
        journal.append(*notes)


def _next_attempt(attempt: Attempt, stack: ExitStack) -> None:
    """Each submission is an attempt of its own, which orders its journals after the earlier ones."""
    folder = attempt.folder
    release(folder, attempt.number)
    _, attempt.number = stack.enter_context(writing(folder.path.parents[1], attempt.plan.spec.name, folder))
    _store_notes(attempt, *attempt.state.notes)  # a run shows only its last attempt's warnings


_LEAST_WIDTH = 10  # waiting in the queue costs more than a few needless trials
_GPU_REQUESTS = ("--gres", "--gpus", "-G", "--tres-per-task", "SBATCH_GRES", "SBATCH_GPUS")


class Slurm:
    def __init__(self, flags: Mapping[str, object], *, detach: bool = False) -> None:
        """`flags` replace keys of the spec's `slurm`."""
        document = Document(lines={(key,): 1 for key in flags})
        self._flags, _ = validate(SlurmSettings, dict(flags), (), document)
        if document.problems:
            raise ProfcollectError("\n".join(f"--{problem.message}" for problem in document.problems))
        self._detach = detach

    def width(self, plan: Plan) -> int:
        """How many cases to submit at once, where each batch waits for the results of the last."""
        settings = self._settings(plan)
        return max(settings.concurrency or settings.tasks or 0, _LEAST_WIDTH)

    def plan(self, spec: Spec, options: Options, earlier: Manifest | None, most: int = MAX_CASES) -> Plan:
        """A mistake is reported now only if it is one on every kind of node."""
        errors = []
        for has_gpu, skips in ((True, False), (False, False), (False, True)):
            machine = AssumedMachine(earlier.targets if earlier else {}, has_gpu=has_gpu, skips=skips)
            try:
                plan = make_plan(spec, options, machine, most)
            except ProfcollectError as error:
                errors.append(error)
                continue
            if not errors or plan.work or plan.is_partial:
                self._check_parallel(plan)
                return plan
        raise errors[0]

    def _check_parallel(self, plan: Plan) -> None:
        if 1 not in (self._settings(plan).concurrency, self._settings(plan).tasks):
            refuse_shared_rows(plan)

    def _settings(self, plan: Plan) -> SlurmSettings:
        given = {key: getattr(self._flags, key) for key in self._flags.model_fields_set}
        return (plan.spec.top.slurm or SlurmSettings()).model_copy(update=given)

    def describe(self, plan: Plan, results: Path) -> Iterable[str]:
        settings, folder = self._settings(plan), RunFolder(results / plan.spec.name / "RUN")
        cases = (
            sum(len(target.points) for target in plan.targets.values()) if plan.is_partial else len(plan.work)
        )
        tasks = task_count(cases, settings, client.array_limit())
        first, second = scripts(settings, plan.spec.name, folder.path, folder.attempt(1), tasks)
        return [
            f"# One job finds the devices, plans and builds:\n{first.text}",
            f"# Once that succeeds, an array measures the cases, about {cases:,} of them:\n{second.text}",
        ]

    def execute(self, attempt: Attempt, source: Source, progress: ProgressListener) -> bool:
        if self._detach and source is not sweep:
            raise ProfcollectError(
                "--detach cannot be used when later jobs depend on the results of earlier ones"
            )
        folder, plan, settings = attempt.folder, attempt.plan, self._settings(attempt.plan)
        if not (
            settings.gres or any(word.startswith(_GPU_REQUESTS) for word in (*settings.args, *os.environ))
        ):
            progress.warn("the jobs ask for no GPU; most clusters need --gres gpu:1")
        asked: dict[str, Case] = {}

        def measure(batch: Batch) -> bool:
            is_first = not asked
            asked.update({case.id: case for case in batch.cases or []})
            plan.add(batch.cases or [])
            self._check_parallel(plan)
            work = batch.work(plan)
            missing, were_done = len(work), all(attempt.state.case(each.case.id).done for each in work)
            if folder.exists():  # only an estimate, since we lack the nodes' environment
                missing = sum(map(bool, reasons_to_measure(attempt, batch, with_environment=False)))
            # The first batch's job has checked that environment, so a replayed batch needs no job.
            if not is_first and work and were_done and not missing:
                manifest = folder.manifest()
                listed = {case.id: case for case in folder.plan(manifest)}
                folder.save(manifest, [*listed.values(), *(c for c in plan.selected if c.id not in listed)])
                return True
            if not is_first:
                _next_attempt(attempt, attempts)
            request = Request(
                str(plan.spec.file),
                plan.spec.text,
                plan.options,
                batch,
                [*asked.values()],
                plan.spec.csv_files,
            )
            return self._submit(attempt, request, missing, progress, is_first=is_first)

        with ExitStack() as attempts:
            return measure_batches(source, attempt, measure, progress)

    def _submit(
        self, attempt: Attempt, request: Request, cases: int, progress: ProgressListener, *, is_first: bool
    ) -> bool:
        folder, plan, settings = attempt.folder, attempt.plan, self._settings(attempt.plan)
        home, is_new = folder.attempt(attempt.number), not folder.exists()
        replace_files({home / REQUEST: REQUESTS.dump_json(request, indent=2)})
        if is_new:
            attempt.save(provisional=True)
        jobs: list[str] = []
        try:
            for stage in range(2):
                # The array's limit is that of the cluster which took the first job.
                tasks = task_count(cases, settings, client.array_limit(jobs[0]) if jobs else cases)
                script = scripts(settings, plan.spec.name, folder.path, home, tasks)[stage]
                (path := home / f"{script.name}.sh").write_bytes(os.fsencode(script.text))
                jobs.append(client.submit(path, script.options, after=jobs[0] if jobs else None))
                folder.record_jobs(attempt.number, jobs)
            (first, second), cluster = map(client.job_id, jobs), jobs[0].partition(";")[2]
            progress.say(
                f"Submitted job {first} to prepare, and array {second} of {counted(tasks, 'task')}"
                + (f", on cluster {cluster}" if cluster else "")
            )
            finished = self._detach or Monitor(attempt, jobs, tasks, progress, is_first).until_ended()
        except BaseException as error:
            outcome = client.cancel(jobs) if jobs else ""
            if jobs and not isinstance(error, ProfcollectError):
                progress.say(outcome)
            if is_new and not jobs:
                shutil.rmtree(folder.path)  # no run came of it
            raise
        attempt.state = folder.state()
        return finished
