"""Watching a GPU's sensors while one timed process runs."""

import os
import statistics
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

from profcollect.model import DeviceState, Pass
from profcollect.runner.slots import CHOOSING_VARIABLES
from profcollect.runner.study import PlannedTarget

if TYPE_CHECKING:
    from profcollect.devices.sensors import Reading, Sensors

# Drivers refresh their sensors every 20 to 100 ms.
PERIOD_SECONDS = 0.05
# Starting CUDA or HIP takes longer than this, so a quicker process has not used the GPU.
_QUICKEST_NS = 20_000_000


class SensorWatcher:
    """One worker's view of the GPUs that its processes use."""

    def __init__(self) -> None:
        self._sensors: dict[object, Sensors | None] = {}
        self._idle_targets: set[str] = set()
        """Those whose last process left the GPU alone; asking the driver would cost more than they do."""

    @contextmanager
    def watching(self, target: PlannedTarget, env: Mapping[str, str], result: Pass) -> Iterator[None]:
        """Sets `result.device_state`, where the vendor's library is installed.

        Where nothing else could tell, a GPU that was free and then busy sets `result.used_gpu`.
        """
        assert target.device
        key = (target.device.model, target.device.selector, *map(env.get, CHOOSING_VARIABLES))
        if key not in self._sensors:
            from profcollect.devices.sensors import open_sensors

            self._sensors[key] = open_sensors(target.device, {**os.environ, **env})
        if (sensors := self._sensors[key]) and target.name not in self._idle_targets:
            with _polling(sensors, result):
                yield
        else:
            yield
        if result.metrics.keys() == {"wall_ns"} and result.metrics["wall_ns"] < _QUICKEST_NS:
            self._idle_targets.add(target.name)
        else:
            self._idle_targets.discard(target.name)


@contextmanager
def _polling(sensors: "Sensors", result: Pass) -> Iterator[None]:
    readings: list[Reading] = []
    ended = threading.Event()

    def poll() -> None:
        while not ended.wait(PERIOD_SECONDS):
            readings.append(sensors.read())

    # Asked while nothing of ours runs, since a container's process ids are not the driver's.
    others = sensors.processes()
    sensors.read()  # throttling that AMD counted before now is not this process's
    before = sensors.joules()
    thread = threading.Thread(target=poll, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
    after = sensors.joules()
    readings.append(sensors.read())
    state = result.device_state = _summarise(sensors.name, readings)
    state.estimates = dict(sensors.estimates)
    if before is not None and after is not None and after > before:
        state.readings["energy_j"] = after - before
    # Our previous process may linger in the list for a moment, but not through a whole pass.
    state.others = sorted(others and others & sensors.processes())
    if result.used_gpu is None and not state.others and result.role == "time":
        result.used_gpu = any(reading.is_busy for reading in readings) or None


def _summarise(source: str, readings: "list[Reading]") -> DeviceState:
    """Most of a short process is start-up, so the readings of a busy GPU stand for it where there are any."""
    busy = [reading for reading in readings if reading.is_busy]
    state = DeviceState(source)
    for name in ("gpu_clock_mhz", "memory_clock_mhz", "power_w", "temperature_c"):
        if values := [value for reading in busy or readings if (value := getattr(reading, name)) is not None]:
            state.readings[name] = statistics.median(values) if busy else max(values)
    state.throttled = list(dict.fromkeys(reason for reading in readings for reason in reading.throttled))
    return state
