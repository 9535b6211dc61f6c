"""The entry point. It handles Ctrl-C before the slow imports, so that no traceback is printed."""

import os
import signal
import sys

_INTERRUPTED = 130


def _leave(*_: object) -> None:
    os._exit(_INTERRUPTED)


def main() -> None:
    interrupts = []

    def interrupt(*_: object) -> None:
        interrupts.append(True)
        raise KeyboardInterrupt

    def on_interrupt(handler: "signal._HANDLER") -> None:
        if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:  # as in a shell's background job
            signal.signal(signal.SIGINT, handler)

    on_interrupt(_leave)  # there is nothing to clean up yet
    from profcollect.cli import app

    try:
        try:
            on_interrupt(interrupt)
            app.main()
        finally:
            on_interrupt(_leave)
    except (KeyboardInterrupt, Exception):
        # A library that is interrupted while it loads may raise an error of its own.
        if not interrupts:
            raise
        sys.exit(_INTERRUPTED)


if __name__ == "__main__":
    main()
