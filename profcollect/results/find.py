"""Finding runs under a results folder."""

import json
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from profcollect.errors import ProfcollectError
from profcollect.results.folder import RunFolder
from profcollect.spec.problems import suggest


class Listed(NamedTuple):
    folder: RunFolder
    started: str
    updated: str
    label: str | None
    imported: bool = False


def list_runs(folder: Path, pattern: str = "*/*") -> list[Listed]:
    """Oldest first. A run that cannot be read keeps its place, so that an older one is never taken for it."""
    runs = []
    for path in folder.glob(f"{pattern}/manifest.json"):
        try:
            data = json.loads(path.read_bytes() if path.is_file() else b"")  # a pipe or a device never ends
            times = str(data["started"]), str(data["updated"])
            label = None if data.get("label") is None else str(data["label"])
            runs.append(Listed(RunFolder(path.parent), *times, label, data.get("imported", False)))
        except (OSError, ValueError, KeyError, TypeError, RecursionError):
            changed = datetime.fromtimestamp(path.lstat().st_mtime, UTC).isoformat()
            runs.append(Listed(RunFolder(path.parent), changed, changed, None))
    return sorted(runs, key=lambda run: run.started)


def find_run(run: str | Path | None, results: Path) -> RunFolder:
    """A run by its folder, label, id or spec name; by default the one last written to."""
    if run is not None and RunFolder(Path(run)).exists():
        return RunFolder(Path(run))
    runs = list_runs(results)
    if run is not None:
        name = str(run)
        every = runs
        runs = (
            [found for found in every if found.label == name]
            or [
                found
                for found in every
                if name in (found.folder.id, f"{found.folder.path.parent.name}/{found.folder.id}")
            ]
            or [found for found in every if found.folder.path.parent.name == name]
            or list_runs(Path(run), "*")
            or list_runs(Path(run))
        )
        if not runs:
            names = [text for found in reversed(every) for text in (found.label, found.folder.id) if text]
            raise ProfcollectError(
                f"'{name}' is neither a run's folder nor a label in {results}{suggest(name, names)}"
            )
    if not runs:
        raise ProfcollectError(
            f"no runs in {results}; start one with `profcollect run SPEC`, or give --results"
        )
    return max(runs, key=lambda found: found.updated).folder
