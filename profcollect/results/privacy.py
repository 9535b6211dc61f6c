"""Keeping profilers' files, which can hold the whole environment, from other users and out of git."""

import os
import re
import shutil
from contextlib import closing, suppress
from pathlib import Path

from profcollect.parsers.errors import ParseError

# Compressed, in formats that only their tools write, so nothing can be taken out of them.
_REPORTS = (".nsys-rep", ".qdrep", ".qdstrm", ".ncu-rep")
_DATABASES = (".sqlite", ".db")
# Where nsys and rocpd keep the environment: a table's name as a pattern, and what erases it there.
_ERASURES = {
    "TARGET_INFO_SYSTEM_ENV": "SET value = '' WHERE value != '' AND name LIKE '%Environment%'",
    "META_DATA_CAPTURE": "SET value = '' WHERE value != '' AND name LIKE '%ENVIRONMENT_VARIABLE%'",
    # Each process's variables are also one string, with NULs between them.
    "StringIds": "SET value = '' WHERE instr(CAST(value AS BLOB), x'00')",
    r"rocpd_info_process_\w+": "SET environment = '{}' WHERE environment != '{}'",
}


def make_private_folder(folder: Path) -> None:
    """Make a folder that only its owner can enter, which protects even files that root writes there."""
    folder.mkdir(0o700, exist_ok=True)
    _ignore(folder)


def protect_pass(folder: Path) -> None:
    """Clean and hide the profilers' files in a pass's folder, also where the case's own command made them."""
    for parent, _, names in os.walk(folder):
        for path in (Path(parent, name) for name in names if name.endswith(_REPORTS + _DATABASES)):
            # Another user's file is theirs to protect, and a damaged one cannot be cleaned.
            with suppress(OSError, ParseError):
                if path.is_file() and not path.is_symlink():
                    (_hide if path.suffix in _REPORTS else _protect_database)(path)


def protect_earlier_passes(passes: Path, last_attempt: Path, attempt: Path) -> None:
    """Protect passes that release 0.1.0 left readable. A marker file lets later resumes skip the search."""
    mark = f"protected-{os.geteuid()}"
    if not (last_attempt / mark).exists():
        for own in passes.glob("*/nsys-*/nsys*/"):
            with suppress(OSError):
                _hide(own)
        protect_pass(passes)
    (attempt / mark).touch()


def _protect_database(path: Path) -> None:
    import sqlite3

    from profcollect.parsers.formats.database import open_database

    with open_database(path, path.name) as database:
        erasures = [
            f'UPDATE "{table}" {erasure}'
            for pattern, erasure in _ERASURES.items()
            for table in database.tables
            if re.fullmatch(pattern, table)
        ]
    if not erasures:
        return  # the program's own database
    if path.stat().st_uid != os.geteuid() == path.parent.stat().st_uid:
        # Root wrote it, behind a launcher. In our own folder, a copy can take its place.
        draft = path.with_name(f".{path.name}")
        draft.touch(0o600)
        shutil.copyfile(path, draft).replace(path)
    _hide(path)
    with suppress(sqlite3.Error), closing(sqlite3.connect(path, isolation_level=None)) as connection:
        for erasure in erasures:
            connection.execute(erasure)
        if connection.total_changes:
            connection.execute("VACUUM")  # erased text lingers in the file's unused space


def _hide(path: Path) -> None:
    _ignore(path)
    path.chmod(path.stat().st_mode & ~0o077)


def _ignore(path: Path) -> None:
    """List the path in a .gitignore beside it, which moves with the run and overrides those above."""
    rule = b"/" + re.sub(rb"[][*?\\]", rb"\\\g<0>", os.fsencode(path.name))
    with path.with_name(".gitignore").open("a+b") as file:
        file.seek(0)
        rules = file.read()
        if rule not in rules.splitlines():
            file.write(b"%s\n%s\n" % (b"" if rules else b"/.gitignore", rule))
