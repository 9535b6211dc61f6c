"""What the benchmarks share: commands measured side by side, with bytecode caching on."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from profcollect.runner.scheduler import RoundOrder

PROFCOLLECT = [sys.executable, "-c", "from profcollect.cli.app import main; main()"]
Clock = Callable[[Sequence[str]], float]


class Cost(NamedTuple):
    seconds: float
    megabytes: float


@contextmanager
def scratch() -> Iterator[Path]:
    """An empty working folder, and an environment that caches bytecode there."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = f"{folder}/bytecode"
        os.environ["PROFCOLLECT_LOCK_DIR"] = folder
        os.chdir(folder)
        yield Path(folder)


def cost(command: Sequence[str]) -> Cost:
    """Wall time and peak memory. A failure ends the benchmark, since its time would mean nothing."""
    with tempfile.TemporaryFile() as errors:
        start = time.perf_counter()
        child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=errors)
        _, child.returncode, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        if child.returncode:
            errors.seek(0)
            sys.exit(f"{command} failed:\n{errors.read().decode(errors='replace')[-2000:]}")
    return Cost(seconds, usage.ru_maxrss / 1024)


def wall_seconds(command: Sequence[str]) -> float:
    return cost(command).seconds


def in_rounds(
    commands: Mapping[str, Sequence[str]], rounds: int, clock: Clock = wall_seconds
) -> list[dict[str, float]]:
    """Each command's seconds in each interleaved round, after one that fills the caches."""
    times, order, round_order = [], list(commands), RoundOrder()
    for _ in range(rounds + 1):
        times.append({name: clock(commands[name]) for name in order})
        order = round_order.after(order)
    return times[1:]


def side_by_side(
    commands: Mapping[str, Sequence[str]], rounds: int, clock: Clock = wall_seconds
) -> dict[str, float]:
    """Median seconds over such rounds."""
    times = in_rounds(commands, rounds, clock)
    return {name: statistics.median(each[name] for each in times) for name in commands}
