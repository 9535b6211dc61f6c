"""`profcollect list`."""

import typer

from profcollect.cli.options import RESULTS, Results


def list_runs(results: Results = RESULTS) -> None:
    """List the runs, oldest first, with how many of their cases ended in each status.

    \b
      profcollect list --results results
    """
    from profcollect.cli.output import columns, stored_status
    from profcollect.results import folder as find
    from profcollect.results.folder import running_pid

    rows = []
    for found in find.list_runs(results):
        folder = found.folder
        running = ", running" if running_pid(folder) else ""
        rows.append(
            [
                f"{folder.path.parent.name}/{folder.id}",
                found.label or "",
                stored_status(folder.path) + running,
            ]
        )
    if rows:
        print(columns([["run", "label", "cases"], *rows]))
    else:
        typer.echo(f"no runs in {results}", err=True)
