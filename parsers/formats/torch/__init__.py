"""PyTorch profiler traces: the Chrome trace JSON that its Kineto library writes."""

import re

from profcollect.parsers.formats import FileReader, Format
from profcollect.parsers.source import Source
from profcollect.parsers.table import Contents

_START = re.compile(
    r'\s*(\{.*"(traceEvents|deviceProperties|distributedInfo)"\s*:|\[\s*\{[^\[\]]*"ph"\s*:)', re.DOTALL
)


def _read(source: Source) -> Contents:
    from profcollect.parsers.formats.torch import trace  # Other formats need no msgspec.

    return trace.read(source)


FORMAT = Format("torch", files=[FileReader(lambda source: _START.match(source.start_text), _read)])
