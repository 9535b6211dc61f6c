"""What a compiler says that each kernel needs: registers, stack, spills and shared memory. No GPU is used."""

import re
import struct
from contextlib import suppress
from typing import Any

from profcollect.parsers.model import Record
from profcollect.parsers.names import short_name

RESOURCES = (
    "registers_per_thread", "local_memory_bytes", "spill_bytes", "shared_memory_bytes",
    "theoretical_occupancy",
)  # fmt: skip
PTXAS_LINE = re.compile(
    r"ptxas info\s*: (Compiling entry|Function properties|Used) .*|\d+ bytes stack frame.*"
)
_PTXAS_KERNEL = re.compile(
    r"Compiling entry function '(?P<symbol>\S+)' for '(?P<arch>\w+)'\n"
    r".*Function properties for (?P=symbol)\n"
    r"(?P<stack>\d+) bytes stack frame, "
    r"(?P<stores>\d+) bytes spill stores, (?P<loads>\d+) bytes spill loads\n"
    r".*Used (?P<registers>\d+) registers(?P<rest>.*)"
)
# An ELF note: the lengths of its name and content, the type NT_AMDGPU_METADATA, and the name.
_AMD_NOTE = re.compile(rb"\x07\0\0\0(....)\x20\0\0\0AMDGPU\0\0", re.DOTALL)

# By compute capability: the warps, the blocks and the KiB of shared memory that one SM holds.
_SM_LIMITS = {
    70: (64, 32, 96), 75: (32, 16, 64), 80: (64, 32, 164), 86: (48, 16, 100), 87: (48, 16, 164),
    89: (48, 24, 100), 90: (64, 32, 228), 100: (64, 32, 228), 120: (48, 24, 100),
}  # fmt: skip
# By chip: the waves and vector registers of one SIMD, the unit in which those are given out, and KiB of LDS.
_CU_LIMITS = {"gfx90a": (8, 512, 8, 64), "gfx942": (8, 512, 8, 64), "gfx950": (8, 512, 8, 160)}
_SIMDS_PER_CU, _WAVE, _WARP, _MOST_THREADS = 4, 64, 32, 1024
_MOST_SGPRS_FOR_8_WAVES = 100


def read_ptxas(log: str) -> list[Record]:
    """The kernels in the output of `ptxas -v`. Raises ValueError if the lines of two are mixed up."""
    text = "\n".join(line[0].strip() for line in PTXAS_LINE.finditer(log))
    records = []
    for kernel in _PTXAS_KERNEL.finditer(text):
        sizes = {
            name: int(size) for size, name in re.findall(r"(\d+) bytes (smem|cumulative)", kernel["rest"])
        }
        metrics = {
            "registers_per_thread": int(kernel["registers"]),
            "local_memory_bytes": max(int(kernel["stack"]), sizes.get("cumulative", 0)),
            "spill_bytes": int(kernel["stores"]),
            "shared_memory_bytes": sizes.get("smem", 0),
        }
        raw = {"spill_load_bytes": int(kernel["loads"])}
        records.append(_record(kernel["symbol"], kernel["arch"], metrics, raw, "ptxas -v"))
    if len(records) < text.count("Compiling entry"):
        raise ValueError("the lines that ptxas printed for several kernels are mixed up; build without -j")
    return records


def read_code_objects(data: Any) -> list[Record]:
    """The kernels of each uncompressed AMD code object in the bytes of a program, library or object."""
    from msgspec import DecodeError, msgpack

    records = []
    for note in _AMD_NOTE.finditer(data):
        with suppress(DecodeError, KeyError, TypeError):  # the same bytes may occur by chance
            metadata = msgpack.decode(data[note.end() : note.end() + struct.unpack("<I", note[1])[0]])
            arch = metadata["amdhsa.target"].partition("--")[2].partition(":")[0]
            records += [_amd_kernel(kernel, arch) for kernel in metadata["amdhsa.kernels"]]
    return records


def _amd_kernel(kernel: dict[str, Any], arch: str) -> Record:
    spilled = kernel.get(".vgpr_spill_count", 0)
    metrics = {
        "registers_per_thread": kernel[".vgpr_count"],
        "local_memory_bytes": kernel[".private_segment_fixed_size"],
        "spill_bytes": 4 * spilled,
        "shared_memory_bytes": kernel[".group_segment_fixed_size"],
    }
    names = ("sgpr_count", "vgpr_spill_count", "sgpr_spill_count", "max_flat_workgroup_size")
    raw = {name: kernel[f".{name}"] for name in names if f".{name}" in kernel}
    record = _record(kernel[".name"], arch, metrics, raw, "the code object's metadata")
    return record.as_estimate(["spill_bytes"], "4 bytes for each spilled register") if spilled else record


def _record(symbol: str, arch: str, metrics: dict[str, Any], raw: dict[str, Any], source: str) -> Record:
    sources = dict.fromkeys(metrics, source)
    return Record(
        kernel=symbol, short_name=short_name(symbol), device=arch, metrics=metrics, raw=raw, sources=sources
    )


def as_launched(record: Record, block: tuple[int, int, int], dynamic_shared_bytes: int) -> Record:
    """The kernel with its dynamic shared memory, and its theoretical occupancy at this block size."""
    arch, threads = record.device or "", block[0] * block[1] * block[2]
    shared = int(record.metrics["shared_memory_bytes"]) + dynamic_shared_bytes
    registers = int(record.metrics["registers_per_thread"])
    update: dict[str, Any] = {"block": block, "metrics": record.metrics | {"shared_memory_bytes": shared}}
    if (capability := int(re.sub(r"\D", "", arch) or 0) if arch.startswith("sm_") else 0) in _SM_LIMITS:
        occupancy = nvidia_occupancy(capability, threads, registers, shared)
    elif arch in _CU_LIMITS:
        occupancy = amd_occupancy(arch, threads, registers, int(record.raw.get("sgpr_count", 0)), shared)
    else:
        withheld = {"theoretical_occupancy": f"the limits of {arch} are not known"}
        return record.model_copy(update=update | {"withheld": withheld})
    fits = threads <= int(record.raw.get("max_flat_workgroup_size", _MOST_THREADS))
    update["metrics"]["theoretical_occupancy"] = occupancy if fits else 0.0
    update["sources"] = record.sources | {"theoretical_occupancy": f"{threads} threads per block on {arch}"}
    return record.model_copy(update=update)


def _up(value: int, unit: int) -> int:
    return -(-max(value, 1) // unit) * unit


def nvidia_occupancy(capability: int, threads: int, registers: int, shared_bytes: int) -> float:
    most_warps, most_blocks, shared_kib = _SM_LIMITS[capability]
    warps = _up(threads, _WARP) // _WARP
    by_registers = 4 * (16384 // _up(_WARP * registers, 256)) // warps
    # From sm_80 on, the driver takes a kilobyte of each block's shared memory.
    allocated = _up(shared_bytes + 1024, 128) if capability >= 80 else _up(shared_bytes, 256)
    blocks = min(most_blocks, most_warps // warps, by_registers, shared_kib * 1024 // allocated)
    return blocks * warps / most_warps


def amd_occupancy(arch: str, threads: int, registers: int, sgprs: int, shared_bytes: int) -> float:
    most_waves, vgprs, unit, lds_kib = _CU_LIMITS[arch]
    waves = _up(threads, _WAVE) // _WAVE
    per_simd = min(most_waves - (sgprs > _MOST_SGPRS_FOR_8_WAVES), vgprs // _up(registers, unit))
    blocks = min(_SIMDS_PER_CU * per_simd // waves, lds_kib * 1024 // _up(shared_bytes, 512))
    return blocks * waves / (_SIMDS_PER_CU * most_waves)
