"""What a machine without a GPU can still show of its compiler and its profiler."""

import sys

from gpu_check.checker import Checker
from profcollect.tools import find_tool


def check_compiler(checker: Checker) -> None:
    check = "streams compiles"
    if not (nvcc := find_tool("nvcc")):
        checker.note(check, "skipped", "there is no nvcc")
        return
    ended = checker.command([str(nvcc), "-O3", "-arch=sm_80", "streams.cu", "-o", "streams"], 120)
    if ended.status == 0:
        checker.note(check, "pass", "with nvcc, for sm_80")
    else:
        checker.note(check, "skipped" if ended.status is None else "FAIL", ended.complaint)


def check_nsys(checker: Checker) -> None:
    """Without libdw, nsys ends well and leaves only a raw stream."""
    check = "nsys writes a report"
    if not (nsys := find_tool("nsys")):
        checker.note(check, "skipped", "there is no nsys")
        return
    options = ["--trace=nvtx", "--sample=none", "--cpuctxsw=none", "--export=sqlite", "--output=./empty"]
    ended = checker.command([str(nsys), "profile", *options, sys.executable, "-c", ""], 60)
    if (checker.work / "empty.sqlite").exists():
        checker.note(check, "pass", "and exports it to SQLite")
    else:
        hint = "; it needs the loopback interface up" * ("Network is unreachable" in ended.complaint)
        checker.note(check, "missed", ended.complaint + hint)
