"""Printing to stdout and stderr. A reader that leaves early, as `head` does, changes nothing else."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, TYPE_CHECKING

from profcollect.text import one_line, printable, utf8

if TYPE_CHECKING:
    from rich.console import Console


def silence(stream: IO[str]) -> None:
    """What is printed from now on goes nowhere."""
    nowhere = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, stream.fileno())
    os.close(nowhere)


@contextmanager
def _while_open(stream: IO[str]) -> Iterator[None]:
    try:
        yield
        stream.flush()
    except BrokenPipeError:
        silence(stream)  # files are still to be written, and a gate's status given


@contextmanager
def trimmed(console: "Console") -> Iterator[None]:
    """Print with `console` within this. Rich pads lines with blanks, which nobody wants in a file."""
    if console.file.isatty():
        yield
        return
    with console.capture() as captured:
        yield
    with _while_open(console.file):
        console.file.write("".join(f"{line.rstrip()}\n" for line in captured.get().splitlines()))


def print_document(text: str) -> None:
    """In UTF-8, whatever the locale. CSV keeps its text as it is, unless a terminal would obey it."""
    with _while_open(sys.stdout):
        sys.stdout.buffer.write(utf8(printable(text) if sys.stdout.isatty() else text))


def use_utf8() -> None:
    """For JSON and CSV that are written to stdout piece by piece, whatever the locale."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")


def tell(line: str) -> None:
    with _while_open(sys.stderr):
        print(one_line(line), file=sys.stderr)


def warn(line: str) -> None:
    tell(f"warning: {line}")
