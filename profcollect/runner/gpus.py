"""GPUs during a run: pinning workers to them, locking them, and watching their use and their sensors."""

import fcntl
import os
import re
import statistics
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from profcollect.devices.discovery import (
    HIP_VARIABLES,
    OPENCL_VARIABLE,
    ROCR_VARIABLE,
    gpu_uuids,
    pinned_to,
    rocr_entry,
    visibility_variable,
)
from profcollect.errors import ProfcollectError
from profcollect.model import Device, DeviceState, Pass
from profcollect.runner.plan import PlannedTarget
from profcollect.runner.process import TOKEN_VARIABLE, Stop, last_pid

if TYPE_CHECKING:
    from profcollect.devices.sensors import Reading, Sensors

VISIBILITY_VARIABLES = (*HIP_VARIABLES, ROCR_VARIABLE)
CHOOSING_VARIABLES = (*VISIBILITY_VARIABLES, OPENCL_VARIABLE, "CUDA_DEVICE_ORDER")
"""Environment variables that select a process's GPU."""
_MOST_DEVICES = 256


class Slot(NamedTuple):
    id: str
    """The value of the visibility variable."""
    env: dict[str, str]
    model: str
    physical: str
    """Its name on this machine, whatever subset a process sees."""


def physical_name(gpu: Device, env: Mapping[str, str]) -> str:
    return _physical_names([gpu], env)[0]


def _physical_names(gpus: Sequence[Device], env: Mapping[str, str]) -> list[str]:
    """UUIDs where there are any, since under Slurm's cgroups each job's first GPU has index 0."""
    uuids = gpu_uuids(env)
    return [
        uuids.get(gpu.selector)
        or (
            rocr_entry(gpu.selector, visibility_variable(gpu, env), env)
            if gpu.vendor == "amd"
            else gpu.selector
        )
        for gpu in gpus
    ]


def choose_slots(wanted: str, gpus: Sequence[Device], env: Mapping[str, str]) -> list[Slot]:
    """`wanted` counts from 0 within the GPUs that are already visible."""
    if gpus:
        variable = visibility_variable(gpus[0], env)
        visible = [
            Slot(gpu.selector, pinned_to(gpu, env), gpu.name, physical)
            for gpu, physical in zip(gpus, _physical_names(gpus, env), strict=True)
        ]
    else:
        # No vendor's tool is there to ask. HIP reads CUDA's variable too, so that one serves both.
        variable = next((name for name in VISIBILITY_VARIABLES if name in env), "CUDA_VISIBLE_DEVICES")
        if wanted == "all" and variable not in env:
            raise ProfcollectError("--devices all: neither nvidia-smi nor rocminfo lists a GPU")
        listed = env[variable].split(",") if variable in env else map(str, range(_MOST_DEVICES))
        tokens = [token.strip() for token in listed if token.strip()]
        visible = [Slot(token, {variable: token}, "", rocr_entry(token, variable, env)) for token in tokens]
    parts = (
        [str(index) for index in range(len(visible))]
        if wanted == "all"
        else wanted.replace(" ", "").split(",")
    )
    if not visible:
        raise ProfcollectError(f"--devices {wanted}: {variable} leaves no GPU visible")
    for part in parts:
        if not (part.isascii() and part.isdecimal()):
            raise ProfcollectError(f"--devices {wanted}: give numbers such as 0,1,2, or all")
        if int(part) >= len(visible):
            within = f" within {variable}={env[variable]}" if variable in env else ""
            raise ProfcollectError(
                f"--devices {wanted}: the visible GPUs are numbered 0 to {len(visible) - 1}{within}"
            )
    slots = [visible[int(part)] for part in parts]
    if len({slot.id for slot in slots}) < len(slots):
        raise ProfcollectError(f"--devices {wanted}: a GPU is named twice")
    return slots


FOLDER_VARIABLE = "PROFCOLLECT_LOCK_DIR"
_POLL_SECONDS = 0.05


class GpuLocks:
    """One worker's lock, taken for each pass. The system releases it however the process ends."""

    def __init__(
        self, gpu: str | None, stop: Stop, warn: Callable[[str], None], *, always: bool = False
    ) -> None:
        """`gpu` names the worker's GPU on this machine. With `always`, every pass is taken to use it."""
        self._gpu, self._stop, self._warn, self._always = gpu, stop, warn, always
        self._has_warned = False

    def is_needed(self, device: Device | None) -> bool:
        uses_gpu = self._always or (device is not None and device.kind == "gpu")
        # Inside another profcollect's pass, that one holds the lock for us.
        return uses_gpu and TOKEN_VARIABLE not in os.environ

    @contextmanager
    def held(self, device: Device | None) -> Iterator[None]:
        gpu = self._gpu or (device.name if device else "")
        # Not TMPDIR, which differs between users and jobs.
        path = Path(
            os.environ.get(FOLDER_VARIABLE, "/tmp"), f"profcollect-{re.sub(r'[^A-Za-z0-9-]', '_', gpu)}.lock"
        )
        file = None
        try:
            try:
                file = _open(path)
                while not _try_lock(file):
                    self._warn_once(f"waiting for GPU {gpu}, on which another profcollect is measuring")
                    self._stop.wait(_POLL_SECONDS)
            except OSError as error:
                self._warn_once(
                    f"cannot lock {path} ({error.strerror}), so another profcollect could share the GPU"
                )
            yield
        finally:
            if file is not None:
                os.close(file)

    def _warn_once(self, text: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            self._warn(text)


def _open(path: Path) -> int:
    # Another user's file in /tmp can be opened, but not with O_CREAT.
    with suppress(FileExistsError):
        file = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_EXCL)
        os.fchmod(file, 0o444)
        return file
    return os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)


def _try_lock(file: int) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


# NVIDIA's, ROCm's, those of Vulkan and OpenCL on any other GPU, and that of WSL.
DEVICE_FILE = re.compile(r"/dev/(nvidia\d+|nvidia-uvm|kfd|dri/renderD\d+|dxg)")
# These have their work done by processes that are not their children.
_CLIENTS = {b"docker", b"podman", b"nerdctl", b"kubectl", b"ssh", b"srun", b"sbatch", b"sudo", b"doas"}
# The longer pause is meant to be shorter than a runtime's start, so that a late, short use is seen.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.01, 0.04


class GpuFileWatcher:
    """Looks at one pass's processes from a thread, until it has seen a device file."""

    def __init__(self) -> None:
        self._used: bool | None = False
        self._ours: set[int] = set()
        self._others: dict[int, set[int]] = {}
        """By leader, the processes found not to be its own."""
        self._leader = 0
        self._ended = threading.Event()
        self._thread: threading.Thread | None = None

    def watch(self, leader: int) -> None:
        """Take up a process that leads a session."""
        self._leader = leader
        if self._thread is None:
            self._thread = threading.Thread(target=self._poll, daemon=True)
            self._thread.start()

    def finish(self) -> bool | None:
        """None if no file was seen, and some of the work was out of sight."""
        if self._thread:
            self._ended.set()
            self._thread.join()
        return self._used

    def _poll(self) -> None:
        if not Path("/proc/self/fd").is_dir():
            self._used = None
            return
        start = time.monotonic()
        while not any(map(self._holds_a_device, self._processes())):
            if self._ended.wait(min(_SHORTEST_PAUSE + (time.monotonic() - start) / 4, _LONGEST_PAUSE)):
                return
        self._used = True

    def _processes(self) -> set[int]:
        leader = self._leader
        others = self._others.setdefault(leader, set())
        pids = {int(name) for name in os.listdir("/proc") if name.isdecimal()}  # noqa: PTH208
        if leader <= (last := last_pid()):  # else the ids have wrapped round, or the system does not tell
            pids = {pid for pid in pids if leader <= pid <= last}
        self._ours &= pids
        for pid in sorted(pids - others, key=lambda pid: (pid < leader, pid)):  # parents first
            try:
                head, _, rest = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")
                _, parent, _, session, *_ = rest.split()
            except (OSError, ValueError):  # it has just ended
                continue
            if pid in self._ours or int(session) == leader or int(parent) in self._ours:
                self._ours.add(pid)
                if head.partition(b"(")[2] in _CLIENTS:
                    self._used = None
            else:
                others.add(pid)
        return self._ours

    def _holds_a_device(self, pid: int) -> bool:
        try:
            descriptors = list(Path(f"/proc/{pid}/fd").iterdir())
        except PermissionError:
            # Linux also refuses this for a process that is ending, which has no program any more.
            if _has_a_program(pid):
                self._used = None
            return False
        except OSError:
            return False
        return any(DEVICE_FILE.fullmatch(_target(link)) for link in descriptors)


def _has_a_program(pid: int) -> bool:
    try:
        return bool(Path(f"/proc/{pid}/cmdline").read_bytes())
    except OSError:
        return False


def _target(link: Path) -> str:
    try:
        return str(link.readlink())
    except OSError:  # closed since the listing
        return ""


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
    def watching(
        self, target: PlannedTarget, env: Mapping[str, str], result: Pass, own: int | None = None
    ) -> Iterator[None]:
        """Sets `result.device_state`, where the vendor's library is installed. `own` is our waiting harness.

        Where nothing else could tell, a GPU that was free and then busy sets `result.used_gpu`.
        """
        assert target.device
        key = (target.device.model, target.device.selector, *map(env.get, CHOOSING_VARIABLES))
        if key not in self._sensors:
            from profcollect.devices.sensors import open_sensors

            self._sensors[key] = open_sensors(target.device, {**os.environ, **env})
        if (sensors := self._sensors[key]) and target.name not in self._idle_targets:
            with _polling(sensors, result, own):
                yield
        else:
            yield
        if result.metrics.keys() == {"wall_ns"} and result.metrics["wall_ns"] < _QUICKEST_NS:
            self._idle_targets.add(target.name)
        else:
            self._idle_targets.discard(target.name)


@contextmanager
def _polling(sensors: "Sensors", result: Pass, own: int | None) -> Iterator[None]:
    readings: list[Reading] = []
    ended = threading.Event()

    def poll() -> None:
        while not ended.wait(PERIOD_SECONDS):
            readings.append(sensors.read())

    # A container's process ids are not the driver's, so a lone process is taken to be our harness.
    others = sensors.processes()
    if own is not None:
        others = others - {own} if own in others or len(others) > 1 else set()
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
