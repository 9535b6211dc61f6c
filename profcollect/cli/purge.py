"""`profcollect purge`."""

from typing import Annotated

import typer

from profcollect.cli.options import RESULTS, Results
from profcollect.errors import ProfcollectError


def purge(
    names: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[NAME]...", help="Studies, labels or runs, as `profcollect list` shows them."
        ),
    ] = None,
    results: Results = RESULTS,
    keep: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Keep the newest N runs of each study.")
    ] = None,
    older_than: Annotated[
        float | None, typer.Option(metavar="DAYS", min=0, help="Only runs last measured over DAYS ago.")
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Delete the runs, rather than list them.")] = False,
) -> None:
    """Delete old runs, with their reports. Runs in progress are kept, and so are labelled runs unless named.

    \b
      profcollect purge --keep 3
      profcollect purge hip-suite --older-than 30 --yes
    """
    from profcollect.cli.output import columns, stored_status
    from profcollect.results.purge import choose, delete, size_of
    from profcollect.text import counted

    if not names and keep is None and older_than is None:
        raise ProfcollectError("say which runs: a study, a label or a run, --keep N or --older-than DAYS")
    candidates = choose(results, names or [], keep, older_than, _are_active)
    rows, total, errors = [], 0.0, []
    # Delete before printing, since the output may be redirected to a file on the full disk.
    for one in (one for one in candidates if not one.spared):
        size, folder = size_of(one.run.folder) / 1e6, one.run.folder
        cases = stored_status(folder.path) if folder.exists() else "no manifest"
        try:
            if yes:
                delete(one)
            rows.append([one.name, one.run.label or "", f"{size:,.1f} MB", cases])
            total += size
        except ProfcollectError as error:
            errors.append(str(error))
    for candidate in candidates:
        if candidate.spared:
            typer.echo(f"keeping {candidate.name}: {candidate.spared}", err=True)
    if rows:
        print(columns(rows), flush=True)
        amount = f"{counted(len(rows), 'run')}, {total:,.1f} MB"
        typer.echo(f"Deleted {amount}." if yes else f"Would delete {amount}; add --yes to do it.", err=True)
    if errors:
        raise ProfcollectError("\n".join(errors))
    if not rows:
        typer.echo(f"No run to delete in {results}.", err=True)


def _are_active(jobs: list[str]) -> bool | None:
    from profcollect.runner.slurm.client import active, queue

    return None if (listed := queue(jobs)) is None else bool(active(listed))
