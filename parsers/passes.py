"""For a caller that must choose launches in each pass of a program before the passes are joined."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from profcollect.parsers.merge import merge_tables
from profcollect.parsers.profile import Profile
from profcollect.parsers.table import Column


def launch_times(profile: Profile) -> tuple[Column, Column]:
    """When each launch began and ended, by the profiler's clock, counted or traced; NaN where unknown."""
    table = profile._table
    unknown = np.full(len(table), np.nan)
    starts = table.extras.get("start_ns", table.extras.get("counted_at_ns", unknown))
    return starts, starts + table.metrics.get("duration_ns", unknown)


def join_passes(passes: Sequence[Profile]) -> Profile:
    """What `parse` would give for a folder of these passes."""
    warnings = [warning for profile in passes for warning in profile.warnings]
    with np.errstate(all="ignore"):
        table = merge_tables([profile._table for profile in passes], passes[0].profiler, warnings)
    incomplete = [reason for profile in passes for reason in profile.incomplete]
    return replace(passes[0], _table=table, warnings=list(dict.fromkeys(warnings)), incomplete=incomplete)
