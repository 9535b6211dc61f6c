"""What a GPU's sensors showed during a case's timed processes: metrics, and doubts about the times."""

from profcollect.analysis.measured import add_samples
from profcollect.model import CaseData, MeasurementWarning
from profcollect.results.journal import CaseState

SENSED = ("gpu_clock_mhz", "memory_clock_mhz", "temperature_c", "power_w", "energy_j")
NO_SENSORS = "no GPU's sensors gave it; they are read through nvidia-ml-py, or the amdsmi that ROCm includes"
_ENERGY = "the whole GPU during the whole process, start-up and idle power included"


def add_device_state(case: CaseData, stored: CaseState) -> None:
    states = [result.device_state for result in stored.results() if result.device_state]
    if not states:
        return
    for name in {name: None for state in states for name in state.readings}:
        if name not in case.metrics:  # the program may report its own
            values = [state.readings[name] for state in states if name in state.readings]
            what = _ENERGY if name == "energy_j" else "polled while the process ran"
            doubts = dict.fromkeys(state.estimates[name] for state in states if name in state.estimates)
            add_samples(case, name, values, "; ".join([f"{states[0].source}: {what}", *doubts]))
            case.estimates += [name] * bool(doubts)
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
