"""Measuring on a Slurm cluster: a job that prepares, then an array of tasks that share the cases."""

import os
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from profcollect.atomic import replace_files
from profcollect.errors import ProfcollectError
from profcollect.results.folder import Manifest, Options, RunFolder
from profcollect.runner.attempt import Attempt
from profcollect.runner.machine import AssumedMachine
from profcollect.runner.observer import Observer
from profcollect.runner.resume import foreseen_reasons
from profcollect.runner.slurm import client
from profcollect.runner.slurm.job import REQUEST, REQUESTS, Request
from profcollect.runner.slurm.monitor import Monitor
from profcollect.runner.slurm.scripts import scripts, task_count
from profcollect.runner.study import Study, plan_study, refuse_shared_rows
from profcollect.spec.document import Document, validate
from profcollect.spec.keys import SlurmSettings
from profcollect.spec.load import Spec
from profcollect.text import counted

_GPU_REQUESTS = ("--gres", "--gpus", "-G", "--tres-per-task", "SBATCH_GRES", "SBATCH_GPUS")


class Slurm:
    def __init__(self, flags: Mapping[str, object], *, detach: bool = False) -> None:
        """`flags` replace keys of the spec's `slurm`."""
        document = Document(lines={(key,): 1 for key in flags})
        self._flags, _ = validate(SlurmSettings, dict(flags), (), document)
        if document.problems:
            raise ProfcollectError("\n".join(f"--{problem.message}" for problem in document.problems))
        self._detach = detach

    def plan(self, spec: Spec, options: Options, earlier: Manifest | None) -> Study:
        """A mistake is reported now only if it is one on every kind of node."""
        errors = []
        for has_gpu, skips in ((True, False), (False, False), (False, True)):
            machine = AssumedMachine(earlier.targets if earlier else {}, has_gpu=has_gpu, skips=skips)
            try:
                study = plan_study(spec, options, machine)
            except ProfcollectError as error:
                errors.append(error)
                continue
            if not errors or study.work:
                if self._settings(study).concurrency != 1 and self._settings(study).tasks != 1:
                    refuse_shared_rows(study)
                return study
        raise errors[0]

    def _settings(self, study: Study) -> SlurmSettings:
        given = {key: getattr(self._flags, key) for key in self._flags.model_fields_set}
        return (study.spec.top.slurm or SlurmSettings()).model_copy(update=given)

    def describe(self, study: Study, results: Path) -> Iterable[str]:
        settings, folder = self._settings(study), RunFolder(results / study.spec.name / "RUN")
        tasks = task_count(len(study.work), settings, client.array_limit())
        first, second = scripts(settings, study.spec.name, folder.path, folder.attempt(1), tasks)
        return [
            f"# One job finds the devices, plans and builds:\n{first.text}",
            "# Once that succeeds, an array measures the cases, "
            f"about {len(study.work):,} of them:\n{second.text}",
        ]

    def execute(self, attempt: Attempt, observer: Observer) -> bool:
        folder, study, settings = attempt.folder, attempt.study, self._settings(attempt.study)
        home, is_new = folder.attempt(attempt.number), not folder.exists()
        words = [*settings.args, *os.environ]
        if not (settings.gres or any(word.startswith(_GPU_REQUESTS) for word in words)):
            observer.warn("the jobs ask for no GPU; most clusters need --gres gpu:1")
        # Only the job that prepares has the nodes' environment, and it has the last word.
        cases = (
            len(study.work) if is_new else sum(map(bool, foreseen_reasons(attempt, with_environment=False)))
        )
        request = Request(str(study.spec.file), study.spec.text, study.options)
        replace_files({home / REQUEST: REQUESTS.dump_json(request, indent=2)})
        if is_new:
            attempt.save(provisional=True)
        jobs: list[str] = []
        try:
            for stage in range(2):
                # The array's limit is that of the cluster which took the first job.
                tasks = task_count(cases, settings, client.array_limit(jobs[0]) if jobs else cases)
                script = scripts(settings, study.spec.name, folder.path, home, tasks)[stage]
                (path := home / f"{script.name}.sh").write_bytes(os.fsencode(script.text))
                jobs.append(client.submit(path, script.options, after=jobs[0] if jobs else None))
                folder.record_jobs(attempt.number, jobs)
            (first, second), cluster = map(client.job_id, jobs), jobs[0].partition(";")[2]
            observer.say(
                f"Submitted job {first} to prepare, and array {second} of {counted(tasks, 'task')}"
                + (f", on cluster {cluster}" if cluster else "")
            )
            finished = self._detach or Monitor(attempt, jobs, tasks, observer).until_ended()
        except BaseException as error:
            outcome = client.cancel(jobs) if jobs else ""
            if jobs and not isinstance(error, ProfcollectError):
                observer.say(outcome)
            if is_new and not jobs:
                shutil.rmtree(folder.path)  # no run came of it
            raise
        attempt.state = folder.state()
        return finished
