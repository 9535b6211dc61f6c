"""What a kernel runtime must provide, and the checks that all runtimes share.

Each runtime is one module of this package, with a class named in RUNTIMES.
"""

import re
from collections.abc import Mapping, Sequence
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

if TYPE_CHECKING:
    from numpy.typing import NDArray


Launch = dict[str, Any]
"""`name`, `blocks` and `threads` (three numbers each), and `args`: {buffer} or {value, dtype}.

It may also hold `dynamic_shared_bytes`.
"""


class Unsupported(Exception):
    """The device cannot run this case: too large a block, a missing feature, too little memory."""


class KernelError(Exception):
    """The case failed for a reason that a traceback would not make clearer, such as a compiler's error."""


class WrongAnswer(Exception):
    """A result differs from its reference, or a function's check failed."""


class Program(NamedTuple):
    """What to compile, with the launches that will follow, so that they can be checked against it."""

    source: str
    launches: Sequence[Launch]
    defines: Mapping[str, str] = {}
    options: Sequence[str] = ()
    features: Sequence[str] = ()
    dtypes: Mapping[str, str] = {}
    """Each buffer's dtype. A buffer that is left out may be passed to any pointer."""


class Stamps(NamedTuple):
    """One iteration's timestamps, in ns. The host's and the device's clocks have different origins."""

    began: int
    queued: int
    finished: int
    """By the host: before the first launch was queued, after the last was, and after the wait."""
    launches: Sequence[tuple[float, float]]
    """By the device: the start and end of each launch."""

    @property
    def host_ns(self) -> int:
        return self.finished - self.began

    @property
    def launches_ns(self) -> list[float]:
        """Each launch's time, less any part that an earlier one covers, so that overlap counts once."""
        times, covered = [], float("-inf")
        for start, end in self.launches:
            times.append(float(max(end - max(start, covered), 0)))
            covered = max(covered, end)
        return times

    @property
    def start(self) -> float:
        return min(start for start, _ in self.launches)

    @property
    def end(self) -> float:
        return max(end for _, end in self.launches)


class RuntimeInfo(NamedTuple):
    runtime_class: str
    module: str
    """The Python package that it needs."""
    remedy: str
    """How to install it."""
    suffixes: tuple[str, ...]
    """Source files that are for this runtime. A file that no runtime claims is portable C."""


# In the order that `runtime: auto` tries them.
RUNTIMES = {
    "cuda": RuntimeInfo(
        "profcollect.kernels.cuda:Cuda",
        "cupy",
        "install profcollect's `cuda12` or `cuda13` extra, for the CUDA version that nvidia-smi shows",
        (".cu",),
    ),
    "hip": RuntimeInfo(
        "profcollect.kernels.hip:Hip",
        "hip",
        "install ROCm and profcollect's `hip` extra, with hip-python at the version of your ROCm",
        (".cu", ".hip"),
    ),
    "opencl": RuntimeInfo(
        "profcollect.kernels.opencl:OpenCL",
        "pyopencl",
        "install your GPU's OpenCL driver, or for the CPU, "
        "profcollect's `cpu` extra or `apt install pocl-opencl-icd`",
        (".cl",),
    ),
    "webgpu": RuntimeInfo(
        "profcollect.kernels.webgpu:WebGPU",
        "wgpu",
        "install profcollect's `webgpu` extra and a Vulkan driver; "
        "for the CPU, `apt install mesa-vulkan-drivers`",
        (".wgsl",),
    ),
}
PORTABLE = ("cuda", "hip", "opencl")
"""The runtimes that compile portable C, in the same order."""
PCI_VENDORS = {0x10DE: "nvidia", 0x1002: "amd"}
SIMULATOR = "simulator"
"""The device selector that picks Oclgrind's simulated device."""


class Runtime(Protocol):
    """A runtime opened on one device.

    Only `launch` and `flush_cache` may start kernels, since a profiler would count any others.
    """

    PROBE: ClassVar[str]
    """The source of a kernel `probe` whose thread i writes i + 1 to element i of its int32 buffer."""

    times_include_latency: bool
    """Whether the host's delay in queueing a launch ends up in its device time, unless `held`."""
    timers_slow_the_host: bool
    """Whether the device's timers add to the host's time of a launch, unless `bare`."""

    cache_bytes: int
    """The size of its last-level cache, or 0 if that is unknown."""

    def __init__(self, selector: str) -> None: ...

    @staticmethod
    def devices() -> list[dict[str, Any]]:
        """The fields of a `Device` for each one that may be timed, best first."""

    def features(self) -> set[str]: ...

    def compile(self, program: Program) -> None: ...

    def write(self, name: str, array: "NDArray[Any]") -> None:
        """Copy to the buffer of this name, allocating it the first time."""

    def read(self, name: str, into: "NDArray[Any]") -> None: ...

    def launch(self, *, held: bool = False, bare: bool = False) -> Stamps:
        """Run the program's launches in order and wait. The host's timestamps cover only that.

        `held` keeps the device busy with a kernel of our own until all are queued, which hides the queueing
        delay. A profiler would count that kernel. `bare` allows leaving out the device's timers.
        """

    def flush_cache(self) -> None: ...

    def release(self) -> None:
        """Free its device memory, since the process may go on to other kernels."""


def dynamic_shared_bytes(launch: Launch) -> int:
    return int(launch.get("dynamic_shared_bytes", 0))


def check_shared_memory(needed: int, limit: int) -> None:
    if needed > limit:
        raise Unsupported(f"{needed:,} bytes of shared memory per block, and the device allows {limit:,}")


def mismatched_arguments(launch: Launch) -> str:
    given = ", ".join(argument.get("dtype", "buffer") for argument in launch["args"])
    return f"{launch['name']} does not take ({given}): check `args`, and name types as in uint64(n)"


def load_runtime(name: str) -> type[Runtime]:
    found: type[Runtime] = resolve_name(RUNTIMES[name].runtime_class)
    return found


class Element(NamedTuple):
    """The type that a kernel's parameter points to. Structs and `void` have none, and take any buffer."""

    number: str
    """A dtype's name, less the `u` of unsigned ones, or `bfloat16`."""
    is_vector: bool = False
    also: tuple[str, ...] = ()
    """More dtypes that it accepts, because the kernel's language has no type for them."""


def _kind_and_bits(name: str) -> tuple[str, int]:
    kind, bits = re.split(r"(?<=\D)(?=\d)", name.removeprefix("u"))
    return ("float", int(bits) // 2) if kind == "complex" else (kind, int(bits))


def fits(element: Element, dtype: str) -> bool:
    """Whether a buffer of this dtype may be passed as a pointer to `element`."""
    (kind, bits), (given_kind, given_bits) = _kind_and_bits(element.number), _kind_and_bits(dtype)
    if (kind, bits) == (given_kind, given_bits) or bits == 8:  # a pointer to bytes accepts any buffer
        return True
    if dtype in element.also:
        return True
    if bits == given_bits == 16:  # 16-bit floats are often passed as 16-bit integers
        return "int" in (kind, given_kind)
    if kind != "int":
        return False
    # Words are read whole and then unpacked, or joined in pairs where a device has no 64-bit integers.
    is_wide_load = element.is_vector and (given_bits == 16 or (given_kind, given_bits) == ("int", 2 * bits))
    return given_bits == 8 or is_wide_load


def buffer_fault(program: Program, launch: Launch, index: int, element: Element) -> KernelError | None:
    """The error to raise if the launch's argument at `index` does not fit a pointer to `element`.

    No driver checks this. With the wrong type, a kernel reads other numbers than it was given.
    """
    name = launch["args"][index].get("buffer")
    if name not in program.dtypes or fits(element, dtype := program.dtypes[name]):
        return None
    kind, bits = _kind_and_bits(element.number)
    declared = f"{bits}-bit integers" if kind == "int" else element.number
    wanted = {"int": f"int{bits} or uint{bits}", "bfloat": "uint16"}.get(kind, element.number)
    return KernelError(
        f"buffer {name} is {dtype}, and {launch['name']} takes it as {declared}: "
        f"set its `dtype` to {wanted}, or change the kernel's type"
    )
