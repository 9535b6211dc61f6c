"""Which files, and which of their tables, belong together."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

T = TypeVar("T")

_REPORT = re.compile(
    r"(?:[._](?:cuda_(?:gpu|api|kern)_\w+|gpu\w*(?:sum|trace)|nvtx_?\w*sum|\w{0,10}stats|kernel_trace|\w+_(?:api|copy)_trace|results))?"
    r"\.[\w-]+(?:\.gz)?$"
)


def grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def run_of(file: str) -> str:
    """A file's name less what tells one report of a run from another."""
    return _REPORT.sub("", file)
