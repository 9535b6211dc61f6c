"""SQLite files, opened read-only and with limits on the time and memory that a query can take."""

import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from profcollect.parsers.errors import ParseError
from profcollect.parsers.source import MAX_LINE
from profcollect.parsers.table import Column

MAGIC = b"SQLite format 3\0"
_BATCH_ROWS = 8192
# The readers query a file's views, and a crafted view can run forever or generate endless rows.
_CPU_S, _CPU_S_PER_MB = 2.0, 2.0  # A real profile takes a small fraction of this.
_STEPS_PER_CHECK = 2000
_LEAST_LAUNCH_BYTES = 8
_LONGEST_SQL = 1 << 16  # SQLite's limit on a value's length applies to our own queries too.


class Database:
    def __init__(self, connection: sqlite3.Connection, size: int) -> None:
        self.query, self.insert = connection.execute, connection.executemany
        self.tables = {name for (name,) in self.query("SELECT name FROM sqlite_master")}
        self._most_launches = size // _LEAST_LAUNCH_BYTES

    def columns(self, table: str) -> set[str]:
        """Empty for a table that is not there, as nsys leaves out those without rows."""
        return {name for (name,) in self.query("SELECT name FROM pragma_table_info(?)", (table,))}

    def column_or_null(self, table: str, *names: str) -> str:
        """The columns as SQL, with NULL for those that this version lacks."""
        known = self.columns(table)
        return ", ".join(f'"{name}"' if name in known else "NULL" for name in names)

    def launches(self, sql: str, numbers: int) -> tuple[Column, Column, list[Sequence[Any]]]:
        """The first `numbers` columns as an array; the rest as codes, and their distinct values."""
        cursor = self.query(sql)
        seen: dict[Sequence[Any], int] = {}
        values, codes = [np.zeros((0, numbers))], [np.zeros(0, dtype=np.int32)]
        while rows := cursor.fetchmany(_BATCH_ROWS):
            if (len(values) - 1) * _BATCH_ROWS > self._most_launches:
                raise ValueError("its views list more launches than it has room for")
            values.append(np.array([row[:numbers] for row in rows], dtype=float))
            codes.append(
                np.array([seen.setdefault(row[numbers:], len(seen)) for row in rows], dtype=np.int32)
            )
        return np.concatenate(values).T, np.concatenate(codes), list(seen)


def _deny_recursion(action: int, *_: str | None) -> int:
    return sqlite3.SQLITE_DENY if action == sqlite3.SQLITE_RECURSIVE else sqlite3.SQLITE_OK


@contextmanager
def open_database(path: Path, name: str) -> Iterator[Database]:
    # Immutable needs no lock and leaves no side files, but would miss what a write-ahead log holds.
    log = Path(f"{path}-wal")
    mode, logged = ("mode=ro", log.stat().st_size) if log.exists() else ("immutable=1", 0)
    size = path.stat().st_size + logged
    deadline = time.thread_time() + _CPU_S + _CPU_S_PER_MB * size / 1e6
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?{mode}", uri=True)) as connection:
            connection.text_factory = lambda data: data.decode(errors="replace")
            connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, min(max(size, _LONGEST_SQL), MAX_LINE))
            connection.set_authorizer(_deny_recursion)
            connection.set_progress_handler(lambda: time.thread_time() > deadline, _STEPS_PER_CHECK)
            yield Database(connection, size)
    except (sqlite3.Error, ValueError, TypeError, OverflowError, RecursionError) as error:
        # SQLite lets any column hold any type, so a damaged file shows up as a failed conversion too.
        if time.thread_time() > deadline or str(error).startswith("not authorized"):
            cause = "holds a view that may never end, which no profiler writes"
        else:
            cause = f"is truncated or damaged ({error})"
        raise ParseError(f"{name}: the database {cause}; export it again") from None
