"""Synthetic PyTorch profiler traces, written as Kineto writes them. Times are in microseconds."""

import json


def span(category, name, start, length, pid=7, tid=7, **args):
    event = {"ph": "X", "cat": category, "name": name, "pid": pid, "tid": tid}
    return event | {"ts": start, "dur": length, "args": args}


def launch(number, kernel, called, start, length, tid=7, call="cudaLaunchKernel", **args):
    """A launch call, and its kernel."""
    args = {"device": 0, "stream": 7, "grid": [4, 1, 1], "block": [64, 1, 1], "correlation": number} | args
    return [
        span("cuda_runtime", call, called, 1, tid=tid, correlation=number),
        span("kernel", kernel, start, length, pid=0, **args),
    ]


def operators(*launches):
    """Each (operator, kernel, length) runs after the one before."""
    events = []
    for number, (operator, kernel, length) in enumerate(launches, 1):
        at = 10_000 * number
        events += [span("cpu_op", operator, at, 10), *launch(number, kernel, at + 2, at + 20, length)]
    return events


def trace(events, rank=None, indent=None, **metadata):
    job = {} if rank is None else {"distributedInfo": {"rank": rank, "world_size": 2}}
    gpus = [{"id": 0, "name": "Synthetic GPU"}]
    return json.dumps({"traceEvents": events, "deviceProperties": gpus, **job, **metadata}, indent=indent)
