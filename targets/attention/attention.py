"""softmax(Q K^T / sqrt(head_size)) V, with no mask, in three forms that give the same answer."""

from collections.abc import Callable
from typing import Any

import torch

# The largest error allowed in a row of the result, relative to that row's size.
_TOLERANCES = {"float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2}


def written_out(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    scores = q @ k.transpose(-2, -1) * q.shape[-1] ** -0.5
    return scores.softmax(dim=-1) @ v


def attention(
    form: str, length: int, batch: int, heads: int, head_size: int, dtype: str, on_gpu: bool
) -> dict[str, Callable[[], Any]]:
    if on_gpu and not torch.cuda.is_available():
        raise NotImplementedError(f"PyTorch {torch.__version__} cannot use this GPU")
    torch.manual_seed(0)
    shape, device = (batch, heads, length, head_size), "cuda" if on_gpu else "cpu"
    q, k, v = (torch.randn(shape, dtype=getattr(torch, dtype), device=device) for _ in range(3))
    if form == "compiled":  # the first call compiles, and is never measured
        compute = torch.compile(written_out, fullgraph=True)
    else:
        compute = {"eager": written_out, "fused": torch.nn.functional.scaled_dot_product_attention}[form]

    def run() -> torch.Tensor:
        try:
            return compute(q, k, v)
        except torch.cuda.OutOfMemoryError:
            raise NotImplementedError("the GPU has too little memory for the scores") from None

    def check() -> None:
        # A head at a time, since all the scores in double precision may not fit in memory.
        for result, *inputs in zip(*(tensor.flatten(0, 1) for tensor in (run(), q, k, v)), strict=True):
            expected = _reference(*(tensor.double() for tensor in inputs))
            error = float(((result - expected).norm(dim=1) / expected.norm(dim=1)).max())
            assert error <= _TOLERANCES[dtype], f"a row of the result is off by {error:.2g} of its size"

    return {"run": run, "check": check}


def _reference(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    """One head from the definition. It shares no code with the forms, so a mistake in them shows."""
    weights = torch.exp(torch.einsum("id,jd->ij", q, k) / q.shape[1] ** 0.5)
    return (weights @ v) / weights.sum(dim=1, keepdim=True)
