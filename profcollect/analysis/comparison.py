"""What `compare` found, before any output format. Changes are fractions: 0.18 is 18% more than the base."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, get_args

from profcollect.model import CaseData, RunData
from profcollect.parsers.catalogue import Metric, Number

# Times and rates are slower or faster; any other metric is worse or better.
Verdict = Literal["slower", "worse", "faster", "better", "cannot tell", "same"]
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)


@dataclass(frozen=True, slots=True)
class Move:
    """A counter that differs between the two sides."""

    metric: str
    base: Number
    new: Number


@dataclass(slots=True)
class Pair:
    """A case that is `ok` on both sides."""

    name: str
    base: CaseData
    new: CaseData
    metric: Metric
    verdict: Verdict = "cannot tell"
    reason: str = ""
    """Why no test could be made."""
    change: float | None = None
    interval: tuple[float, float] | None = None
    """At 95%, for this case alone."""
    loss: float | None = None
    """How much worse it looks. For a rate, this is how much more time it takes."""
    least_loss: float | None = None
    """How much worse it is shown to be, by the gate's standard and allowing for the number of cases."""
    moves: list[Move] = field(default_factory=list)

    @property
    def has_changed(self) -> bool:
        return self.verdict not in ("cannot tell", "same")


@dataclass(frozen=True, slots=True)
class Unpaired:
    """A case that one side lacks, or has with another status than `ok`."""

    name: str
    base: CaseData | None
    new: CaseData | None

    @property
    def is_lost(self) -> bool:
        return self.base is not None and self.base.status == "ok"


@dataclass(slots=True)
class Comparison:
    base: RunData
    new: RunData
    names: tuple[str, str]
    pairs: list[Pair]
    unpaired: list[Unpaired]
    differences: list[str]
    """Of device, driver, timing source or parameters."""
    tolerance: float
    limit: float | None = None
    """The slowdown that the gate allows, where there is a gate."""

    @property
    def over_limit(self) -> list[Pair]:
        limit = self.limit
        return [p for p in self.pairs if limit is not None and p.least_loss and p.least_loss > limit]

    @property
    def lost(self) -> list[Unpaired]:
        return [case for case in self.unpaired if case.is_lost]

    @property
    def tripped(self) -> bool:
        return self.limit is not None and bool(self.over_limit or self.lost)

    @property
    def judged(self) -> list[Pair]:
        """The pairs that a large enough slowdown would have put over the limit."""
        return [pair for pair in self.pairs if pair.least_loss is not None]

    @property
    def is_blind(self) -> bool:
        """There is a gate, and it neither tripped nor could have."""
        return self.limit is not None and not (self.judged or self.lost)


def gravest_first(pairs: Sequence[Pair]) -> list[Pair]:
    return sorted(pairs, key=lambda pair: (VERDICTS.index(pair.verdict), -abs(pair.loss or 0)))


def most_telling(pairs: Sequence[Pair], most: int) -> list[Pair]:
    """The `most` gravest, in grid order."""
    kept = set(map(id, gravest_first(pairs)[:most]))
    return [pair for pair in pairs if id(pair) in kept]
