"""Why a program did not start, in words that say what to do."""

import errno
import os
import shutil
from pathlib import Path


def _interpreter(program: str, cwd: str) -> str:
    """What a script's #! line names. The system blames the script when that is what is missing."""
    path = program if os.sep in program else shutil.which(program) or program
    try:
        with Path(cwd, path).open("rb") as file:
            line = file.readline(200).decode(errors="replace")
    except OSError:
        return ""
    return line[2:].strip(" \n").partition(" ")[0] if line.startswith("#!") else ""


def explain_start(error: OSError, program: str, cwd: str) -> str:
    if error.filename == cwd:
        return f"cannot enter the working folder {cwd}: {error.strerror}"
    hint = ""
    if error.errno == errno.ENOENT and os.sep not in program and shutil.which(program, path=cwd):
        hint = f"; write ./{program} for the one in {cwd}"
    elif error.errno == errno.ENOENT and (interpreter := _interpreter(program, cwd)):
        is_windows = interpreter.endswith("\r")
        hint = "; save it with Unix line endings" if is_windows else f"; its #! line names {interpreter}"
    elif error.errno == errno.ENOENT and " " in program.rpartition(os.sep)[2]:
        hint = "; a list is one command's arguments, and several commands are {steps: [...]}"
    elif error.errno == errno.ENOEXEC:
        hint = "; a script needs a #! line"
    elif error.errno == errno.EACCES:
        hint = "; is it executable?"
    return f"cannot start {program}: {error.strerror}{hint}"
