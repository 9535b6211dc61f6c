"""Source files and the local headers that they include."""

import os
import re
import zlib
from collections.abc import Mapping
from pathlib import Path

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
    return "".join(f"#define {name} {types.get(value, value)}\n" for name, value in defines.items())


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace")


def inlined(path: Path, marks_lines: bool = True, parents: tuple[Path, ...] = ()) -> str:
    """The source with those headers pasted in, so that no compiler's cache can miss an edit to one."""
    text, is_once = _ONCE.subn("", _text(path))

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
    # The pragma means nothing in pasted text.
    guard = f"PROFCOLLECT_ONCE_{zlib.crc32(os.fsencode(path.resolve()))}"
    return f"#ifndef {guard}\n#define {guard}\n{pasted}\n#endif\n"
