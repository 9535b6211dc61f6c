"""Compiling a `kernel` target without a GPU, for `run --compile-only`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from profcollect.kernels.runtime import KernelError, Program, Unsupported, dynamic_shared_bytes
from profcollect.kernels.sources import inlined
from profcollect.parsers.model import Record
from profcollect.parsers.resources import as_launched, read_code_objects, read_ptxas


def compiled_kernels(harness_input: Mapping[str, Any]) -> list[dict[str, Any]]:
    """A record for each distinct launch. The input's `selector` is the architecture."""
    source = inlined(Path(harness_input["folder"], harness_input["source"]))
    keys = ("launches", "defines", "options", "features")
    program, arch = Program(source, *(harness_input[key] for key in keys)), harness_input["selector"]
    records, symbols = (_by_nvrtc if harness_input["runtime"] == "cuda" else _by_hiprtc)(program, arch)
    by_symbol = {record.kernel: record for record in records}
    if missing := [name for name, symbol in symbols.items() if symbol not in by_symbol]:
        raise KernelError(
            f"the compiler gave no figures for {missing[0]}; PTX has none, so name an sm_ target"
        )
    shapes = dict.fromkeys(
        (launch["name"], tuple(launch["threads"]), dynamic_shared_bytes(launch))
        for launch in program.launches
    )
    return [
        as_launched(by_symbol[symbols[name]], block, shared).model_dump(exclude_defaults=True)
        | {"kernel": name}
        for name, block, shared in shapes
    ]


def _by_nvrtc(program: Program, arch: str) -> tuple[list[Record], dict[str, str]]:
    from profcollect.kernels.cuda import build

    capability, log = int("".join(filter(str.isdecimal, arch)) or 0), list[str]()
    _check_features(program, {f"sm_{number}" for number in range(30, capability + 1)}, arch)
    if not any(option.startswith(("-arch", "--gpu-architecture")) for option in program.options):
        program = program._replace(options=[f"--gpu-architecture={arch}", *program.options])
    _, symbols = build(program, capability, log)
    return read_ptxas("".join(log)), symbols


def _by_hiprtc(program: Program, arch: str) -> tuple[list[Record], dict[str, str]]:
    from profcollect.kernels.hip import build

    _check_features(
        program, {arch.partition(":")[0], "wave64" if arch.startswith("gfx9") else "wave32"}, arch
    )
    code, symbols = build(program, arch)
    return read_code_objects(code), {name: symbol.decode() for name, symbol in symbols.items()}


def _check_features(program: Program, known: set[str], arch: str) -> None:
    if missing := set(program.features) - known:
        raise Unsupported(f"{arch} lacks {', '.join(sorted(missing))}")
