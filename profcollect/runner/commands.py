"""The exact commands of each pass, for running them and for --dry-run alike."""

import json
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from profcollect.kernels.protocol import NVTX_RANGE, harness_command, profiled_iterations
from profcollect.model import Role
from profcollect.parsers.model import Record
from profcollect.profilers.base import Job, Profiler, name_pattern
from profcollect.runner.execution import Execution, Folders
from profcollect.runner.gpus import CHOOSING_VARIABLES
from profcollect.runner.plan import PlannedCase
from profcollect.runner.ranks import rank_groups
from profcollect.spec.formulas import OUT_DIR
from profcollect.spec.plan import Argv
from profcollect.spec.scripts import is_source, words_in

_HARNESS_INPUT_FILE = "harness-input.json"
_FILE_LIKE = re.compile(r"[^-].*(/[^/]+|\.[A-Za-z]\w*)")
_SHELL_PROGRAM = re.compile(r"(^|[|;&(])\s*\S+")
# What sudo would clear, though it decides which GPU the program gets and whether it starts.
_CLEARED_BY_SUDO = (*CHOOSING_VARIABLES, "PATH", "LD_LIBRARY_PATH", "PYTHONPATH")
# Launchers that pass on neither this shell's environment nor its temporary folder.
_ISOLATING = frozenset({"docker", "podman", "ssh"})


def program_steps(planned: PlannedCase, role: Role) -> list[Argv]:
    return (
        [harness_command(f"{OUT_DIR}/{_HARNESS_INPUT_FILE}", role, harness_input.get("python"))]
        if (harness_input := planned.recipe.harness_input)
        else planned.recipe.command
    )


def has_validation_pass(planned: PlannedCase) -> bool:
    """A pattern or a bound on the program's own output needs no process of its own."""
    harness_input = planned.recipe.harness_input
    return bool(
        planned.recipe.validate
        or (harness_input and (harness_input.get("reference") or harness_input.get("function")))
    )


def validation_steps(planned: PlannedCase) -> tuple[list[Argv], list[Argv]]:
    """The target's own program, where it takes part, and the commands that judge it."""
    recipe, validation = planned.recipe, planned.target.keys.validation
    takes_part = validation.after_command if validation else None
    if takes_part is None:
        takes_part = bool(_possible_outputs(recipe.command) & _possible_outputs(recipe.validate))
    own = (
        program_steps(planned, "validate")
        if takes_part or recipe.harness_input or not recipe.validate
        else []
    )
    return own, recipe.validate


def _possible_outputs(steps: list[Argv]) -> set[str]:
    """What a validation may share with the program it judges: {out_dir}, or a file that is no source."""
    pairs = (pair for step in steps for pair in pairwise(step))
    arguments = (
        _SHELL_PROGRAM.sub(" ", text) if re.fullmatch(r"-\w*c", flag) and " " in text else text
        for flag, text in pairs
    )
    texts = words_in(" ".join(arguments))
    files = (text for text in texts if _FILE_LIKE.fullmatch(text) and not is_source(text))
    return {os.path.normpath(text) for text in files} | {OUT_DIR for text in texts if OUT_DIR in text}


def case_env(planned: PlannedCase, device_env: dict[str, str]) -> dict[str, str]:
    device = planned.target.device
    return {**(device.env if device else {}), **planned.recipe.env, **device_env}


def write_harness_input(planned: PlannedCase, execution: Execution) -> None:
    if (harness_input := planned.recipe.harness_input) is not None and (device := planned.target.device):
        folders = execution.folders
        where = {"folder": folders.spec, "runtime": device.runtime, "selector": device.selector}
        options = {"options": folders.argv(harness_input["options"])} if "options" in harness_input else {}
        (execution.folder() / _HARNESS_INPUT_FILE).write_text(
            json.dumps(harness_input | where | options, indent=1)
        )


def pass_name(profiler: Profiler[Any], role: Role) -> str:
    return profiler.name if len(type(profiler).roles) == 1 else f"{profiler.name}-{role}"


def profiler_jobs(
    planned: PlannedCase,
    profiler: Profiler[Any],
    role: Role,
    folders: Folders,
    *,
    traced: Sequence[Record] | None,
    device_env: Mapping[str, str] | None = None,
) -> list[Job]:
    """A job for each step of the program. `traced` are the kernels of a trace that lost no launch."""
    recipe, choice = planned.recipe, planned.recipe.patterns.kernels
    launches = recipe.harness_input.get("launches", ()) if recipe.harness_input else ()
    warm_up: dict[str, int] = {}
    if recipe.harness_input:
        # The harness does its own warming up, and under counters it runs a single iteration.
        choice = choice.model_copy(update={"skip": 0})
        if choice.nvtx == NVTX_RANGE:  # a function is kept to that range anyway, by every profiler
            choice = choice.model_copy(update={"nvtx": None})
    if launches:
        # Only the kernels under test count, whatever the runtime launches to set them up.
        counts = Counter(launch["name"] for launch in launches)
        if not choice.include:
            patterns = dict.fromkeys(map(name_pattern, counts))
            choice = choice.model_copy(update={"include": list(map(re.compile, patterns))})
        warm_up = {name: count * profiled_iterations(role, None)[0] for name, count in counts.items()}
    may_cap = not recipe.harness_input and (recipe.iterations is None or traced is not None)
    # A kernel's first launches may all have another grid than the one that is wanted.
    may_cap &= not (planned.target.keys.kernels and planned.target.keys.kernels.grid)
    steps = program_steps(planned, role)
    settings = _env_arguments(profiler, folders.env(case_env(planned, dict(device_env or {}))))
    return [
        Job(
            _with_env(settings, folders.argv(argv)),
            role,
            Path(folders.out, profiler.name if len(steps) == 1 else f"{profiler.name}-step{number}"),
            choice,
            may_cap,
            launches,
            warm_up,
            traced,
            ranks=[
                group._replace(program=_with_env(settings, group.program))
                for group in rank_groups(folders.argv(argv))
            ],
        )
        for number, argv in enumerate(steps, 1)
    ]


def needs_private_temp(profiler: Profiler[Any]) -> bool:
    """nsys streams the environment into a file in TMPDIR that all can read, and leaves it if it is killed."""
    return profiler.name == "nsys" and _ISOLATING.isdisjoint(Path(word).name for word in profiler.launcher)


def _env_arguments(profiler: Profiler[Any], env: dict[str, str]) -> list[str]:
    """What `env` must set again for the program: sudo and containers start from an empty environment."""
    carried: dict[str, str] = {}
    if profiler.launcher:
        is_sudo = Path(profiler.launcher[0]).name in ("sudo", "doas")
        carried = {name: os.environ[name] for name in _CLEARED_BY_SUDO if is_sudo and name in os.environ}
        carried |= env
    unset = []
    if needs_private_temp(profiler):  # the program keeps its usual one, where its caches are
        if (usual := env.get("TMPDIR", os.environ.get("TMPDIR"))) is None:
            unset = ["-u", "TMPDIR"]
        else:
            carried["TMPDIR"] = usual
    return [*unset, *(f"{name}={value}" for name, value in carried.items())]


def _with_env(settings: list[str], argv: Argv) -> Argv:
    if settings and "=" in argv[0]:  # `env` would take the program for one more variable
        argv = ["/bin/sh", "-c", 'exec "$@"', "sh", *argv]
    return ["env", *settings, *argv] if settings else argv
