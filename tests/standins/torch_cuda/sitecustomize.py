"""Synthetic: in a function's harness, real PyTorch on the CPU passes for PyTorch on the stand-in GPU.

Each matrix product that PyTorch really does is logged as a launch with a thread per element of its result,
so the stand-in ncu counts its true FLOPs. Its time, PRODUCT_NS, is made up.
"""

import json
import os
import sys
import time
from pathlib import Path

PRODUCT_NS = 20_000_000


def pretend():
    import torch
    from torch.utils._python_dispatch import TorchDispatchMode

    ranges, done = [], []

    class Products(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
            if function.overloadpacket is torch.ops.aten.mm:
                (rows, steps), (_, columns) = arguments[0].shape, arguments[1].shape
                launch = {"kernel": "gemm", "grid": [rows, columns, 1], "block": [1, 1, 1], "args": [steps]}
                launch |= {"duration_ns": PRODUCT_NS, "started": ranges[-1] if ranges else None}
                with Path(os.environ.get("STANDIN_LAUNCH_LOG") or os.devnull).open("a") as log:
                    print(json.dumps(launch), file=log)
                time.sleep(PRODUCT_NS / 1e9)
                done.append(PRODUCT_NS)
            return function(*arguments, **keywords or {})

    class Event:
        def __init__(self, enable_timing):
            self.synchronize = lambda: None

        def record(self):
            self.time = sum(done)

        def elapsed_time(self, end):
            return (end.time - self.time) / 1e6

    randn = torch.randn
    torch.randn = lambda *shape, dtype, device: randn(*shape, dtype=dtype)
    torch.cuda.is_available = torch.cuda.is_initialized = lambda: True
    torch.cuda.device_count, torch._C._cuda_hasPrimaryContext = lambda: 1, lambda _: True
    torch.cuda.synchronize, torch.cuda.Event = lambda device=None: None, Event
    torch.cuda.nvtx.range_start, torch.cuda.nvtx.range_end = ranges.append, lambda _: ranges.pop()
    Products().__enter__()


_input_files = [word for word in sys.orig_argv if word.endswith(".json")]
if "profcollect.kernels.harness" in sys.orig_argv and "function" in json.loads(
    Path(_input_files[0]).read_bytes()
):
    pretend()
