"""The `profcollect` command. Subcommands import slow modules only when they run, to keep start-up fast."""

import gc
import os
import sys
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperGroup

from profcollect.cli.compare import compare
from profcollect.cli.doctor import doctor
from profcollect.cli.gate import gate
from profcollect.cli.importing import import_files
from profcollect.cli.init import init
from profcollect.cli.list import list_runs
from profcollect.cli.options import BAD_INPUT, CLOSED_PIPE, INTERRUPTED
from profcollect.cli.parse import parse
from profcollect.cli.purge import purge
from profcollect.cli.report import report
from profcollect.cli.run import run
from profcollect.cli.schema import schema
from profcollect.cli.show import show
from profcollect.errors import ProfcollectError
from profcollect.version import __version__


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:  # Typer would exit with 1, which means a failed case or gate
            _leave_closed_pipe()


app = typer.Typer(
    cls=_Commands,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in (run, report, compare, gate, parse, show, doctor, init, schema, purge):
    app.command()(command)
app.command("import")(import_files)
app.command("list")(list_runs)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"profcollect {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Sweep GPU programs under profilers, and get one set of metrics, tables and charts.

    \b
      profcollect run matmul.yaml
      profcollect report --summary
    """


def main() -> None:
    # Start-up and large runs make many objects and little garbage.
    gc.set_threshold(100_000)
    # NumPy imports faster with one thread. `run` and `doctor` are left out: their programs would inherit it.
    if sys.argv[1:2] in (["parse"], ["import"], ["report"], ["compare"], ["show"], ["list"], ["purge"]):
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # closed by the caller
            setattr(sys, name, Path(os.devnull).open("w"))  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):  # a kernel's name must not crash an ASCII terminal
            stream.reconfigure(errors="replace")
    try:
        try:
            app(prog_name="profcollect")
        finally:
            gc.freeze()  # collecting on the way out would only delay the exit
            sys.stdout.flush()
    except ProfcollectError as error:
        _fail(str(error))
    except BrokenPipeError:
        _leave_closed_pipe()
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error.strerror or error))
    except UnicodeEncodeError as error:  # in an argument or a file name that a spec gives
        text = ascii(error.object[:200])
        _fail(f"the locale's encoding, {error.encoding}, cannot hold {text}; set PYTHONUTF8=1")
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)


def _leave_closed_pipe() -> NoReturn:
    from profcollect.cli.output import silence

    silence(sys.stdout)  # or Python complains again on exit
    sys.exit(CLOSED_PIPE)


def _fail(message: str) -> NoReturn:
    from profcollect.text import printable

    message = printable(message)  # it may quote another person's files
    print(f"error:\n{message}" if "\n" in message else f"error: {message}", file=sys.stderr)
    sys.exit(BAD_INPUT)
