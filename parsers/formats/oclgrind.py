"""Oclgrind's instruction counts, one block per launch among the program's own output."""

import re
from collections import Counter

import numpy as np

from profcollect.parsers.formats import Format, TextReader
from profcollect.parsers.scan import Scan
from profcollect.parsers.table import Label, Table

_FIRST_LINE = re.compile(r"Instructions executed for kernel '([^']*)':\s*$")
_COUNT = re.compile(r"\s*(\d[\d,.'\u2019\u00a0\u202f\ufffd ]{0,30}) - (\S.*)")
_BYTES = re.compile(r" \([^()]* bytes\)\s*$")
_BARE = ("fadd", "fsub", "fmul", "fdiv")
_INTRINSIC = re.compile(r"call llvm\.(?:fmuladd|fma)\.(?:v(\d{1,2}))?f(16|32|64)\b")
_BUILTIN = re.compile(r"call _Z3(fma|mad|dot)(?:Dv(\d{1,2})_)?(f|d|Dh)")
_BITS = {"Dh": "16", "f": "32", "d": "64"}
# Address space 1 is global memory.
_VECTOR_ACCESS = re.compile(r"call _Z\d+v(load|store)\w*PU3AS1")
_BULK_ACCESS = re.compile(r"call (?:llvm\.mem(?:cpy|move|set)\S*p1|_Z\d+async_work_group)")
SOURCES = {
    "thread_instructions": "all LLVM instructions",
    "global_loads": "load global + vload calls",
    "global_stores": "store global + vstore calls",
} | {
    f"flops_fp{bits}": "2 * lanes * fused multiply-adds + fadd + fsub + fmul + fdiv"
    for bits in _BITS.values()
}


def _read(scan: Scan, first: re.Match[str]) -> None:
    """Read every launch from here to the end of the file."""
    launches: list[tuple[str, Counter[str]]] = [(first[1], Counter())]
    inside = True
    scan.headers += 1
    for line in scan.lines:
        if following := _FIRST_LINE.search(line):
            launches.append((following[1], Counter()))
            inside = True
        elif inside and (count := _COUNT.match(line)):
            launches[-1][1][_BYTES.sub("", count[2]).strip()] += int(re.sub(r"\D", "", count[1]))
        elif not line.strip():
            inside = inside and (scan.lines.unfinished or not launches[-1][1])
        elif not inside:
            scan.note(line)
    if inside:
        # Counts come largest first, so a block without its closing blank line may lack any of the rest.
        name = launches.pop()[0]
        scan.found.lacks_launches(f"the counts of the last launch of {name} are cut short and left out")

    table = Table.of((Label(name) for name, _ in launches), "counts")
    rows = [_metrics(counts) for _, counts in launches]
    for name, source in SOURCES.items():
        table.put(name, [row[name][0] for row in rows], source)
        reason = "bare operations have no type or width" if "flops" in name else "bulk copies are not counted"
        table.mark_estimate(name, np.array([row[name][1] for row in rows], dtype=bool), reason)
    for name in dict.fromkeys(name for _, counts in launches for name in counts):
        # The simulator lists all that ran, so here alone an absent count is 0.
        table.raw[f"inst:{name}"] = np.array([counts[name] for _, counts in launches], dtype=float)
    scan.found.add(table)


def _metrics(counts: Counter[str]) -> dict[str, tuple[int, bool]]:
    """Each metric's value, and whether it is an estimate."""
    accesses = {"load": counts["load global"], "store": counts["store global"]}
    flops: Counter[str] = Counter()
    for name, count in counts.items():
        if intrinsic := _INTRINSIC.match(name):
            flops[intrinsic[2]] += 2 * int(intrinsic[1] or 1) * count
        elif builtin := _BUILTIN.match(name):
            flops[_BITS[builtin[3]]] += (2 * int(builtin[2] or 1) - (builtin[1] == "dot")) * count
        elif access := _VECTOR_ACCESS.match(name):
            accesses[access[1]] += count
    # A bare `fadd` shows neither type nor width: count one FLOP, in the kernel's commonest precision.
    bare = sum(counts[name] for name in _BARE)
    commonest = flops.most_common(1)[0][0] if flops else "32"
    flops[commonest] += bare
    bulk = any(_BULK_ACCESS.match(name) for name in counts)
    return {
        "thread_instructions": (counts.total(), False),
        "global_loads": (accesses["load"], bulk),
        "global_stores": (accesses["store"], bulk),
    } | {f"flops_fp{bits}": (flops[bits], bare > 0 and bits == commonest) for bits in _BITS.values()}


FORMAT = Format("oclgrind", texts=[TextReader(_FIRST_LINE.search, _read)])
