"""What rocprof v1 and v2 print where they write no CSV: `name(value)` pairs, a dispatch at a time."""

import csv
import io
import re

from profcollect.parsers.formats.rocprof.dispatches import read_dispatches
from profcollect.parsers.header import Header, key_of
from profcollect.parsers.lines import Lines
from profcollect.parsers.scan import Scan

DISPATCH = re.compile(r"(?:dispatch\[(\d+)\]|Dispatch_ID\((\d+)\)), (?:gpu|GPU)[-_]")
_FIELD = re.compile(r'([A-Za-z][\w\[\]-]{0,99}) ?\((?:"([^"]*)"|([^()]*))\)')
_COUNTERS = re.compile(r"(?:[\s,]+\w[\w\[\]]* \([-+.\w]+\))+\s*")
_TIMES = ("DispatchNs", "BeginNs", "EndNs", "CompleteNs")
_COLUMNS = {
    "starttime": "Start_Timestamp",
    "begintimestamp": "Start_Timestamp",
    "endtime": "End_Timestamp",
    "accumulativevgpr": "Accum_VGPR",
}


def read(scan: Scan) -> None:
    """From the line in hand to the next table or the end of the file, by way of the equivalent CSV."""
    rows: list[dict[str, str]] = []
    scan.lines.unread()
    for line in scan.lines:
        dispatch = DISPATCH.search(line)
        if scan.lines.unfinished and not line.rstrip().endswith(")"):
            scan.cut_short()
        elif dispatch:
            rows.append({"Dispatch_ID": dispatch[1] or dispatch[2]} | _fields(line[dispatch.start() :]))
        elif rows and _COUNTERS.fullmatch(line):
            rows[-1] |= _fields(line)
        elif scan.starts_table(line):
            scan.lines.unread()
            break
        else:
            scan.note(line)
    text = io.StringIO()
    writer = csv.DictWriter(text, list({name: None for row in rows for name in row}), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    lines = Lines(io.BytesIO(text.getvalue().encode()), scan.found.name)
    table, header = Scan(scan.found, lines, scan.numerals, scan.starts_table), Header.of(next(iter(lines)))
    if header.has("kernelname"):
        read_dispatches(table, header)
        table.close_table(of_kernels=True)
        table.finish()
    elif rows:
        raise scan.error("the dispatches have no kernel name")


def _fields(text: str) -> dict[str, str]:
    fields: dict[str, str] = {}
    for name, quoted, plain in _FIELD.findall(text):
        if name == "time":
            fields |= zip(_TIMES, plain.split(","), strict=False)
        else:
            fields[_COLUMNS.get(key_of(name), name)] = quoted or plain
    return fields
