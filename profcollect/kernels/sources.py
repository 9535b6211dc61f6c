"""Loading the user's source files: kernels with their local headers, and Python's `file.py:name`."""

import importlib.util
import inspect
import os
import re
import sys
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from profcollect.kernels.runtime import KernelError

_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*"([^"\n]+)".*$', re.MULTILINE)
_ONCE = re.compile(r"^[ \t]*#[ \t]*pragma[ \t]+once\b", re.MULTILINE)

# So that one parameter can set both a buffer's `dtype` and a type in the source.
C_TYPES = {
    "float16": "half", "float32": "float", "float64": "double",
    "complex64": "float2", "complex128": "double2",
    "int8": "signed char", "int16": "short", "int32": "int", "int64": "long long",
    "uint8": "unsigned char", "uint16": "unsigned short", "uint32": "unsigned int",
    "uint64": "unsigned long long",
}  # fmt: skip


def prelude(defines: Mapping[str, str], types: Mapping[str, str]) -> str:
    """A #define for each of `defines`. A value that names a dtype becomes its type in `types`."""
    return "".join(f"#define {name} {types.get(value, value)}\n" for name, value in defines.items())


def inlined(path: Path, marks_lines: bool = True, parents: tuple[Path, ...] = ()) -> str:
    """The source with its local headers pasted in, so that no compiler's cache can miss an edit to one."""
    text, is_once = _ONCE.subn("", path.read_text(encoding="utf-8-sig", errors="replace"))

    def mark(line: int) -> str:
        return f'#line {line} "{path.name}"\n' if marks_lines else ""

    def paste(match: re.Match[str]) -> str:
        header = path.parent / match[1]
        if not header.is_file():
            return match[0]
        if header.resolve() in parents:
            return ""
        line = text.count("\n", 0, match.start()) + 1
        return f"{inlined(header, marks_lines, (*parents, path.resolve()))}\n{mark(line)}"

    pasted = mark(1) + _INCLUDE.sub(paste, text)
    if not is_once:
        return pasted
    # `#pragma once` has no effect in pasted text, so an include guard replaces it.
    guard = f"PROFCOLLECT_ONCE_{zlib.crc32(os.fsencode(path.resolve()))}"
    return f"#ifndef {guard}\n#define {guard}\n{pasted}\n#endif\n"


def call_python(reference: str, folder: Path, values: Mapping[str, Any]) -> Any:
    """Call `file.py:name` with those of `values` that it names, or with all if it takes **keywords."""
    file, _, name = reference.rpartition(":")
    path = folder / file
    spec = importlib.util.spec_from_file_location(f"_profcollect_{path.stem}", path)
    if spec is None or spec.loader is None:
        raise KernelError(f"{file} is not a Python file")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.append(str(path.parent))
    # Not imported: cached bytecode is matched by size and whole seconds, so it could miss a quick edit.
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    function = getattr(module, name, None)
    if not callable(function):
        raise KernelError(f"{file} has no function '{name}'")
    signature = inspect.signature(function)
    takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in signature.parameters.values())
    given = {key: value for key, value in values.items() if takes_all or key in signature.parameters}
    try:
        signature.bind(**given)
    except TypeError as error:
        raise KernelError(f"{reference}: {error}; the case has {', '.join(values) or 'none'}") from None
    return function(**given)
