"""What a machine without a GPU can still show of its compiler and its profiler."""

import sys

from gpu_check.rig import Rig
from profcollect.tools import find_tool


def check_compiler(rig: Rig) -> None:
    check = "streams compiles"
    if not (nvcc := find_tool("nvcc")):
        rig.note(check, "skipped", "there is no nvcc")
        return
    ended = rig.command([str(nvcc), "-O3", "-arch=sm_80", "streams.cu", "-o", "streams"], 120)
    if ended.status == 0:
        rig.note(check, "pass", "with nvcc, for sm_80")
    else:
        rig.note(check, "skipped" if ended.status is None else "FAIL", ended.complaint)


def check_nsys(rig: Rig) -> None:
    """Without libdw, nsys ends well and leaves only a raw stream."""
    check = "nsys writes a report"
    if not (nsys := find_tool("nsys")):
        rig.note(check, "skipped", "there is no nsys")
        return
    options = ["--trace=nvtx", "--sample=none", "--cpuctxsw=none", "--export=sqlite", "--output=./empty"]
    ended = rig.command([str(nsys), "profile", *options, sys.executable, "-c", ""], 60)
    if (rig.work / "empty.sqlite").exists():
        rig.note(check, "pass", "and exports it to SQLite")
    else:
        hint = "; it needs the loopback interface up" * ("Network is unreachable" in ended.complaint)
        rig.note(check, "missed", ended.complaint + hint)
