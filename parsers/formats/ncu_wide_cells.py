"""The numbers of ncu's raw page, which has a thousand or more columns."""

from array import array

import numpy as np

from profcollect.parsers.block import QUOTE, Block
from profcollect.parsers.digits import integers
from profcollect.parsers.formats.ncu.launches import less_instances
from profcollect.parsers.scan import Scan
from profcollect.parsers.table import Column

QUOTED = '","'
_PENDING_CELLS = 1 << 15


class WideCells:
    """Converts many rows at once. The `skipped` columns describe the launch and are not read."""

    def __init__(self, scan: Scan, width: int, skipped: set[int]) -> None:
        self.scan, self.width, self.skipped = scan, width, sorted(skipped)
        self.texts: dict[tuple[int, int], str] = {}
        self._pending: list[str] = []
        self._values = array("d")

    def add_block(self, block: Block, anchor: int) -> list[list[str]] | None:
        """Take lines that are all rows as ncu writes them, and return their leading, describing cells."""
        quotes = np.flatnonzero(block.bytes[: block.ends[-1]] == QUOTE)
        if len(quotes) != 2 * self.width * len(block):
            return None
        starts, ends = (quotes[0::2] + 1).reshape(-1, self.width), quotes[1::2].reshape(-1, self.width).copy()
        regular = (starts[:, 0] == block.starts + 1).all() and (ends[:, -1] == block.ends - 1).all()
        regular = regular and (starts[:, 1:] - ends[:, :-1] == len(QUOTED)).all()
        regular = regular and (block.bytes.take(ends[:, :-1] + 1) == ord(",")).all()
        if not regular or integers(block, starts[:, anchor], ends[:, anchor]) is None:
            return None
        leads = block.slices(starts[:, 0], ends[:, self.skipped[-1]])
        starts[:, self.skipped], ends[:, self.skipped] = starts[:, [anchor]], ends[:, [anchor]]
        self._convert()
        self._store(*self.scan.numerals.cells(block, starts.ravel(), ends.ravel()))
        return [lead.decode(errors="replace").split(QUOTED) for lead in leads]

    def add(self, row: list[str]) -> None:
        self._pending += row
        if len(self._pending) > _PENDING_CELLS:
            self._convert()

    def _convert(self) -> None:
        for at in self.skipped:
            self._pending[at :: self.width] = ["0"] * (len(self._pending) // self.width)
        self._store(*self.scan.numerals.column(self._pending))
        self._pending.clear()

    def _store(self, values: Column, other: dict[int, str]) -> None:
        values, texts = less_instances(self.scan, values, other)
        self.texts.update({divmod(len(self._values) + at, self.width): text for at, text in texts.items()})
        self._values.frombytes(values.tobytes())

    def finish(self) -> Column:
        self._convert()
        return np.frombuffer(self._values, dtype=float).reshape(-1, self.width)
