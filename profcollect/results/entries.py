"""The lines of a journal. Their fields are the stored format: add to them, with defaults, and rename none."""

from dataclasses import dataclass, field
from typing import Literal

from profcollect.model import Device, Pass

# Entries of `Pass.sources` that describe no metric.
PRODUCT = "inputs"
"""Of a setup or a build: a digest of the code that it made."""
LEFT_DAEMONS = "daemons"
"""Present where a setup left a server running."""
BOUND = "bound:"
"""Before a column's name: the bound by which its rows are judged."""
MADE = "made:"
"""In `Pass.files`, before the name of each file in {build_dir}. Only those that hold code have a digest."""


@dataclass(slots=True)
class Begin:
    """A writer takes up a case: what its passes now depend on, and which earlier results still hold."""

    type: Literal["begin"]
    case: str
    keys: dict[str, str]
    """By the name of a pass, its fingerprint: a digest of what the spec and the device decide of it."""
    inputs: str = ""
    """The id of a snapshot of the files and the environment."""
    keep: dict[str, int] = field(default_factory=dict)
    """By the name of a pass, how many of its earlier results still hold."""
    device: Device | None = None
    device_id: str | None = None
    preparations: list[str] = field(default_factory=list)
    cpu: str = ""
    """Set where the spec names no device: the host's CPU, which stands for `device` unless passes used it."""


@dataclass(slots=True)
class Done:
    """The case needs nothing more, though no pass said so."""

    type: Literal["done"]
    case: str


@dataclass(slots=True)
class Note:
    """Something about the whole run: a warning, a tool's version, or why a profiler was dropped."""

    type: Literal["note"]
    kind: Literal["warning", "tool", "dropped"]
    text: str
    subject: str = ""


@dataclass(slots=True)
class Watched:
    """What one process of an attempt knows of the run's inputs. It has a file of its own."""

    current: list[str]
    """The snapshots from which nothing has changed."""
    outputs: dict[str, str]
    """The files that cases write, each with its size and time."""
    products: list[str]
    """The files that setups and builds write outside {build_dir}."""
    is_final: bool
    """No pass has run since."""


Entry = Begin | Pass | Done | Note
