"""`profcollect purge`."""

from typing import Annotated

import typer

from profcollect.cli.options import RESULTS, Results
from profcollect.parsers.errors import ProfcollectError


def purge(
    names: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[NAME]...", help="Studies, labels or runs, as `profcollect list` shows them."
        ),
    ] = None,
    results: Results = RESULTS,
    keep: Annotated[
        int | None, typer.Option("--keep", metavar="N", min=0, help="Keep the newest N runs of each study.")
    ] = None,
    older_than: Annotated[
        float | None,
        typer.Option("--older-than", metavar="DAYS", min=0, help="Only runs last measured this long ago."),
    ] = None,
    yes: Annotated[
        bool, typer.Option("--yes", help="Delete them. Without it, they are only listed.")
    ] = False,
) -> None:
    """Delete old runs, with their reports. Running ones stay, and labelled ones unless named.

    \b
      profcollect purge --keep 3
      profcollect purge hip-suite --older-than 30 --yes
    """
    from profcollect.cli.text import columns, stored_tally
    from profcollect.reports.text import counted
    from profcollect.results.purge import choose, delete, size_of

    if not names and keep is None and older_than is None:
        raise ProfcollectError("say which runs: a study, a label or a run, --keep N or --older-than DAYS")
    candidates = choose(results, names or [], keep, older_than, _are_active)
    for candidate in candidates:
        if candidate.spared:
            typer.echo(f"keeping {candidate.name}: {candidate.spared}", err=True)
    doomed = [(one, size_of(one.run.folder) / 1e6) for one in candidates if not one.spared]
    if not doomed:
        typer.echo(f"No run to delete in {results}.", err=True)
        return
    rows = [
        [one.name, one.run.label or "", f"{size:,.1f} MB", stored_tally(one.run.folder.path)]
        for one, size in doomed
    ]
    print(columns(rows), flush=True)
    amount = f"{counted(len(doomed), 'run')}, {sum(size for _, size in doomed):,.1f} MB"
    if yes:
        for candidate, _ in doomed:
            delete(candidate.run.folder)
    typer.echo(f"Deleted {amount}." if yes else f"Would delete {amount}; add --yes to do it.", err=True)


def _are_active(jobs: list[str]) -> bool | None:
    from profcollect.runner.slurm.client import active, queue

    return None if (listed := queue(jobs)) is None else bool(active(listed))
