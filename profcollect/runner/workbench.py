"""What a writer needs to measure cases: a run to write to, a journal and a launcher of its own."""

from dataclasses import dataclass, field

from profcollect.model import Pass, Peaks
from profcollect.results.journal import Begin, CaseState, Done, Journal, Note, RunState
from profcollect.runner.device_state import SensorWatcher
from profcollect.runner.execution import Places
from profcollect.runner.inputs import Inputs
from profcollect.runner.observer import Observer
from profcollect.runner.posix.process import Launcher
from profcollect.runner.roster import Roster


@dataclass
class Workbench:
    places: Places
    attempt: int
    state: RunState
    journal: Journal
    launcher: Launcher
    inputs: Inputs
    roster: Roster
    observer: Observer
    peaks: dict[object, Peaks]
    """Shared by a run's workbenches, so that it measures each device once."""
    is_order_fixed: bool
    device_id: str | None = None
    env: dict[str, str] = field(default_factory=dict)
    """What keeps its processes on its device."""
    sensors: SensorWatcher = field(default_factory=SensorWatcher)

    def record(self, state: CaseState, entry: Begin | Pass | Done) -> None:
        self.journal.append(entry)
        state.apply(entry)

    def warn(self, text: str) -> None:
        self.note(Note("note", "warning", text))

    def note(self, note: Note) -> None:
        self.journal.append(note)
        self.state.notes.append(note)
        if note.kind != "tool":
            self.observer.warn(note.text)
