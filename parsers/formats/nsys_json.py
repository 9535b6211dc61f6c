"""nsys's two JSON forms, each rewritten as the form that we read anyway: SQLite, and CSV."""

import csv
import json
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import IO, Any

from profcollect.parsers.errors import UnknownFormatError
from profcollect.parsers.json_stream import TRUNCATED, JsonStream, TruncatedError
from profcollect.parsers.table import Contents

EXPORT = re.compile(
    r'\s*\{\s*(?:"data"\s*:\s*\[\s*["\]]|"type"\s*:\s*"String"|"Type"\s*:\s*\d+\s*,\s*"\w+Event")'
)
"""The start of what `nsys export --type json` writes."""
STATS = re.compile(
    r'^[ \t]*\[\s*\{[^{}]{0,2000}?"(?:Total Time|(?:Total|Duration|Kernel Dur|KAvg) ?\(\w+\))', re.MULTILINE
)
"""The start of a report of `nsys stats --format json`."""

_LOOK_AHEAD = 4096
_CUDA_CALLS = (0, 1)  # The classes of the runtime's and the driver's calls.
_SHAPE = [part + axis for part in ("grid", "block") for axis in "XYZ"]
_SPAN = ["start", '"end"']
_KERNEL = ["demangledName", *_SHAPE, "registersPerThread", "staticSharedMemory", "dynamicSharedMemory"]
_LAUNCH = ["deviceId", "contextId", "streamId", "correlationId", "globalPid"]
_CALL = ["correlationId", "globalTid", "returnValue"]
_COLUMNS = {
    "StringIds": ["id", "value"],
    "CUPTI_ACTIVITY_KIND_KERNEL": [*_SPAN, *_LAUNCH, *_KERNEL],
    "CUPTI_ACTIVITY_KIND_MEMCPY": [*_SPAN, "bytes", "copyKind"],
    "CUPTI_ACTIVITY_KIND_MEMSET": [*_SPAN, "bytes"],
    "CUPTI_ACTIVITY_KIND_GRAPH_TRACE": _SPAN,
    "CUPTI_ACTIVITY_KIND_RUNTIME": [*_SPAN, "nameId", *_CALL],
    "NVTX_EVENTS": [*_SPAN, "eventType", "text", "textId", "globalTid", "domainId"],
    "DIAGNOSTIC_EVENT": ["text"],
}
_TYPES = {"id": "INTEGER PRIMARY KEY", "value": "TEXT", "text": "TEXT"}

_Row = tuple[str, list[Any]]


def write_database(file: IO[bytes], found: Contents, path: Path) -> None:
    """The events that we use, in the tables of the SQLite export. Integer columns unquote their values."""
    stream = JsonStream(file, found.name)
    with closing(sqlite3.connect(path)) as database, database:
        made = set()
        try:
            for table, rows in groupby(_rows(stream, found.name), itemgetter(0)):
                if table not in made:
                    columns = ", ".join(f"{name} {_TYPES.get(name, 'INTEGER')}" for name in _COLUMNS[table])
                    database.execute(f"CREATE TABLE {table}({columns})")
                    made.add(table)
                marks = ", ".join("?" * len(_COLUMNS[table]))
                database.executemany(f"INSERT INTO {table} VALUES ({marks})", map(itemgetter(1), rows))
        except TruncatedError:
            if len(made) < 2:
                raise stream.error("the JSON is truncated before its first CUDA event") from None
            found.lacks_launches(TRUNCATED)
        except sqlite3.OperationalError as error:
            raise OSError(f"cannot convert it in the temporary folder: {error}") from None
        except (
            sqlite3.Error,
            AttributeError,
            LookupError,
            TypeError,
            ValueError,
            OverflowError,
            RecursionError,
        ):
            raise stream.error("the event before this place is not as nsys writes it") from None
        if "StringIds" not in made:
            raise stream.error("the export lacks its first line, which holds the kernels' names")


def _rows(stream: JsonStream, name: str) -> Iterator[_Row]:
    if re.match(r'\s*\{\s*"data"', stream.upcoming(_LOOK_AHEAD)):
        for key in stream.members():
            if key == "data":
                yield from (("StringIds", [at, text]) for at, text in enumerate(stream.values()))
            else:
                stream.skip()
    is_export = False
    while stream.peek():
        line = stream.value()
        is_export |= "Type" in line
        if row := _row(line):
            yield row
    if not is_export:
        raise UnknownFormatError(f"{name}: JSON, but with none of the events that nsys exports")


def _row(line: dict[str, Any]) -> _Row | None:
    """None for an event that has no part in a profile."""
    if event := line.get("CudaEvent"):
        span = [event["startNs"], event["endNs"]]
        if kernel := event.get("kernel"):
            kernel.setdefault("demangledName", kernel.get("shortName", kernel.get("name")))
            return "CUPTI_ACTIVITY_KIND_KERNEL", [*span, *map(event.get, _LAUNCH), *map(kernel.get, _KERNEL)]
        if copy := event.get("memcpy"):
            return "CUPTI_ACTIVITY_KIND_MEMCPY", [*span, copy.get("sizebytes"), copy.get("copyKind")]
        if fill := event.get("memset"):
            return "CUPTI_ACTIVITY_KIND_MEMSET", [*span, fill.get("sizebytes")]
        return ("CUPTI_ACTIVITY_KIND_GRAPH_TRACE", span) if "graph" in event else None
    if (call := line.get("TraceProcessEvent")) and call.get("eventClass") in _CUDA_CALLS:
        return "CUPTI_ACTIVITY_KIND_RUNTIME", [call[key] for key in ("startNs", "endNs", "name")] + [
            call.get(key) for key in _CALL
        ]
    if marked := line.get("NvtxEvent"):
        keys = ("Timestamp", "EndTimestamp", "Type", "Text", "TextId", "GlobalTid", "DomainId")
        return "NVTX_EVENTS", list(map(marked.get, keys))
    if said := line.get("DiagnosticEvent"):
        return "DIAGNOSTIC_EVENT", [said.get("Text")]
    return ("StringIds", [line["id"], line["value"]]) if line.get("type") == "String" else None


def write_csv(file: IO[bytes], name: str, path: Path) -> bool:
    """Write each report's array as a table between the other lines, and tell whether the file was whole."""
    # Numbers keep their spelling, which nsys's locale can change.
    stream = JsonStream(file, name, json.JSONDecoder(parse_float=str, parse_int=str, strict=False))
    with path.open("w", encoding="utf-8", errors="replace", newline="") as output:
        try:
            while text := stream.upcoming(_LOOK_AHEAD):
                if STATS.match(text):
                    _write_table(stream, output)
                else:
                    stream.advance(output.write("".join(text.partition("\n")[:2])))
        except TruncatedError:
            return False
        except (AttributeError, TypeError, ValueError, RecursionError):
            raise stream.error("the row before this place lacks the columns of the report's first") from None
    return True


def _write_table(stream: JsonStream, output: IO[str]) -> None:
    writer = None
    for row in stream.values():
        if writer is None:
            writer = csv.DictWriter(output, list(row), lineterminator="\n")
            writer.writeheader()
        writer.writerow(row)
