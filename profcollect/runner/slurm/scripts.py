"""The two batch scripts of a run on Slurm, and how many tasks share its cases."""

import math
import re
import shlex
from pathlib import Path
from typing import NamedTuple

from profcollect.kernels.protocol import python_command
from profcollect.spec.keys import SlurmSettings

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
