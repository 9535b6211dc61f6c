"""The right answers. Integer sums wrap, as they do on the device."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_OPERATORS: dict[str, np.ufunc] = {"add": np.add, "min": np.minimum, "max": np.maximum}


def folded(data: NDArray[Any], primitive: str, operator: str) -> dict[str, Any]:
    fold = _OPERATORS[operator].accumulate if primitive == "scan" else _OPERATORS[operator].reduce
    return {"out": fold(data, dtype=data.dtype)}
