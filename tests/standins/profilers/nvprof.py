"""A synthetic nvprof."""

import re

import model
from common import (
    ARCH,
    DENIED,
    FAULTS,
    GPU,
    expanded,
    hang_if_collective,
    leave,
    printed,
    read_options,
    run,
    write_rows,
)

OPTIONS = dict.fromkeys(("--events", "--metrics", "--log-file", "--kernels"), ())
OPTIONS |= {"--normalized-time-unit": ("ns",), "--unified-memory-profiling": ("off", "per-process-device")}
FLAGS = ("--csv", "--print-gpu-trace", "--profile-child-processes")
FLAGS += ("--help", "--version", "--query-events", "--query-metrics")
CAPABILITY = int(ARCH[3:] or 61)
DEVICE = f"{GPU} (0)"
ANY_LAUNCH = {"grid": [1], "block": [1]}
# What one warp adds to each counter: (once, per step).
EVENTS = {
    "inst_executed": (10, 4),
    "thread_inst_executed": (320, 128),
    "warps_launched": (1, 0),
    "shared_ld_bank_conflict": (0, 0),
    "shared_st_bank_conflict": (0, 0),
}
METRICS = {
    "inst_executed": (10, 4),
    "gld_transactions": (0, 5),
    "gst_transactions": (4, 0),
    "inst_executed_global_loads": (0, 2),
    "inst_executed_global_stores": (1, 0),
    "dram_read_transactions": (128, 0),  # of 32 bytes
    "dram_write_transactions": (64, 0),
    "flop_count_sp": (0, 64),  # per thread, and a multiply-add counts twice
    "flop_count_dp": (0, 0),
}


def events(launch):
    return model.totals(EVENTS, launch, 32)


def metrics(launch):
    known = model.totals(METRICS, launch, 32)
    if "cached" in FAULTS and launch.get("is_repeat"):
        known["dram_read_transactions"] = 0
    return known | {"ipc": 1.25 * launch.get("ipc_factor", 1), "achieved_occupancy": 0.712346}


def refuse(message):
    leave(5, f"======== Error: Encountered invalid option : {message}")


def nvprof(arguments):
    options, program = read_options(arguments, OPTIONS, FLAGS, refuse)
    if "--version" in options:
        leave(0, "nvprof: NVIDIA (R) Cuda command line profiler\nRelease version 12.9.79 (synthetic)")
    if "--help" in options:
        leave(0, "\n".join([*OPTIONS, *FLAGS]))
    for question, table in (("--query-events", events), ("--query-metrics", metrics)):
        if question in options:
            leave(0, "\n".join([f"Device 0 ({GPU}):", *(f"{name:>40}:  Text" for name in table(ANY_LAUNCH))]))
    if "--profile-child-processes" in options and "%p" not in options["--log-file"][0]:
        refuse("--log-file needs %p")
    log = expanded(options["--log-file"][0])
    asked = {
        (kind, table): options[option][0].split(",")
        for option, kind, table in (("--events", "Event", events), ("--metrics", "Metric", metrics))
        if option in options
    }
    status, launches = run(program)
    if asked:
        _, _, pattern, _ = options.get("--kernels", [":::"])[0].split(":")
        launches = [launch for launch in launches if re.search(pattern, launch["kernel"])]
        for launch in launches:
            hang_if_collective(launch)
    lines = []
    if (75 if asked else 80) <= CAPABILITY:
        limit = "7.5" if CAPABILITY < 80 else "8.0"
        refusal = f"nvprof is not supported on devices with compute capability {limit} and higher."
        lines = [f"======== Warning: {refusal}"]
    elif asked and "denied" in FAULTS:
        lines = [f"==42== Warning: {DENIED} on the target device.", "No events/metrics were profiled."]
    elif not launches:
        lines = ["======== Warning: No profile data collected."]
    else:
        for (kind, table), names in asked.items():
            for name in [name for name in names if name not in table(ANY_LAUNCH)]:
                lines.append(f'==42== Warning: {kind} "{name}" cannot be found on device 0.')
                names.remove(name)
        lines += ["==42== Profiling application: program", "==42== Profiling result:"]
        if not asked:
            lines += _trace(launches)
        else:
            lines += _each(launches, asked) if "--print-gpu-trace" in options else _means(launches, asked)
    if status:
        lines.append(f"======== Error: Application returned non-zero code {status}")
    write_rows(log, lines)
    return 9 if status else 0


def _name(launch):
    return printed(launch["kernel"], "int={}", "float const *, int")


def _trace(launches):
    head = ["Start", "Duration", *(f"{part} {axis}" for part in ("Grid", "Block") for axis in "XYZ")]
    head += ["Registers Per Thread", "Static SMem", "Dynamic SMem", "Size", "Throughput", "Device"]
    yield [*head, "Context", "Stream", "Name", "Correlation_ID"]
    yield "ns,ns,,,,,,,,KB,B,KB,GB/s,,,,,"
    where = f'"{DEVICE}","1","7"'
    yield f'1000.000000,{model.COPY_NS}.000000,,,,,,,,,,4.000000,0.762939,{where},"[CUDA memcpy HtoD]",1'
    for number, launch in enumerate(launches, 2):
        shape = ",".join(map(str, [*launch["grid"], *launch["block"], model.REGISTERS]))
        times = f"{number * 10**9}.000000,{launch['duration_ns']}.000000"
        yield f'{times},{shape},{model.SHARED_BYTES / 1024:f},0,,,{where},"{_name(launch)}",{number}'


def _each(launches, asked):
    names = [name for listed in asked.values() for name in listed]
    yield ["Device", "Context", "Stream", "Kernel", *names]
    yield "," * (3 + len(names))
    for launch in launches:
        values = [table(launch)[name] for (_, table), listed in asked.items() for name in listed]
        yield [DEVICE, "1", "7", _name(launch), *values]


def _means(launches, asked):
    for (kind, table), names in asked.items():
        described = ["Metric Description"] * (kind == "Metric")
        yield f"==42== {kind} result:"
        yield ["Device", "Kernel", "Invocations", f"{kind} Name", *described, "Min", "Max", "Avg"]
        for kernel in dict.fromkeys(map(_name, launches)):
            for name in names:
                values = [table(launch)[name] for launch in launches if _name(launch) == kernel]
                mean = round(sum(values) / len(values), 6 if isinstance(values[0], float) else None)
                yield [DEVICE, kernel, len(values), name, *described, min(values), max(values), mean]
        yield ""
