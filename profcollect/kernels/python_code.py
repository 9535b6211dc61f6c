"""Calling a user's `file.py:name`."""

import importlib.util
import inspect
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from profcollect.kernels.runtime import KernelError


def call(reference: str, folder: Path, values: Mapping[str, Any]) -> Any:
    """Pass it those of `values` that it names, or all of them if it takes **keywords."""
    file, _, name = reference.rpartition(":")
    path = folder / file
    spec = importlib.util.spec_from_file_location(f"_profcollect_{path.stem}", path)
    if spec is None or spec.loader is None:
        raise KernelError(f"{file} is not a Python file")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.append(str(path.parent))
    # Bytecode is matched by size and whole seconds, so it could outlive a quick edit.
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    function = getattr(module, name, None)
    if not callable(function):
        raise KernelError(f"{file} has no function '{name}'")
    signature = inspect.signature(function)
    takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in signature.parameters.values())
    given = {key: value for key, value in values.items() if takes_all or key in signature.parameters}
    try:
        signature.bind(**given)
    except TypeError as error:
        raise KernelError(f"{reference}: {error}; the case has {', '.join(values) or 'none'}") from None
    return function(**given)
