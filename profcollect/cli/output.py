"""Printing to stdout and stderr. A command still finishes if its pipe is closed, as by `head`."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING

from profcollect.errors import ProfcollectError
from profcollect.text import one_line, printable, utf8

if TYPE_CHECKING:
    from rich.console import Console


def silence(stream: IO[str]) -> None:
    """Redirects `stream` to the null device."""
    nowhere = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, stream.fileno())
    os.close(nowhere)


@contextmanager
def _while_open(stream: IO[str]) -> Iterator[None]:
    try:
        yield
        stream.flush()
    except BrokenPipeError:
        silence(stream)  # the command still has to write its files and set its exit status


@contextmanager
def terminal() -> Iterator["Console"]:
    """A Rich console on stdout. Rich pads lines with spaces, which are removed if stdout is redirected."""
    from rich.console import Console

    console = Console(highlight=False)
    if sys.stdout.isatty():
        yield console
        return
    with console.capture() as captured:
        yield console
    with _while_open(sys.stdout):
        sys.stdout.write("".join(f"{line.rstrip()}\n" for line in captured.get().splitlines()))


def print_document(text: str) -> None:
    """Prints in UTF-8, whatever the locale. Escape sequences are removed only for a terminal."""
    with _while_open(sys.stdout):
        sys.stdout.buffer.write(utf8(printable(text) if sys.stdout.isatty() else text))


def tell(line: str) -> None:
    """Prints a message on stderr."""
    with _while_open(sys.stderr):
        print(one_line(line), file=sys.stderr)


def warn(line: str) -> None:
    tell(f"warning: {line}")


def columns(rows: Sequence[Sequence[str]], indent: str = "") -> str:
    """Rows of text as left-aligned columns."""
    rows = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)) for row in rows)
    return "\n".join(indent + line.rstrip() for line in lines)


def stored_status(folder: Path) -> str:
    """How the cases of a stored run ended, or why the run cannot be read."""
    from profcollect.api import load
    from profcollect.reports.status import status_text

    try:
        run = load(folder)
        return status_text(run.data) + (", only validated" if run.manifest.options.validate_only else "")
    except (ProfcollectError, OSError) as error:
        return f"unreadable: {error}"
