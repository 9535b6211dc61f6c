"""`profcollect gate`: the working tree against a commit."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from profcollect.cli.compare import Chart, Format, MetricName, fraction, present
from profcollect.cli.options import INTERRUPTED, RESULTS, Label, Results
from profcollect.cli.run import CompileOnly, Only, Profilers, Settings, SpecName
from profcollect.errors import ProfcollectError


def gate(
    spec: SpecName,
    against: Annotated[str, typer.Option(metavar="REF", help="The commit, branch or tag to compare with.")],
    fail_on_slowdown: Annotated[
        str, typer.Option(metavar="PERCENT", help="The slowdown that is allowed.")
    ] = "5",
    time_limit: Annotated[
        float,
        typer.Option(metavar="SECONDS", min=0, help="Add no repeats after this long. Builds do not count."),
    ] = 300,
    metric: MetricName = None,
    only: Only = None,
    settings: Settings = None,
    profiler: Profilers = None,
    repeats: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="The fewest repeats of a case.")
    ] = None,
    compile_only: CompileOnly = False,
    output_format: Annotated[Format, typer.Option("--format", help="The output format.")] = Format.table,
    chart: Chart = None,
    results: Results = RESULTS,
    label: Label = None,
) -> None:
    """Measure the working tree against a commit, and fail if it is slower.

    Exits 0 if every case is shown to be within the limit, 1 if one is slower or broken,
    and 2 if it cannot tell.

    \b
      profcollect gate bench.yaml --against origin/main
      profcollect gate bench.yaml --against HEAD --fail-on-slowdown 10 --format md
      profcollect gate bench.yaml --against main --compile-only --metric spill_bytes --fail-on-slowdown 0
    """
    from profcollect.api import require_posix
    from profcollect.results.folder import Options, check_new_run
    from profcollect.spec.load import locate, read_spec

    limit = fraction(fail_on_slowdown, "--fail-on-slowdown")
    if compile_only and not metric:
        raise ProfcollectError(
            "--compile-only gives no times, so add a --metric such as registers_per_thread"
        )
    require_posix()
    from profcollect.cli.progress import progress
    from profcollect.runner.checkouts import Repository
    from profcollect.runner.commits import checked_out, open_commits
    from profcollect.runner.gate import decide
    from profcollect.runner.process import interrupt_on_termination

    options = Options(only or [], settings or [], profiler or [], repeats, compile_only=compile_only)
    file, display = locate(spec), progress()
    check_new_run(file, options, results, label)
    own, repository = read_spec(file), Repository(file)
    commits = [repository.commit(against, "--against"), repository.working_tree()]
    try:
        with (
            interrupt_on_termination(),
            closing(display),
            checked_out(own, repository, commits, options, results, own_specs=True) as checkouts,
            open_commits(own, repository, checkouts, results, label, None, display) as runs,
        ):
            Path(runs.folder.path, ".gitignore").write_text("*\n")  # a gate leaves `git status` as it was
            comparison = decide(runs, checkouts, metric, limit, time_limit, display)
    except KeyboardInterrupt:
        display.say("Interrupted.")
        raise typer.Exit(INTERRUPTED) from None
    present(comparison, output_format, chart)
