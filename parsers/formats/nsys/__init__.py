"""Nsight Systems: its reports and its two forms of JSON, each converted for `sqlite` or `tables` to read."""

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

from profcollect.parsers.errors import ParseError, UnknownFormatError
from profcollect.parsers.formats import (
    DatabaseReader,
    FileReader,
    Format,
    convert_report,
    read_database,
    read_file,
    read_text,
)
from profcollect.parsers.formats.nsys import sqlite, tables
from profcollect.parsers.json_stream import TRUNCATED, WRONG_STRUCTURE, JsonStream, TruncatedError
from profcollect.parsers.source import Source, open_source, scratch_folder
from profcollect.parsers.table import Contents
from profcollect.tools import find_tool

NSYS_MAGIC = b"NVIDIA Tegra Profiler Report"
_EXPORT = re.compile(
    r'\s*\{\s*(?:"data"\s*:\s*\[\s*["\]]|"type"\s*:\s*"String"|"Type"\s*:\s*\d+\s*,\s*"\w+Event")'
)
"""The start of what `nsys export --type json` writes."""
_STATS = re.compile(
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


def _read_report(source: Source) -> Contents:
    if (nsys := find_tool("nsys")) is None:
        raise ParseError(
            f"{source.name}: only nsys can read this report, and it was not found. Put it on PATH, or run "
            "`nsys export --type sqlite` where it is installed and parse the result."
        )
    suffix = ".qdrep" if source.name.endswith(".qdrep") else ".nsys-rep"
    with source.on_disk(suffix) as report, scratch_folder() as folder:
        export = folder / "report.sqlite"
        convert_report([nsys, "export", "--type", "sqlite", "--output", export, report], export, source.name)
        return read_file(export, source.name, summary=source.summary)


def _refuse_raw_stream(source: Source) -> Contents:
    raise ParseError(
        f"{source.name}: a raw nsys stream; convert it with `QdstrmImporter -i` of the same version"
    )


def _read_json_export(source: Source) -> Contents:
    found = Contents(source.name, source.path)
    with scratch_folder() as folder:
        _write_database(JsonStream(source), found, folder / "export.sqlite")
        return read_database(folder / "export.sqlite", found, source.summary)


def _read_json_stats(source: Source) -> Contents:
    with scratch_folder() as folder:
        is_whole = _write_csv(source, folder / "stats.csv")
        with open_source(folder / "stats.csv", source.name, source.decimal) as converted:
            found = read_text(converted)
    if not is_whole:
        found.lacks_launches(TRUNCATED)
    return found


def _write_database(stream: JsonStream, found: Contents, path: Path) -> None:
    """The events that we use, in the tables of the SQLite export, whose columns unquote integers."""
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
        except (sqlite3.Error, *WRONG_STRUCTURE):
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
        return "CUPTI_ACTIVITY_KIND_RUNTIME", [
            call["startNs"],
            call["endNs"],
            call["name"],
            *map(call.get, _CALL),
        ]
    if marked := line.get("NvtxEvent"):
        keys = ("Timestamp", "EndTimestamp", "Type", "Text", "TextId", "GlobalTid", "DomainId")
        return "NVTX_EVENTS", list(map(marked.get, keys))
    if said := line.get("DiagnosticEvent"):
        return "DIAGNOSTIC_EVENT", [said.get("Text")]
    return ("StringIds", [line["id"], line["value"]]) if line.get("type") == "String" else None


def _write_csv(source: Source, path: Path) -> bool:
    """Write each report's array as a table between the other lines, and tell whether the file was whole."""
    # Numbers keep their spelling, which nsys's locale can change.
    stream = JsonStream(source, json.JSONDecoder(parse_float=str, parse_int=str, strict=False))
    with path.open("w", encoding="utf-8", errors="replace", newline="") as output:
        try:
            while text := stream.upcoming(_LOOK_AHEAD):
                if _STATS.match(text):
                    _write_table(stream, output)
                else:
                    stream.advance(output.write("".join(text.partition("\n")[:2])))
        except TruncatedError:
            return False
        except WRONG_STRUCTURE:
            raise stream.error("the row before this place lacks the columns of the report's first") from None
    return True


def _write_table(stream: JsonStream, output: IO[str]) -> None:
    writer = None
    for row in stream.values():
        if writer is None:
            writer = csv.DictWriter(output, list(row), lineterminator="\n")
            writer.writeheader()
        writer.writerow(row)


FORMAT = Format(
    "nsys",
    files=[
        FileReader(lambda source: source.start.startswith(NSYS_MAGIC), _read_report),
        FileReader(lambda source: source.name.endswith(".qdstrm"), _refuse_raw_stream),
        FileReader(lambda source: _EXPORT.match(source.start_text), _read_json_export),
        FileReader(lambda source: _STATS.search(source.start_text), _read_json_stats),
    ],
    databases=[DatabaseReader(sqlite.claims, sqlite.read)],
    tables=tables.READERS,
)
