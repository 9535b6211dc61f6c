"""Calls vl-convert in a child process, which runs this file as a script.

Its JavaScript engine reserves 64 GB of address space, and aborts the process where a limit forbids that.
"""

import base64
import faulthandler
import json
import os
import re
import signal
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

Call = tuple[str, dict[str, Any]]
"""A function of vl-convert, and its arguments."""

SECONDS_PER_CALL = 60
NOT_INSTALLED = "the renderer is not installed; run `pip install vl-convert-python`"
# For each resource limit: its `ulimit` flag, and a value that is certainly enough for the renderer.
_LIMITS = {"RLIMIT_AS": ("-v", 2**37), "RLIMIT_DATA": ("-d", 2**32), "RLIMIT_NPROC": ("-u", 2**63)}


def render(calls: Sequence[Call]) -> tuple[list[bytes | None], str]:
    """Each call's result, or None if it failed; and the reason for the failure, with what to try."""
    if not calls:
        return [], ""
    try:
        done = subprocess.run(
            [sys.executable, "-P", __file__, str(SECONDS_PER_CALL)],
            input=json.dumps(calls).encode(),
            capture_output=True,
            env=os.environ | {"TOKIO_WORKER_THREADS": "1"},  # `ulimit -u` counts every thread
        )
    except OSError as error:
        return [None] * len(calls), _explain(f"cannot start: {error.strerror}", "")
    lines = done.stdout.split(b"\n")[:-1]
    answers = [json.loads(line) for line in lines if line.startswith((b'{"content": ', b'{"error": '))]
    contents = [base64.b64decode(answer["content"]) if "content" in answer else None for answer in answers]
    failure = next((answer["error"] for answer in answers if "error" in answer), "")
    if missing := len(calls) - len(answers):
        status = done.returncode
        end = f"stopped ({signal.strsignal(-status) if status < 0 else f'exit status {status}'})"
        failure = _explain(end, done.stderr.decode(errors="replace"))
    return contents + [None] * missing, failure


def _explain(end: str, errors: str) -> str:
    if "No module named 'vl_convert'" in errors:
        return NOT_INSTALLED
    if "Timeout (" in errors:
        return f"the renderer gave no answer in {SECONDS_PER_CALL} s; try again, or with fewer cases"
    if sys.platform != "win32":
        import resource

        lacks_threads = re.search(r"thread|temporarily unavailable|Check failed: Start\(", f"{end} {errors}")
        for name, (flag, ample) in _LIMITS.items():
            limit = resource.getrlimit(getattr(resource, name))[0]
            # Nearly every machine sets `ulimit -u`, so blame it only if a thread failed to start.
            if 0 <= limit < ample and (lacks_threads or flag != "-u"):
                setting = f"ulimit {flag} {limit if flag == '-u' else limit // 1024}"
                return f"the renderer cannot run under `{setting}`; lift that limit, or use another machine"
    said = [line.strip("# ") for line in errors.splitlines() if "error" in line.lower() or "Fatal" in line]
    cause = f"{end}: {said[-1][:200]}" if said else end
    return f"the renderer {cause}; try `pip install --force-reinstall vl-convert-python`"


def _serve(seconds: float) -> None:
    """The child process: reads the calls from stdin, and prints a line of JSON for each."""
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for function, arguments in json.load(sys.stdin.buffer):
        faulthandler.dump_traceback_later(seconds, exit=True)  # it works even while native code hangs
        import vl_convert

        try:
            result = getattr(vl_convert, function)(**arguments)
            content = result.encode() if isinstance(result, str) else result
            answer = {"content": base64.b64encode(content).decode()}
        except ValueError as error:  # the other charts may still be drawn
            cause = " ".join(str(error).split())[:200]
            answer = {"error": f"the renderer said '{cause}'; try other `report` settings"}
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    _serve(float(sys.argv[1]))
