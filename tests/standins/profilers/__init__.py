"""Synthetic profilers. They refuse what the real ones refuse, run the program, and write the real layouts.

They count the kernel that `model` describes, for each launch that the program logs in STANDIN_LAUNCH_LOG.
A launch may name its pushed range (`nvtx`), a `thread` other than that range's, and its start time (`at`).
STANDIN_GPU_ARCH is the chip, STANDIN_FAULT a comma list of things that go wrong, and STANDIN_OLD makes a
tool an early release. Each call is logged in `calls.jsonl` beside the executables.
"""

import json
import os
import sys
from pathlib import Path

HERE = Path(__file__).parent
NVIDIA = ("nsys", "ncu", "nvprof")
AMD = ("rocprofv3", "rocprofv2", "rocprof")


def install(folder, *tools):
    """Put executables of these names in a new folder below `folder`, and return it."""
    home = Path(folder).absolute() / "standin-profilers"
    home.mkdir(parents=True, exist_ok=True)
    for tool in tools:
        script = home / tool
        script.write_text(
            f'#!/bin/sh\nexec "{sys.executable}" -S "{HERE / "main.py"}" "{home}" {tool} "$@"\n'
        )
        script.chmod(0o755)
    return home


def with_profilers(env, folder, *tools):
    """`env` with these profilers first on its PATH."""
    return env | {"PATH": f"{install(folder, *tools)}{os.pathsep}{env.get('PATH', os.environ['PATH'])}"}


def calls(folder, tool):
    """The arguments of each call of a tool."""
    log = Path(folder) / "standin-profilers" / "calls.jsonl"
    entries = map(json.loads, log.read_text().splitlines()) if log.exists() else ()
    return [arguments for name, *arguments in entries if name == tool]
