"""`profcollect run`."""

from contextlib import closing
from typing import TYPE_CHECKING, Annotated

import typer

from profcollect.cli.options import INTERRUPTED, RESULTS, Label, Results, profiler_names, spec_names
from profcollect.errors import ProfcollectError

if TYPE_CHECKING:
    from profcollect.cli.progress import Lines
    from profcollect.runner.plan import Plan


def _slurm(name: str, metavar: str, text: str) -> object:
    return typer.Option(f"--{name}", metavar=metavar, help=f"Slurm: {text}.")


SpecName = Annotated[
    str,
    typer.Argument(
        metavar="SPEC",
        help="A spec's path, or its name in ./targets or among the bundled studies.",
        autocompletion=spec_names,
    ),
]
Only = Annotated[
    list[str] | None,
    typer.Option(
        "--only", metavar="K=V", help="Run only the matching cases. V is a value, a,b,c or first..last."
    ),
]
Settings = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="K=V", help="Set a grid axis (to a value or a,b,c), a `let` or a placeholder."
    ),
]
Profilers = Annotated[
    list[str] | None,
    typer.Option(
        "--profiler",
        metavar="P",
        help="A profiler to use in place of the spec's, or auto or none. May be repeated.",
        autocompletion=profiler_names,
    ),
]
CompileOnly = Annotated[
    bool,
    typer.Option(
        "--compile-only", help="Only build, and record registers, spills and occupancy. Needs no GPU."
    ),
]


def run(
    spec: SpecName,
    results: Results = RESULTS,
    only: Only = None,
    settings: Settings = None,
    profiler: Profilers = None,
    repeats: Annotated[int | None, typer.Option(metavar="N", min=1, help="Timed processes per case.")] = None,
    search: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Search for the best case, trying at most N.")
    ] = None,
    label: Label = None,
    resume: Annotated[
        bool,
        typer.Option("--resume", help="Continue the newest run: measure what is missing, failed or changed."),
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the cases and their commands, and run none.")
    ] = False,
    validate_only: Annotated[
        bool, typer.Option("--validate-only", help="Check the programs' results without timing them.")
    ] = False,
    compile_only: CompileOnly = False,
    commits: Annotated[
        str | None, typer.Option(metavar="A,B|A..B", help="Measure these git commits, interleaved.")
    ] = None,
    devices: Annotated[
        str | None, typer.Option(metavar="0,1|all", help="Share the cases among these GPUs, in parallel.")
    ] = None,
    slurm: Annotated[bool, typer.Option("--slurm", help="Submit the cases to Slurm as a job array.")] = False,
    detach: Annotated[
        bool, typer.Option("--detach", help="Slurm: return once the jobs are submitted.")
    ] = False,
    partition: Annotated[str | None, _slurm("partition", "NAME", "the partition")] = None,
    account: Annotated[str | None, _slurm("account", "NAME", "the account")] = None,
    gres: Annotated[str | None, _slurm("gres", "TEXT", "resources per task, such as gpu:1")] = None,
    time: Annotated[str | None, _slurm("time", "LIMIT", "the time limit per task")] = None,
    concurrency: Annotated[int | None, _slurm("concurrency", "N", "the most tasks at once")] = None,
    tasks: Annotated[int | None, _slurm("tasks", "N", "how many tasks share the cases")] = None,
    preamble: Annotated[list[str] | None, _slurm("preamble", "LINE", "a shell line to run first")] = None,
) -> None:
    """Measure the cases of a spec. A spec runs programs, so read it as you would a script.

    \b
      profcollect run matmul.yaml
      profcollect run matmul.yaml --only algorithm=tiled --set width=128,512
      profcollect run matmul.yaml --resume
      profcollect run tuning.yaml --search 100 --resume
      profcollect run bench.yaml --commits v1.0..main
      profcollect run matmul.yaml --slurm --gres gpu:1 --time 30
    """
    from profcollect.api import (
        PlannedRun,
        choose_executor,
        describe_commits,
        refuse_combinations,
        run_commits,
    )
    from profcollect.cli.progress import conclusion, exit_status, progress
    from profcollect.results.folder import Options
    from profcollect.spec.limits import MAX_CASES, MOST_LISTED
    from profcollect.spec.load import locate

    flags = {"partition": partition, "account": account, "gres": gres, "time": time, "preamble": preamble}
    numbers = {"concurrency": concurrency, "tasks": tasks}
    cluster = {name: value for name, value in {**flags, **numbers}.items() if value is not None}
    if not slurm and (cluster or detach):
        raise ProfcollectError(f"--{next(iter(cluster), 'detach')} needs --slurm")
    executor = choose_executor(devices, cluster if slurm else None, detach=detach)
    from profcollect.runner.process import interrupt_on_termination

    file = locate(spec)
    options = Options(only or [], settings or [], profiler or [], repeats, validate_only, search=search)
    options.compile_only = compile_only
    refuse_combinations(options, commits, is_spread=slurm or devices is not None)
    display, most = progress(), MOST_LISTED if dry_run and not resume else MAX_CASES
    try:
        # Closing the terminal must not cancel Slurm jobs.
        with interrupt_on_termination(hangup=not slurm), closing(display):
            display.say(f"Spec: {file}")
            if commits is not None and dry_run:
                print(*describe_commits(file, options, results, commits), sep="\n")
                return
            if commits is not None:
                measured, finished = (
                    run_commits(file, options, results, label, commits, display, resume=resume),
                    True,
                )
            else:
                planned = PlannedRun(file, options, results, label, executor, resume=resume, most=most)
                if not slurm:
                    _print_devices_and_warnings(planned.plan, display)
                if dry_run:
                    print(*executor.describe(planned.plan, results), sep="\n")
                    if planned.resumed:
                        display.say(planned.describe_reuse(with_environment=not slurm))
                    return
                if resume and not planned.resumed:
                    labelled = f" labelled '{label}'" if label else ""
                    display.warn(
                        f"{results} has no run of {file.name}{labelled} to resume, so this is a new one"
                    )
                measured, finished = planned.measure(display)
    except KeyboardInterrupt:
        advice = " What finished is kept; run again with --resume to go on." if display.folder else ""
        display.say(f"Interrupted.{advice}")
        raise typer.Exit(INTERRUPTED) from None
    if detach:
        display.say("`profcollect report` works while the jobs run.")
        return
    display.say("\n".join(conclusion(measured.data, None if validate_only else results)))
    raise typer.Exit(exit_status(measured.data) if finished else 1)


def _print_devices_and_warnings(plan: "Plan", display: "Lines") -> None:
    used = {name for name, target in plan.targets.items() if target.points}
    is_assumed: dict[str, bool] = {}
    for name, target in plan.targets.items():
        if name in used and (device := target.device) and (target.keys.kernel or not target.compile_only):
            text = f"{device.name} ({', '.join(filter(None, (device.kind.upper(), device.runtime)))})"
            is_assumed[text] = is_assumed.get(text, True) and target.only_assumes_gpu
    for text, assumed in is_assumed.items():
        display.say(f"Device: {text}{', if the program uses it' * assumed}")
    for warning in plan.warnings:
        display.warn(warning)
