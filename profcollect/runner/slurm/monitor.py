"""Following a run's jobs from the login node, through squeue and the journals."""

import json
import time
from collections import Counter
from pathlib import Path

from profcollect.errors import ProfcollectError
from profcollect.model import FAULTS, Case, Pass
from profcollect.results.journal import Done, Follower, Note
from profcollect.runner.attempt import Attempt
from profcollect.runner.observer import Observer
from profcollect.runner.slurm import client
from profcollect.runner.slurm.client import JobState
from profcollect.runner.slurm.job import MISSING, REUSE, finished_mark
from profcollect.text import counted
from profcollect.tools import NoAnswer

# Quick at first, then sparing of a controller that serves a whole cluster.
_LEAST_PAUSE, _MOST_PAUSE, _PAUSE_SHARE = 0.5, 30.0, 0.05
_SILENCE_SECONDS = 900
_LOG_LINES = 15


class Monitor:
    def __init__(self, attempt: Attempt, jobs: list[str], tasks: int, observer: Observer) -> None:
        self._attempt, self._jobs, self._tasks, self._observer = attempt, jobs, tasks, observer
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
                    self._observer.warn(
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
            self._observer.say(status)
        self._status = status

    def _show_news(self) -> None:
        observer, folder = self._observer, self._attempt.folder
        if self._cases is None:
            if not (self._home / MISSING).exists():
                return
            self._missing = set(json.loads((self._home / MISSING).read_bytes()))
            manifest = folder.manifest()
            self._cases = {case.id: case for case in folder.plan(manifest)}
            for name in {info.device.name: None for info in manifest.targets.values() if info.device}:
                observer.say(f"Device: {name}, on {manifest.machine.get('host')}")
            for warning in manifest.warnings:
                observer.warn(warning)
            if reuse := (self._home / REUSE).read_text(errors="replace"):
                observer.say(reuse)
            observer.expect(len(self._missing))
        for entry in self._follower.news():
            if isinstance(entry, Note):
                if entry.kind != "tool":
                    observer.warn(entry.text)
            elif case := self._cases.get(entry.case):
                if isinstance(entry, Pass) and entry.status in FAULTS:
                    observer.fault(case, entry)
                is_last = isinstance(entry, Done) or (isinstance(entry, Pass) and entry.last)
                if is_last and case.id in self._missing:
                    self._missing.remove(case.id)
                    observer.running(case, "finished")
                    observer.ran()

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
            self._observer.warn(
                f"{counted(len(self._missing), 'case')} left unfinished; add --resume to go on"
            )
        return not self._missing

    def _note(self, text: str) -> None:
        self._observer.warn(text)
        journal = self._attempt.folder.journal(self._attempt.number, "login")
        journal.append(Note("note", "warning", text.partition("; the end of")[0]))
        journal.close()
