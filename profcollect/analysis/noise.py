"""Signs that a case's time is unreliable: in its samples, and in the GPU's sensors."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from statistics import median

from profcollect.analysis.measured import add_samples
from profcollect.analysis.statistics import bounded_exp, median_interval
from profcollect.model import CaseData, MeasurementWarning
from profcollect.parsers.catalogue import CATALOGUE
from profcollect.quantities import format_quantity
from profcollect.results.journal import CaseState
from profcollect.spec.keys import Target

# With a standard deviation above this, the default five samples cannot show a change of 20%.
HIGH_SPREAD = 0.10
# A modified z-score (Iglewicz and Hoaglin). Their 3.5 flags clean samples too often where there are few.
OUTLIER_SCORE = 5.0
_SIGMAS_PER_MAD = 1.4826
# Fewer samples than this cannot show which of them is the outlier.
OUTLIER_SAMPLES = 5
# A sample this near the median is never an outlier, however steady the others are.
OUTLIER_DISTANCE = 0.10
# A first sample is slow at this multiple of the others' median, if it is also this many times their
# range above the slowest of them.
SLOW_FIRST, SLOW_FIRST_RANGES = 1.25, 2.0
# With fewer steps of the timer than this, one step is 5% of the time.
LEAST_TICKS = 20
# CUDA documents about half a microsecond for events; profilers' timestamps are finer.
HARNESS_TICK_NS, PROFILER_TICK_NS = 500, 100
# Starting and ending a process takes about a millisecond.
SHORTEST_WALL_NS = 5_000_000
SENSED = ("gpu_clock_mhz", "memory_clock_mhz", "temperature_c", "power_w", "energy_j")
NO_SENSORS = "no GPU's sensors gave it; they are read through nvidia-ml-py, or the amdsmi that ROCm includes"
_ENERGY = "the whole GPU during the whole process, start-up and idle power included"


def add_intervals(case: CaseData) -> None:
    for name, samples in case.samples.items():
        if interval := median_interval(samples):
            case.intervals[name] = interval


def add_noise_warnings(case: CaseData, target: Target) -> None:
    name = "duration_ns" if "duration_ns" in case.metrics else "wall_ns"
    samples = case.samples.get(name, ())
    if samples and min(samples) > 0:
        case.measurement_warnings += _variation_warnings(samples, target)
        case.measurement_warnings += _resolution_warnings(case, samples, target)
        case.measurement_warnings += _precision_warnings(case, name, target)


@lru_cache(maxsize=8)
def _time(nanoseconds: float) -> str:
    return format_quantity(float(nanoseconds), CATALOGUE["duration_ns"])


def _variation_warnings(samples: Sequence[float], target: Target) -> Iterator[MeasurementWarning]:
    """A sample that one warning explains is left out of the next test, so one cause gives one warning."""
    if len(samples) < 2 or max(samples) < min(samples) * (1 + OUTLIER_DISTANCE):
        return
    logs = [math.log(sample) for sample in samples]
    if warning := _slow_first(logs, target):
        yield warning
        logs = logs[1:]
    if far := _outliers(logs):
        are = "is an outlier" if len(far) == 1 else "are outliers"
        worst = max(far.values(), key=abs)
        text = (
            f"{len(far)} of {len(samples)} samples {are}, up to {bounded_exp(worst):.2f}x the median; "
            "stop other work on the machine, or raise `repeats`"
        )
        yield MeasurementWarning("outliers", text, abs(worst))
        logs = [value for index, value in enumerate(logs) if index not in far]
    if warning := _high_spread(logs, target):
        yield warning


def _slow_first(logs: list[float], target: Target) -> MeasurementWarning | None:
    first, *rest = logs
    slower = bounded_exp(first - median(rest))
    is_apart = first - max(rest) > SLOW_FIRST_RANGES * (max(rest) - min(rest))
    if len(rest) < 2 or slower < SLOW_FIRST or not is_apart:
        return None
    step = "raise `warmup`" if target.warmup else "set `warmup: 1`"
    text = f"the first sample took {slower:.1f}x as long as the rest, as with cold caches; {step}"
    return MeasurementWarning("slow_first", text, slower)


def _outliers(logs: list[float]) -> dict[int, float]:
    """By its index, how far each outlier lies from the median."""
    if len(logs) < OUTLIER_SAMPLES:
        return {}
    middle = median(logs)
    deviation = _SIGMAS_PER_MAD * median([abs(value - middle) for value in logs])
    reach = max(OUTLIER_SCORE * deviation, math.log1p(OUTLIER_DISTANCE))
    return {index: value - middle for index, value in enumerate(logs) if abs(value - middle) > reach}


def _high_spread(logs: list[float], target: Target) -> MeasurementWarning | None:
    values = [math.exp(value) for value in logs]
    mean = sum(values) / len(values)
    spread = math.sqrt(sum([(value - mean) ** 2 for value in values]) / (len(values) - 1)) / mean
    if spread <= HIGH_SPREAD:
        return None
    step = "" if target.repeats and target.repeats.precision else ", or raise `repeats`"
    text = (
        f"high spread: the samples' standard deviation is {spread:.0%} of their mean (limit "
        f"{HIGH_SPREAD:.0%}); stop other work on the machine{step}"
    )
    return MeasurementWarning("spread", text, spread)


def _resolution_warnings(
    case: CaseData, samples: Sequence[float], target: Target
) -> Iterator[MeasurementWarning]:
    if case.timing in (None, "wall"):
        if (wall := case.metrics.get("wall_ns", math.inf)) < SHORTEST_WALL_NS:
            yield MeasurementWarning(
                "resolution",
                f"the process took {_time(wall)}, too near the wall clock's resolution: under "
                f"{_time(SHORTEST_WALL_NS)}, much of it is start-up; give it more work, "
                "or time the work with `capture.duration`",
                SHORTEST_WALL_NS / max(wall, 1),
            )
        return
    if case.timing != "program":
        tick, step = PROFILER_TICK_NS, "use a larger size"
    elif target.in_harness:
        tick, step = HARNESS_TICK_NS, "use a larger size"
    else:
        tick, step = _common_step(samples), "print more digits, or time several `iterations` together"
    if (time := case.metrics["duration_ns"]) < LEAST_TICKS * tick:
        text = f"{_time(time)} is near the timer's resolution of about {_time(tick)}; {step}"
        yield MeasurementWarning("resolution", text, tick / time)


def _common_step(samples: Sequence[float]) -> int:
    """The step in which a program's timer seems to count, in ns; 0 where its figures show none."""
    whole = [round(sample) for sample in samples]
    # One round figure, or two with a large common factor, can be chance.
    if len(whole) < 3 or min(whole) < 1 or not all(map(math.isclose, whole, samples)):
        return 0
    if len(set(whole)) > 1:
        return math.gcd(*whole)
    digits = str(whole[0])
    return int(10 ** (len(digits) - len(digits.rstrip("0"))))


def _precision_warnings(case: CaseData, name: str, target: Target) -> Iterator[MeasurementWarning]:
    repeats = target.repeats
    if not (repeats and repeats.precision and name in case.intervals):
        return
    (low, high), count = case.intervals[name], len(case.samples[name])
    if (reached := (high - low) / 2 / case.metrics[name]) > repeats.precision:
        step = "`repeats.max`" if count >= repeats.max else "`repeats.max_time`, or `min` for a larger pilot"
        yield MeasurementWarning(
            "precision",
            f"{count} samples gave a precision of {reached:.1%}, short of the {100 * repeats.precision:g}% "
            f"asked for; raise {step}",
            reached / repeats.precision,
        )


def add_device_state(case: CaseData, stored: CaseState) -> None:
    """Add the sensors' readings as metrics, and warn of throttling and of other processes on the GPU."""
    states = [result.device_state for result in stored.results() if result.device_state]
    if not states:
        return
    for name in {name: None for state in states for name in state.readings}:
        if name not in case.metrics:  # the program may report its own
            values = [state.readings[name] for state in states if name in state.readings]
            what = _ENERGY if name == "energy_j" else "polled while the process ran"
            add_samples(case, name, values, f"{states[0].source}: {what}")
            if why := [state.estimates[name] for state in states if name in state.estimates]:
                case.mark_estimate(name, *why)
    of_all = f"of {len(states)} timed processes"
    if throttled := [state for state in states if state.throttled]:
        reasons = " and ".join(dict.fromkeys(reason for state in throttled for reason in state.throttled))
        clocks = [clock for state in throttled if (clock := state.readings.get("gpu_clock_mhz"))]
        at = f", running at as little as {min(clocks):,.0f} MHz" if clocks else ""
        text = (
            f"the GPU was throttled by {reasons} in {len(throttled)} {of_all}{at}; "
            "compare `gpu_clock_mhz` between cases, and let it cool or shorten the work"
        )
        case.measurement_warnings.append(MeasurementWarning("throttled", text, len(throttled) / len(states)))
    if shared := [state for state in states if state.others]:
        pids = sorted({pid for state in shared for pid in state.others})
        text = (
            f"another process (pid {', '.join(map(str, pids[:5]))}) was on the GPU in {len(shared)} "
            f"{of_all}; wait for it to end, or use another GPU"
        )
        case.measurement_warnings.append(MeasurementWarning("shared", text, len(shared) / len(states)))
