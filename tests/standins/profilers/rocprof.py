"""Synthetic rocprofv3, rocprofv2 and rocprof, on a chip with gfx90a's counters."""

import math
import os
import re
import signal
import sys
from collections import Counter
from pathlib import Path

import model
from common import (
    ARCH,
    FAULTS,
    GPU,
    IS_OLD,
    hang_if_collective,
    leave,
    printed,
    read_options,
    run,
    write_rows,
)

CHIP = ARCH or "gfx90a"
UNITS, WAVES_PER_UNIT = 104, 32
SLOTS = {"SQ": 8, "TA": 2, "TCP": 4, "TCC": 4, "GRBM": 2}
DERIVED = {
    "OccupancyPercent": ("SQ_WAVE_CYCLES", "GRBM_GUI_ACTIVE"),
    "FETCH_SIZE": ("TCC_EA_RDREQ_sum", "TCC_EA_RDREQ_32B_sum"),
    "WRITE_SIZE": ("TCC_EA_WRREQ_sum", "TCC_EA_WRREQ_64B_sum"),
}
FILL = {
    "kernel": "__amd_rocclr_fillBufferAligned",
    "grid": [1, 1, 1],
    "block": [256, 1, 1],
    "duration_ns": 700,
}
PID = os.getpid()
# What one wavefront adds to each counter: (once, per step).
PER_WAVE = {
    "SQ_WAVES": (1, 0),
    "SQ_INSTS": (10, 4),
    "SQ_BUSY_CU_CYCLES": (25, 10),  # five cycles for every two instructions
    "SQ_INSTS_MFMA": (int("matrix" in FAULTS), 0),
    "SQ_INSTS_VALU_FMA_F32": (0, 1),
    "SQ_INSTS_VMEM_RD": (0, 2),
    "SQ_INSTS_VMEM_WR": (1, 0),
    "SQ_LDS_BANK_CONFLICT": (0, 0),
    "TA_FLAT_READ_WAVEFRONTS_sum": (0, 2),
    "TA_FLAT_WRITE_WAVEFRONTS_sum": (1, 0),
    "TA_BUFFER_WAVEFRONTS_sum": (0, 0),
    "TCP_TCC_READ_REQ_sum": (0, 5),
    "TCP_TCC_WRITE_REQ_sum": (4, 0),
    "TCP_TOTAL_CACHE_ACCESSES_sum": (8, 10),
    "TCC_HIT_sum": (3, 0),
    "TCC_MISS_sum": (1, 0),
    # It reads 8 KiB, in 96 requests of 64 bytes and 64 of 32.
    "TCC_EA_RDREQ_sum": (160, 0),
    "TCC_EA_RDREQ_32B_sum": (64, 0),
    "FETCH_SIZE": (8, 0),
    # It writes 4 KiB, in 32 requests of 64 bytes and 64 of 32.
    "TCC_EA_WRREQ_sum": (96, 0),
    "TCC_EA_WRREQ_64B_sum": (32, 0),
    "WRITE_SIZE": (4, 0),
}
# 2,080 of the chip's 3,328 wavefront slots are in use. SQ_WAVE_CYCLES counts once in four cycles.
PER_CYCLE = {"GRBM_COUNT": 1, "GRBM_GUI_ACTIVE": 1, "SQ_WAVE_CYCLES": 520}


def counters(launch):
    # Cycle counts differ from one process to the next, so a ratio across passes would be wrong.
    cycles = launch["duration_ns"] * (1 + PID % 7)
    known = {
        f"SQ_INSTS_VALU_{op}_F{bits}": 0 for op in ("ADD", "MUL", "TRANS", "FMA") for bits in (16, 32, 64)
    }
    known |= {f"SQ_INSTS_VALU_MFMA_MOPS_{kind}": 0 for kind in ("F16", "BF16", "F32", "F64")}
    known |= model.totals(PER_WAVE, launch, 64)
    known |= {name: rate * cycles for name, rate in PER_CYCLE.items()} | {"OccupancyPercent": 62.5}
    if "cached" in FAULTS and launch.get("is_repeat"):
        known |= dict.fromkeys(("TCC_EA_RDREQ_sum", "TCC_EA_RDREQ_32B_sum", "FETCH_SIZE"), 0)
    return dict.fromkeys(known, 0) if "zeros" in FAULTS else known


KNOWN = list(counters(FILL))


def is_oversized(names):
    bases = {base for name in names for base in DERIVED.get(name, [name])}
    used = Counter(name.partition("_")[0] for name in bases)
    return "oversized" in FAULTS or any(count > SLOTS[block] for block, count in used.items())


def dispatches(argv, slowdown):
    """The exit status, and each launch with its name, start and end. The runtime's own fill comes first."""
    status, launches = run(argv)
    timed, now = [], launches[0]["at"] - 10**5 if launches and "at" in launches[0] else 2**54 + PID
    for launch in [FILL, *launches] if launches and "silent" not in FAULTS else ():
        name = launch["kernel"] if launch is FILL else printed(launch["kernel"], "{}", "float const*, int")
        now = max(now, launch.get("at", 0))
        timed.append((launch, name, now, now := now + launch["duration_ns"] * slowdown))
    return status, timed


def sizes(launch):
    return math.prod(launch["grid"] + launch["block"]), math.prod(launch["block"])


def one_pass(options):
    lines = [line for path in options.get("-i", ()) for line in Path(path).read_text().splitlines()]
    passes = [line.partition("pmc:")[2].split() for line in lines if "pmc:" in line]
    assert len(passes) < 2, "the stand-in runs one pass at a time"
    return passes[0] if passes else []


def rocprofv3(arguments):
    flags = ["--kernel-trace", "--memory-copy-trace", "--hip-runtime-trace", "--help", "-L"]
    flags += ["--version", "--pmc"] * (not IS_OLD)
    filters = ["--kernel-include-regex", "--kernel-exclude-regex", "--kernel-iteration-range"] * (not IS_OLD)

    def refuse(message):
        leave(2, f"rocprofv3: error: unrecognized arguments: {message}")

    end = arguments.index("--") if "--" in arguments else len(arguments)
    own, program, names = arguments[:end], arguments[end + 1 :], []
    while "--pmc" in own[:-1] and not own[own.index("--pmc") + 1].startswith("-"):
        names.append(own.pop(own.index("--pmc") + 1))
    options, stray = read_options(own, ("-i", "-d", "-o", "--output-format", *filters), flags, refuse)
    if stray:
        refuse(" ".join(stray))
    if "--help" in options:
        leave(0, f"usage: rocprofv3 -i {' '.join(flags + filters)}")
    if "--version" in options:
        leave(0, "             version: 1.0.0\n        rocm_version: 7.0.0")
    if "-L" in options and "no_listing" in FAULTS:
        leave(1, "Fatal error: the listing library does not exist")
    if "-L" in options:
        leave(0, "\n".join([f"GPU : 0\nName : {CHIP}", *(f"Counter_Name : {name}" for name in KNOWN)]))
    names = names or one_pass(options)
    lost = [name for name in names if name not in KNOWN or name in FAULTS]
    for name in lost:
        print(f"W tool.cpp] Unable to find counter {name}", file=sys.stderr)
    if names and is_oversized(set(names) - set(lost)):
        print("F error code 38: Request exceeds the capabilities of the hardware to collect", flush=True)
        signal.pause()
    if names and "integrated_gpu" in FAULTS:
        leave(
            134,
            "terminate called after throwing an instance of 'std::out_of_range'\n"
            "  what():  unordered_map::at",
        )
    status, timed = dispatches(program, model.SLOWDOWN if names else 1)
    if names:
        timed = list(_counted(timed, options))
    folder = Path(options["-d"][0], "pmc_1" * ("-i" in options))
    folder.mkdir(parents=True, exist_ok=True)
    base = folder / options["-o"][0].replace("%pid%", str(PID))
    if timed and options.get("--output-format") == ["csv"]:
        _write_v3(base, timed, [name for name in names if name not in lost], options)
    return status


def _counted(timed, options):
    (include,), (exclude,) = (options.get(f"--kernel-{way}-regex", [""]) for way in ("include", "exclude"))
    (numbers,), seen = options.get("--kernel-iteration-range", [f"[1-{len(timed)}]"]), Counter()
    first, last = map(int, numbers.strip("[]").split("-"))
    for dispatch in timed:
        launch, name, *_ = dispatch
        seen[name] += 1
        if (
            re.search(include, name)
            and not (exclude and re.search(exclude, name))
            and first <= seen[name] <= last
        ):
            hang_if_collective(launch)
            yield dispatch


def _write_v3(base, timed, names, options):
    head = ["Node_Id", "Logical_Node_Id", "Agent_Type", "Wave_Front_Size", "Num_Xcc", "Cu_Count"]
    agents = [
        [0, 0, "CPU", 0, 1, 64, 0, "CPU", "CPU"],
        [1, 1, "GPU", 64, 1, UNITS, WAVES_PER_UNIT, CHIP, GPU],
    ]
    write_rows(f"{base}_agent_info.csv", [[*head, "Max_Waves_Per_Cu", "Name", "Product_Name"], *agents])
    span, resources = ["Start_Timestamp", "End_Timestamp"], ["LDS_Block_Size", "Scratch_Size", "VGPR_Count"]
    used = [model.SHARED_BYTES, 0, model.REGISTERS]
    if names:
        head = ["Correlation_Id", "Dispatch_Id", "Agent_Id", "Queue_Id", "Process_Id", "Grid_Size"]
        rows = [[*head, "Workgroup_Size", "Kernel_Name", *resources, "Counter_Name", "Counter_Value", *span]]
        for number, (launch, kernel, *times) in enumerate(timed, 1):
            described = [number, number, "Agent 1", 1, PID, *sizes(launch), kernel, *used]
            rows += [[*described, name, float(counters(launch)[name]), *times] for name in sorted(names)]
        write_rows(f"{base}_counter_collection.csv", rows)
    if "--kernel-trace" in options:
        shape = [f"{part}_Size_{axis}" for part in ("Workgroup", "Grid") for axis in "XYZ"]
        rows = [
            ["Kind", "Agent_Id", "Dispatch_Id", "Kernel_Name", "Correlation_Id", *span, *resources, *shape]
        ]
        for number, (launch, kernel, *times) in enumerate(timed, 1):
            items = [blocks * size for blocks, size in zip(launch["grid"], launch["block"], strict=True)]
            described = ["KERNEL_DISPATCH", "Agent 1", number, kernel, number]
            rows.append([*described, *times, *used, *launch["block"], *items])
        write_rows(f"{base}_kernel_trace.csv", rows)
    if "--memory-copy-trace" in options:
        head = ["Kind", "Direction", "Source_Agent_Id", "Destination_Agent_Id", "Correlation_Id", *span]
        copy = [
            "MEMORY_COPY",
            "MEMORY_COPY_HOST_TO_DEVICE",
            "Agent 0",
            "Agent 1",
            1,
            100,
            100 + model.COPY_NS,
        ]
        write_rows(f"{base}_memory_copy_trace.csv", [head, copy])
    if "--hip-runtime-trace" in options:
        calls = ["hipMemset", "__hipPushCallConfiguration", *["hipLaunchKernel"] * (len(timed) - 1)]
        rows = [["HIP_RUNTIME_API", call, PID, PID, 1, 100, 100 + model.LAUNCH_CALL_NS] for call in calls]
        head = ["Domain", "Function", "Process_Id", "Thread_Id", "Correlation_Id", *span]
        write_rows(f"{base}_hip_api_trace.csv", [head, *rows])


def _script_options(arguments, valued, flags):
    """v1 and v2 are shell scripts that do not quote their paths."""
    options, program = read_options(
        arguments,
        valued,
        (*flags, "-h", "--help", "--version"),
        lambda message: leave(1, f"Wrong option: {message}"),
    )
    if {"-h", "--help"} & set(options):
        leave(1, f"Usage: {' '.join([*valued, *flags])}")
    if "--version" in options:
        leave(0, "ROCm version: 6.1.2\nROCProfiler version: 2.0")
    if any(re.search(r"[\s$'\"*]", value) for values in options.values() for value in values):
        leave(1, "[: too many arguments")
    return options, program


def _checked(names, too_many):
    if unknown := [name for name in names if name not in KNOWN]:
        leave(1, f"Error: input metric '{unknown[0]}' is not supported on this hardware: {CHIP}")
    if names and is_oversized(names):
        leave(1, too_many)
    return names


def rocprofv2(arguments):
    flags = ("--kernel-trace", "--list-counters")
    options, program = _script_options(arguments, ("-i", "-d", "--plugin"), flags)
    if "--list-counters" in options:
        leave(1, "\n".join(f"{CHIP}:0 : {name}\n: Text" for name in KNOWN))
    names = _checked(one_pass(options), "exceeded hardware block counters limit")
    status, timed = dispatches(" ".join(program).split(), model.SLOWDOWN if names else 1)  # as in ROCm 6.0
    folder = Path(options["-d"][0], "pmc_1" * bool(names))
    folder.mkdir(parents=True, exist_ok=True)
    head = "Dispatch_ID,GPU_ID,Queue_ID,PID,TID,Grid_Size,Workgroup_Size,LDS_Per_Workgroup,Arch_VGPR,"
    head += ",".join(["Wave_Size,Kernel_Name,Start_Timestamp,End_Timestamp,Correlation_ID", *names])
    rows = [head, *[""] * bool(names)]
    for number, (launch, kernel, *times) in enumerate(timed):
        described = [number, 2, 1, PID, PID, *sizes(launch), model.SHARED_BYTES, model.REGISTERS, 64]
        rows.append([*described, f"{kernel} (.kd)", *times, 0, *(counters(launch)[name] for name in names)])
    if timed:
        write_rows(folder / f"results_{PID}.csv", rows)
    return status


def rocprof(arguments):
    print("RPL: on '261225_120000' from '/opt/rocm'")
    flags = ("--list-basic", "--list-derived", "--stats")
    options, program = _script_options(arguments, ("-i", "-o", "-t", "--timestamp"), flags)
    if listed := {"--list-basic", "--list-derived"} & set(options):
        names = [name for name in KNOWN if name.isupper() == ("--list-basic" in listed)]
        leave(1, "\n".join(f"  gpu-agent2 : {name} : Text" for name in names))
    if not options["-o"][0].endswith(".csv"):
        leave(1, "error: file name must have .CSV extension")
    if not options.get("-i", [".txt"])[0].endswith(".txt"):
        leave(1, "Error: Bad input file type")
    names = _checked(one_pass(options), "Input metrics out of HW limit. Proposed metrics group set:")
    evaluated = " ".join(" ".join(f'"{word}"' for word in program).split())
    status, timed = dispatches(["/bin/sh", "-c", evaluated], model.SLOWDOWN if names else 1)
    stamps = ["DispatchNs", "BeginNs", "EndNs", "CompleteNs"] * (options.get("--timestamp") == ["on"])
    head = ["Index", "KernelName", "gpu-id", "queue-id", "pid", "tid", "grd", "wgr", "lds", "arch_vgpr"]
    rows = [",".join([*head, "wave_size", "sig", "obj", *names, *stamps])]
    for number, (launch, kernel, start, end) in enumerate(timed):
        row = [number, f"{kernel} [clone .kd]", 2, 0, PID, PID, *sizes(launch), model.SHARED_BYTES]
        row += [model.REGISTERS, 64, "0x0", "0x7f00", *(counters(launch)[name] for name in names)]
        rows.append(row + [start - 50, start, end, end + 50][: len(stamps)])
    write_rows(options["-o"][0], rows)
    return status
