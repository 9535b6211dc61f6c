"""Whether a vendor's counter adds up over kernels, is averaged, or describes a launch."""

import re
from functools import lru_cache

from profcollect.parsers.catalogue import Kind

_RESOURCE = re.compile(
    r"^(launch|device|profiler|numa|nvlink|c2clink)__|\.peak_sustained|^block limit|^theoretical "
    r"|^(grid|block) |^threads$|^# |per (thread|block)$|^waves per sm|(configuration|stack) size$"
    r"|^(cu_count|max_waves_per_cu|num_xcc|(max_)?wave_size|se_num|simd_num|cu_num)$|smem$|gpr(_count)?$|^scratch"
)
_RATE = re.compile(
    r"pct|percent|%|/s|(^|[ ._])(per|ratio|rate|ipc|sol|avg(?=\. |_))([ ._]|$)"
    r"|_(efficiency|overhead)"
    r"|throughput(?!_)|utili[sz]ation|occupancy|frequency|^stall_|average|^mean|latency$|bandwidth"
    # rocprof's derived counters, which are percentages or means per wavefront, have no underscore.
    r"|^[a-z0-9]+(insts|busy|stalled|cachehit|bylds|bankconflict|util|rate|wait)$"
    r"|_(util|activity)$|^avgnum|^wave(exec|duration|_(dep|issue)_wait)$"
)
# Nsight Compute's labels are mostly rates, so among them it is the counts that are named.
_COUNTED_LABEL = re.compile(r"^duration$|(cycles|instructions|requests|sectors|branches)$")


@lru_cache(maxsize=16384)
def kind_of(counter: str) -> Kind:
    """`count`, `ratio` or `resource`, going by the vendors' naming rules."""
    name = counter.lower()
    if name.startswith("inst:"):  # Oclgrind's, named after whatever the kernel calls.
        return "count"
    if _RESOURCE.search(name):
        return "resource"
    if "__" in name and name.endswith(".sum"):
        return "count"
    if _RATE.search(name) or (" " in name and not _COUNTED_LABEL.search(name)):
        return "ratio"
    return "count"


def is_whole(counter: str) -> bool:
    """Whether a counter of nvprof or rocprof counts events. Their derived ones can be fractions."""
    return "_" in counter and kind_of(counter) == "count" and not counter.upper().endswith("_SIZE")
