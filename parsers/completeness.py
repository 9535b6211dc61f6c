"""Signs, in a report's API calls, that its kernel table lacks launches."""

import re
from collections.abc import Sequence

from profcollect.parsers.record import Activity

_LAUNCH = re.compile(r"cu(da)?Launch(Cooperative)?Kernel|cudaLaunch(_|$)")
_GRAPH_LAUNCH = re.compile(r"cu(da)?GraphLaunch")
_CAPTURE = re.compile(r"cu(da)?StreamBeginCapture")


def missing_launches(launches: float, api_calls: Sequence[Activity]) -> str | None:
    """Why so many launches cannot be all that these calls made. A database is checked call by call."""
    made = [call.calls for call in api_calls if _LAUNCH.match(call.name)]
    # Calls that a graph captures launch nothing until the graph does.
    captures = any(_CAPTURE.match(call.name) for call in api_calls)
    if any(_GRAPH_LAUNCH.match(call.name) for call in api_calls):
        if launches < sum(made) + (not captures):
            return "the kernels inside its CUDA graphs are hidden; profile with --cuda-graph-trace=node"
    # Not the sum, since one launch can be listed under a runtime call and a driver call.
    elif launches < max(made, default=0) and not captures:
        return f"it lists {launches:,.0f} kernel launches for {max(made):,} launch calls, so some are missing"
    return None
