"""Starts the harness in the interpreter that a spec's `python` names, where profcollect is not installed.

Only the profcollect package is made importable, and not the folder that holds it, so none of our
dependencies can replace the user's. The modules that run a function must therefore import only the
standard library, and work on Python 3.10.
"""

import importlib.util
import os
import sys
from pathlib import Path

_PACKAGE = Path(__file__).absolute().parents[1]


def _prepare() -> None:
    # Python puts a script's folder first, where our `hip.py` and `cuda.py` would hide the real ones.
    entries = [entry for entry in sys.path if os.path.realpath(entry) != str(Path(__file__).resolve().parent)]
    # PYTHONPATH may be how profcollect and its dependencies were installed. Then it goes last.
    given = set(map(os.path.abspath, os.environ.get("PYTHONPATH", "").split(os.pathsep)))
    sys.path[:] = sorted(entries, key=lambda entry: entry in given and _holds_profcollect(Path(entry)))
    # As activating the environment would, for the compilers and other tools installed in it.
    if sys.prefix != sys.base_prefix or Path(sys.prefix, "conda-meta").is_dir():
        os.environ["PATH"] = os.pathsep.join([str(Path(sys.prefix, "bin")), *os.get_exec_path()])
    spec = importlib.util.spec_from_file_location("profcollect", _PACKAGE / "__init__.py")
    assert spec and spec.loader
    sys.modules["profcollect"] = package = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)


def _holds_profcollect(folder: Path) -> bool:
    return any(any(folder.glob(name)) for name in ("profcollect/version.py", "profcollect-*.dist-info"))


if __name__ == "__main__":
    if sys.version_info < (3, 10):  # noqa: UP036 (this is the user's interpreter)
        sys.exit("`python` must be 3.10 or later, and is " + sys.version.split()[0])
    _prepare()
    from profcollect.kernels.harness import main

    sys.exit(main(*sys.argv[1:]))
elif __name__ == "__mp_main__":  # a worker that the function spawned
    _prepare()
