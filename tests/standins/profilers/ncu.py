"""A synthetic ncu. Its report is JSON."""

import json
import os
import re
import sys
from collections import Counter

import model
from common import (
    ARCH,
    DENIED,
    FAULTS,
    GPU,
    IS_OLD,
    expanded,
    hang_if_collective,
    leave,
    printed,
    read_options,
    run,
    write_rows,
)

OPTIONS = dict.fromkeys(("--metrics", "--section", "--kernel-id", "--nvtx-include", "--launch-count"), ())
OPTIONS |= dict.fromkeys(("--export", "--import", "--log-file"), ())
OPTIONS |= {
    "--target-processes": ("all", "application-only"),
    "--clock-control": ("base", "none"),
    "--cache-control": ("all", "none"),
    "--replay-mode": ("kernel", "application"),
    "--kernel-name-base": ("function", "demangled", "mangled"),
    "--page": ("raw", "source"),
    "--print-source": ("cuda,sass",),
    "--import-source": ("on", "off"),
    "--print-units": ("base", "auto"),
}
if not IS_OLD:
    OPTIONS |= {"--config-file": ("on", "off"), "--rename-kernels": ("on", "off")}
    OPTIONS["--nvtx-push-pop-scope"] = ("thread", "process")
if "no_filters" in FAULTS:
    del OPTIONS["--kernel-name-base"]  # as before 2021.1
FLAGS = ("--nvtx", "--force-overwrite", "--csv", "--help", "--version", "--query-metrics")
SECTIONS = {"SpeedOfLight": "sm__throughput.avg.pct_of_peak_sustained_elapsed"}
SECTIONS["SourceCounters"] = "inst_executed"
CAPABILITY = int(ARCH[3:] or 90)
VERSION = "2025.3.1.0" if "no_volta" in FAULTS else "2025.2.1.0"
SCALED = {"ns": ("us", 1e3), "byte": ("Mbyte", 1e6), "byte/block": ("Kbyte/block", 1e3)}

SECTORS, FLOP = "l1tex__t_sectors_pipe_lsu_mem_global_op", "smsp__sass_thread_inst_executed_op"
DRAM = "dram__bytes_op" if CAPABILITY >= 120 else "dram__bytes"
# By unit, what one warp adds to each counter: (once, per step).
PER_WARP = {
    "warp": {"smsp__warps_launched.sum": (1, 0)},
    "cycle": {"sm__cycles_active.sum": (15, 6)},  # three cycles for every two instructions
    "inst": {
        "smsp__inst_executed.sum": (10, 4),
        "smsp__sass_inst_executed_op_global_ld.sum": (0, 2),
        "smsp__sass_inst_executed_op_global_st.sum": (1, 0),
    },
    "sector": {
        f"{SECTORS}_ld.sum": (0, 5),
        f"{SECTORS}_st.sum": (4, 0),
        "l1tex__t_sectors.sum": (4, 5),
        "lts__t_sectors.sum": (0, 5),
        "memory_l2_theoretical_sectors_global": (0, 5),
        "memory_l2_theoretical_sectors_global_ideal": (0, 5),
    },
    "byte": {f"{DRAM}_read.sum": (4096, 0), f"{DRAM}_write.sum": (2048, 0)},
}
PER_THREAD = {"smsp__thread_inst_executed.sum": (10, 4), f"{FLOP}_ffma_pred_on.sum": (0, 1)}
SOURCE_PAGE = """\
"File Path","/src/app.cu"
"Function Name","{kernel}"
"Line No","Source","Address","Source","Instructions Executed","L2 Theoretical Sectors Global",\
"L2 Theoretical Sectors Global Ideal"
"3","int i = threadIdx.x;","-","-","2","0","0"
"","","0x10","      S2R R0, SR_TID.X","2","0","0"
"4","out[8 * i] = 1;","-","-","2","10","1"
"","","0x20","      STG.E [R2], R0","2","10","1"\
"""


def counters(launch):
    """Every counter of the chip, with its value and unit."""
    half = "fp16" if CAPABILITY <= 80 else "fma_type_fp16"
    known = {
        "gpu__time_duration.sum": (launch["duration_ns"] * model.SLOWDOWN, "ns"),
        "sm__warps_active.avg.pct_of_peak_sustained_active": (71.234567, "%"),
        SECTIONS["SpeedOfLight"]: (61.5, "%"),
        "gpu__compute_memory_throughput.avg.pct_of_peak_sustained_elapsed": (40, "%"),
        "launch__waves_per_multiprocessor": (9, ""),
        **{
            f"launch__occupancy_limit_{limit}": (32, "block")
            for limit in ("registers", "shared_mem", "blocks", "warps")
        },
        "l1tex__t_sector_hit_rate.pct": (50, "%"),
        # A launch finds what an earlier one of its kernel left in the cache, unless ncu flushes it.
        "lts__t_sector_hit_rate.pct": (99 if launch.get("is_warm") else 75, "%"),
        f"sm__inst_executed_pipe_{half}.avg.pct_of_peak_sustained_active": (0, "%"),
        "launch__registers_per_thread": (model.REGISTERS, "register/thread"),
        "launch__shared_mem_per_block_static": (model.SHARED_BYTES, "byte/block"),
        "launch__shared_mem_per_block_dynamic": (0, "byte/block"),
    }
    idle = [f"{FLOP}_{kind}{name}_pred_on" for kind in "hfd" for name in ("add", "mul", "fma")]
    idle += [f"l1tex__data_bank_conflicts_pipe_lsu_mem_shared_op_{way}" for way in ("ld", "st")]
    idle += ["sm__inst_executed_pipe_tensor"]
    idle += ["smsp__sass_inst_executed_op_ldgsts"] * (CAPABILITY >= 80)
    idle += ["sm__inst_executed_pipe_tensor_op_hmma_type_hfma2"] * (CAPABILITY in (80, 87, 90))
    if CAPABILITY == 90:
        paths = ("fp16", "bf16_dst_fp32", "tf32_dst_fp32", "fp64", "fp8")
        idle += [f"sm__ops_path_tensor_src_{path}" for path in paths]
    known |= {f"{name}.sum": (0, "inst") for name in idle}
    for unit, table in PER_WARP.items():
        known |= {name: (value, unit) for name, value in model.totals(table, launch, 32).items()}
    if "strided" in launch.get("kernel", ""):
        known["memory_l2_theoretical_sectors_global_ideal"] = (1, "sector")
    return known | {name: (value, "inst") for name, value in model.totals(PER_THREAD, launch).items()}


def refuse(message):
    leave(1, f"==ERROR== {message}. Use --help for further details.")


def ncu(arguments):
    arguments = [re.sub(r"^-c(\d+)$", r"--launch-count=\1", word) for word in arguments]
    options, program = read_options(arguments, OPTIONS, FLAGS, refuse, ("--section", "--nvtx-include"))
    if "--version" in options:
        leave(0, f"NVIDIA (R) Nsight Compute Command Line Profiler\nVersion {VERSION} (synthetic)")
    if "--help" in options:
        leave(0, "\n".join([*OPTIONS, *FLAGS]))
    if "--query-metrics" in options:
        names = counters({"grid": [1], "block": [1], "duration_ns": 1})
        leave(0, "\n".join(f"{name.partition('.')[0]}   Counter" for name in names if "." in name))
    return _import(options) if "--import" in options else _collect(options, program)


def _collect(options, program):
    names = [name for text in options.get("--metrics", ()) for name in text.split(",")]
    for section in options.get("--section", ()):
        if section not in SECTIONS:
            leave(1, f"==ERROR== Option '--section {section}' did not match any section.")
        names.append(SECTIONS[section])
    identifier = re.fullmatch(r"::(?:regex:([^:]*))?:([^:]*)", options.get("--kernel-id", [":::"])[0])
    if not identifier:
        leave(1, f"==ERROR== Invalid kernel identifier {options['--kernel-id'][0]}")
    if "no_driver" in FAULTS:
        print("==ERROR== Nsight Compute failed to connect to the CUDA driver.", file=sys.stderr)
        leave(1, "==ERROR== The application returned an error code (1).")
    status, launches = run(program)
    if launches and "denied" in FAULTS:
        leave(1, f"==ERROR== {DENIED} on the target device 0.\n==WARNING== No kernels were profiled.")
    if launches and "old_driver" in FAULTS:
        leave(1, "==ERROR== Cuda driver is not compatible with Nsight Compute.")
    if launches and "unknown_error" in FAULTS:
        print("==ERROR== Failed to prepare kernel for profiling\n==ERROR== Unknown Error on device 0.")
        leave(9, "==ERROR== The application returned an error code (9).")
    if launches and CAPABILITY < 70:
        leave(1, "==ERROR== Profiling is not supported on device 0.")

    for process in dict.fromkeys(launch.get("process", 42) for launch in launches):
        print(f"==PROF== Connected to process {process} ({program[0]})")
    seen, kept = Counter(), []
    for launch in launches:
        name = printed(launch["kernel"])
        base = name if options.get("--kernel-name-base") == ["demangled"] else launch["kernel"]
        key = (name, *launch["grid"], *launch["block"])
        seen[key] += 1
        ranges = [re.sub(r"\\(.)", r"\1", text) for text in options.get("--nvtx-include", ())]
        is_pushed = "thread" not in launch or options.get("--nvtx-push-pop-scope") == ["process"]
        around = {launch.get("started"), f"{launch.get('nvtx')}/" * is_pushed}
        if (
            re.search(identifier[1] or "", base)
            and re.fullmatch(identifier[2] or ".*", str(seen[key]))
            and (not ranges or ("--nvtx" in options and around & set(ranges)))
        ):
            print(f'==PROF== Profiling "{launch["kernel"]}": 0%')
            hang_if_collective(launch)
            is_warm = seen[key] > 1 and options.get("--cache-control") == ["none"]
            known = counters(launch | {"is_warm": is_warm})
            values = {counter: known.get(counter, ("n/a", "")) for counter in names}
            kept.append(launch | {"kernel": name, "values": values, "has_nvtx": "--nvtx" in options})
    kept = kept[: int(options.get("--launch-count", [len(kept)])[0])]
    if status:
        print(f"==ERROR== The application returned an error code ({status}).")
    if "lost_launch" in FAULTS:
        print(f'==ERROR== Failed to profile "{kept.pop()["kernel"]}" in process 42')
    if not kept:
        print("==WARNING== No kernels were profiled." + "\nAvailable Kernels:" * bool(seen))
        for number, name in enumerate(dict.fromkeys(key[0] for key in seen), 1):
            print(f"{number}. {name}")
    elif "silent" not in FAULTS:
        write_rows(expanded(options["--export"][0]) + ".ncu-rep", [json.dumps(kept)])
    return status


def _import(options):
    (report,), (log,) = options["--import"], options["--log-file"]
    if not os.path.exists(report):  # noqa: PTH110
        write_rows(log, [f"==ERROR== Could not open report file '{report}'."])
        return 1
    with open(report) as file:  # noqa: PTH123
        launches = json.load(file)
    if options["--page"] == ["source"]:
        tables = [] if "no_lineinfo" in FAULTS else [SOURCE_PAGE.format(**launch) for launch in launches]
        write_rows(log, tables)
        return 0
    is_base = options.get("--print-units") == ["base"]
    is_german = (os.environ.get("LC_ALL") or os.environ.get("LANG", "")).startswith("de")

    def cell(value, unit):
        if isinstance(value, str):
            return value
        if not is_base:
            return f"{value / SCALED.get(unit, ('', 1))[1]:.6f}"
        text = f"{value:,.2f}".removesuffix(".00")
        return text.translate(str.maketrans(",.", ".,")) if is_german else text.replace(",", "")

    nvtx = ["thread Domain:Push/Pop_Range:PL_Type:PL_Value:CLR_Type:Color:Msg_Type:Msg"]
    nvtx += ["Id:Domain:Start/Stop_Range:PL_Type:PL_Value:CLR_Type:Color:Msg_Type:Msg"]
    nvtx *= launches[0]["has_nvtx"]
    head = ["ID", "Process ID", "Process Name", "Host Name", *nvtx, "Kernel Name", "Context", "Stream"]
    head += ["Block Size", "Grid Size", "Device", "CC", "device__attribute_display_name"]
    values = launches[0]["values"]
    units = [unit if is_base else SCALED.get(unit, [unit])[0] for _, unit in values.values()]
    rows = [[*head, *values], [""] * len(head) + units]
    for number, launch in enumerate(launches):
        pushed, started = None if "thread" in launch else launch.get("nvtx"), launch.get("started")
        stacks = [
            f'42  "<default domain>:{pushed}{":none" * 6}" ' if pushed else "",
            f'"{number}:<default domain>:{started}{":none" * 6}" ' if started else "",
        ]
        row = [str(number), "42", "program", "127.0.0.1", *stacks[: len(nvtx)], launch["kernel"], "1", "7"]
        row += [str(tuple(launch["block"])), str(tuple(launch["grid"])), "0", str(CAPABILITY / 10), GPU]
        rows.append(row + [cell(*pair) for pair in launch["values"].values()])
    write_rows(log, rows)
    return 0
