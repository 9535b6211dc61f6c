"""A small source of batches, which the tests run on each executor."""

from profcollect.api import PlannedRun, choose_executor
from profcollect.results.folder import Options
from profcollect.runner.attempt import ProgressListener
from profcollect.runner.batches import Batch
from profcollect.spec.plan import Space

# The grid has n=5 alone. A case takes n ms, and n=4 fails to build.
SPEC = """
    build: sh -c './log build {n}; test {n} != 4 && echo {n} > "$0"/made' {build_dir}
    command: sh -c './log run {n}; echo T $(cat "$0"/made) ms' {build_dir}
    capture: {duration: {regex: 'T (.+) ms', unit: ms}}
    grid: {n: [5]}
    profilers: []
"""


def cases_at(plan, values):
    """Cases outside the plan's grid."""
    from profcollect.spec.selection import apply_settings

    spec = plan.spec.copy()
    apply_settings(spec, [f"n={','.join(map(str, values))}"])
    ((name, target),) = plan.targets.items()
    return Space(spec, name, target.facts).cases()


class TwoStages:
    """Tries 5, then 4, 3 and 2, once each, and measures the two fastest until each has three samples."""

    def __init__(self):
        self.seen = []

    def __call__(self, plan, results):
        tried = []
        for values in ([5], [4, 3, 2]):
            tried += (cases := cases_at(plan, values))
            yield Batch(cases, samples=1, profiled=False)
            found = self.look(results, tried)
        ok = sorted((case for case in found if case.status == "ok"), key=lambda c: c.metrics["duration_ns"])
        by_id = {case.id: case for case in tried}
        failed = [by_id[case.id] for case in found if case.status != "ok"]
        yield Batch([by_id[case.id] for case in ok[:2]] + failed, samples=3)
        self.look(results, tried)

    def look(self, results, cases):
        found = results.read(cases).cases
        self.seen.append(outcome(found))
        return found


SEEN = [
    {5: [5e6]},
    {5: [5e6], 4: "failed", 3: [3e6], 2: [2e6]},
    {5: [5e6], 4: "failed", 3: [3e6] * 3, 2: [2e6] * 3},
]


def outcome(cases):
    return {c.params["n"]: list(c.samples["duration_ns"]) if c.status == "ok" else c.status for c in cases}


def run_source(project, source, *, resume=False, devices=None, slurm=None, detach=False):
    """Returns whether all the work was done."""
    executor = choose_executor(devices, slurm, detach=detach)
    file, results = project.folder / "spec.yaml", project.folder / "results"
    planned = PlannedRun(file, Options(), results, None, executor, resume=resume, source=source)
    return planned.measure(ProgressListener())[1]
