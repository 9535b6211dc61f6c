"""Finding a table's counters, and changing what it says of a metric."""

from functools import lru_cache

import numpy as np

from profcollect.parsers.counters.reasons import ESTIMATE
from profcollect.parsers.table import Column, Table


@lru_cache(maxsize=16384)
def key_of(counter: str) -> str:
    """The same for `FETCH_SIZE`, `FetchSize` and a header retyped as `Fetch Size`."""
    return counter.lower().replace("_", "").replace(" ", "")


def counter_values(table: Table, name: str) -> Column:
    """NaN where the table lacks the counter."""
    key = key_of(name)
    found = (values for other, values in table.raw.items() if key_of(other) == key)
    return next(found, np.broadcast_to(np.nan, len(table)))


def metric_values(table: Table, metric: str) -> Column:
    """NaN where the table lacks the metric."""
    return table.metrics.get(metric, np.broadcast_to(np.nan, len(table)))


def is_estimate(table: Table, metric: str) -> Column:
    return table.estimates.get(metric, np.broadcast_to(0.0, len(table))) > 0


def mark_estimate(table: Table, metric: str, rows: Column, reason: str) -> None:
    """Make the metric an estimate in those of the chosen rows that have it."""
    rows = rows & ~np.isnan(metric_values(table, metric))
    if not rows.any():
        return
    table.estimates[metric] = (rows | is_estimate(table, metric)).astype(float)
    table.sources[metric] = sources = table.sources[metric].copy()
    for source in set(sources[rows].tolist()):
        if reason not in source:
            sources[rows & (sources == source)] = np.array(source + ESTIMATE + reason, dtype=object)


def forget(table: Table, metric: str) -> None:
    for group in (table.metrics, table.sources, table.estimates, table.withheld):
        group.pop(metric, None)
