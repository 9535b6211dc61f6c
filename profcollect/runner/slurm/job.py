"""What a Slurm job runs on its compute node.

    python -m profcollect.runner.slurm.job prepare|measure RUN ATTEMPT

`prepare` finds the devices, plans, builds and lists what is missing. Each task of the array then measures
its share of that list.
"""

import json
import os
import platform
import sys
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import TypeAdapter

from profcollect.atomic import replace_files
from profcollect.errors import ProfcollectError
from profcollect.model import Case
from profcollect.results.folder import Options, RunFolder
from profcollect.runner.attempt import Attempt, ProgressListener
from profcollect.runner.batches import SWEEP, Batch
from profcollect.runner.builds import prepare_all
from profcollect.runner.context import open_context
from profcollect.runner.gpus import VISIBILITY_VARIABLES
from profcollect.runner.inputs import Inputs
from profcollect.runner.plan import Machine, make_plan
from profcollect.runner.scheduler import Worker, describe_reuse, measure_again_if_edited
from profcollect.spec.load import parse_spec

REQUEST, MISSING, REUSE = "request.json", "missing.json", "reuse.txt"
_TASK_RANK = 1000  # above any number of restarts of the preparing job


@dataclass
class Request:
    """The spec as it was submitted: an edit made while the jobs wait must not reach only some of them."""

    spec_file: str
    spec: str
    options: Options
    batch: Batch = SWEEP
    cases: list[Case] = field(default_factory=list)
    """The cases of this batch and the earlier ones, which the node's own plan may lack."""
    csv_files: dict[str, str] = field(default_factory=dict)
    """The files of the spec's CSV axes, as they were at submission."""


REQUESTS = TypeAdapter(Request)


def finished_mark(attempt_folder: Path, task: int) -> Path:
    return attempt_folder / f"task-{task}.finished"


class _Log(ProgressListener):
    def warn(self, message: str) -> None:
        print(f"warning: {message}", flush=True)


def _prepare(attempt: Attempt, batch: Batch, restarts: int) -> None:
    attempt.save()
    work = batch.work(attempt.plan)
    with open_context(attempt, _Log(), Inputs(attempt, "prepare"), "prepare", restarts) as context:
        prepare_all(context, work)
        runs = Worker(context, batch).start(work)
        context.inputs.finish()
    home = attempt.folder.attempt(attempt.number)
    ids = json.dumps([run.planned.case.id for run in runs if run.remaining])
    reuse = describe_reuse(run.reason for run in runs) * (attempt.number > 1 and batch == SWEEP)
    replace_files({home / REUSE: os.fsencode(reuse), home / MISSING: ids.encode()})


def _measure(attempt: Attempt, batch: Batch, restarts: int, task: int, tasks: int) -> None:
    home, node = attempt.folder.attempt(attempt.number), platform.node()
    share = json.loads((home / MISSING).read_bytes())[task::tasks]
    # A node that differs from the first job's may have other cases, or need builds that were not made.
    # Times from another device model would also look like a difference between the cases.
    first = {
        name: info.device.model for name, info in attempt.folder.manifest().targets.items() if info.device
    }
    runnable = {
        planned.case.id: planned
        for planned in attempt.plan.work
        if planned.target.device
        and planned.target.device.model == first.get(planned.target.name)
        and (not planned.recipe.build or attempt.state.case(planned.recipe.build.id).passes)
    }
    gpu = next((os.environ[name] for name in VISIBILITY_VARIABLES if name in os.environ), None)
    inputs = Inputs(attempt, f"task{task}", leads=False)
    with open_context(attempt, _Log(), inputs, f"task{task}", _TASK_RANK + restarts) as context:
        context.device_id = f"{node}:{gpu}" if gpu else node
        if restarts:
            context.warn(f"Slurm restarted task {task}, which went on where it had stopped")
        if unfit := [case for case in share if case not in runnable]:
            text = f"task {task} left out {len(unfit)} cases, since {node} is unlike the first job's node"
            context.warn(f"{text}; ask for one kind of node with `gres` or `args`")
        try:
            worker = Worker(context, batch)
            work = [runnable[case] for case in share if case in runnable]
            measure_again_if_edited(context, lambda: worker.measure(worker.start(work)))
        except KeyboardInterrupt:
            context.warn(f"Slurm ended task {task} on {node} before it had finished")
            raise
    if not unfit:
        finished_mark(home, task).touch()


def main(role: str, run: str, number: str) -> int:
    folder = RunFolder(Path(run))
    restarts = int(os.environ.get("SLURM_RESTART_COUNT", "0"))
    try:
        request = REQUESTS.validate_json((folder.attempt(int(number)) / REQUEST).read_bytes())
        if folder.last_attempt() != int(number):
            raise ProfcollectError("the run has been resumed since this job was submitted")
        spec = parse_spec(request.spec, Path(request.spec_file), request.csv_files)
        plan = make_plan(spec, request.options, Machine())
        plan.add(request.cases)
        attempt = Attempt(folder, int(number), plan, None, folder.state())
        if role == "prepare":
            _prepare(attempt, request.batch, restarts)
        else:
            task, tasks = (int(os.environ[f"SLURM_ARRAY_TASK_{name}"]) for name in ("ID", "COUNT"))
            _measure(attempt, request.batch, restarts, task, tasks)
    except (ProfcollectError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
