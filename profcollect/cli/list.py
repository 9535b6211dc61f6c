"""`profcollect list`."""

import typer

from profcollect.cli.options import RESULTS, Results


def list_runs(results: Results = RESULTS) -> None:
    """List the runs, oldest first, with how many of their cases ended in each status.

    \b
      profcollect list --results results
    """
    from profcollect.cli.output import columns, stored_status
    from profcollect.results import folder

    rows = []
    for run in folder.list_runs(results):
        path = run.folder.path
        status = stored_status(path) + (", running" if folder.running_pid(run.folder) else "")
        rows.append([f"{path.parent.name}/{run.folder.id}", run.label or "", status])
    if rows:
        print(columns([["run", "label", "cases"], *rows]))
    else:
        typer.echo(f"no runs in {results}", err=True)
