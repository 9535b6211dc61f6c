"""The JSON of Google Benchmark and NVBench. Unlike a profile, one file holds many cases."""

import json
import math
import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Literal

from profcollect.parsers.catalogue import CATALOGUE
from profcollect.parsers.errors import BENCHMARK_KEY
from profcollect.parsers.units import nanoseconds

_START = re.compile(r'\{\s*"(?:context|meta|devices|benchmarks)"\s*:\s*[\[{]')
_RESERVED = ("benchmark", "target", "run", "python", "spec_dir", "out_dir", "build_dir", "file")

_SETTING = re.compile(r"(min_time|min_warmup_time|iterations|repeats):.*|(process|manual|real)_time")
_NUMBER = re.compile(r"-?\d+(\.\d+)?[kMGT]?")
_OLD_AGGREGATE = re.compile(r"(.*)_(mean|median|stddev|cv|BigO|RMS)")
_NOT_COUNTERS = {
    *("family_index", "per_family_instance_index", "repetitions", "repetition_index", "threads"),
    *("iterations", "real_time", "cpu_time"),
}
_RATES = {"bytes_per_second": ("bandwidth_gbs", 1e-9), "items_per_second": ("items_per_s", 1.0)}

_NVBENCH_TIMES = {
    "nv/cold/time/gpu/median": "median GPU time of single launches after an L2 flush",
    "nv/cold/time/gpu/mean": "mean GPU time of single launches after an L2 flush",
    "nv/batch/time/gpu/mean": "mean GPU time of launches back to back",
    "nv/cpu_only/time/cpu/mean": "mean CPU time",
}
_NVBENCH_METRICS = {
    "nv/cold/time/cpu/mean": ("host_duration_ns", 1e9),
    "nv/batch/time/gpu/mean": ("batch_time_ns", 1e9),
    "nv/cold/bw/item_rate": ("items_per_s", 1.0),
    "nv/cold/bw/global/bytes_per_second": ("bandwidth_gbs", 1e-9),
}


@dataclass
class Benchmark:
    """One benchmark at one value of each argument or axis."""

    params: dict[str, str]
    """As the file spells them. `benchmark` is its name."""
    source: str
    """What `duration_ns` is."""
    repetitions: list[dict[str, float]] = field(default_factory=list)
    """The metrics of each."""
    fields: list[dict[str, str]] = field(default_factory=list)
    """The same under the file's own names, and in its units."""
    deviation_ns: float | None = None
    status: Literal["ok", "failed", "unsupported"] = "ok"
    cause: str = ""
    gpu: str = ""
    by_host: bool = False


def read_benchmarks(text: str) -> list[Benchmark] | None:
    """The benchmarks of the first such JSON in the text, or None if it has none. Raises ValueError."""
    if not (start := _START.search(text)) or not BENCHMARK_KEY.search(text):
        return None
    try:
        data = json.JSONDecoder(strict=False).raw_decode(text, start.start())[0]
    except json.JSONDecodeError as error:
        is_cut = error.msg.startswith("Unterminated") or len(text[error.pos :].split()) < 2
        cause = "is truncated" if is_cut else f"is damaged ({error.msg}); other output may be mixed into it"
        raise ValueError(f"line {error.lineno}: the benchmarks' JSON {cause}") from None
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None
    try:
        is_nvbench = "devices" in data or "meta" in data
        found = _nvbench(data) if is_nvbench else _google(data["benchmarks"])
    except (AttributeError, LookupError, TypeError, OverflowError):
        raise ValueError("the JSON is not as Google Benchmark or NVBench writes it") from None
    if not found:
        raise ValueError("the JSON holds no benchmark")
    return found


def _identifier(name: str) -> str:
    word = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_")
    return f"_{word}" if not word.isidentifier() else f"{word}_" if word in (*_RESERVED, *CATALOGUE) else word


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def _google(rows: list[dict[str, Any]]) -> list[Benchmark]:
    plain = {row["name"] for row in rows}
    by_name: dict[str, dict[str, list[dict[str, Any]]]] = {}
    for row in rows:
        name, aggregate = row.get("run_name", row["name"]), row.get("aggregate_name", "")
        # Until late 2018, only a suffix marked an aggregate.
        old = None if "run_type" in row else _OLD_AGGREGATE.fullmatch(name)
        if old and (old[2] in ("BigO", "RMS") or not plain.isdisjoint([old[1], f"{old[1]}_stddev"])):
            name, aggregate = old.groups()
        if aggregate not in ("BigO", "RMS"):
            by_name.setdefault(name, {}).setdefault(aggregate, []).append(row)
    found = {name: _google_benchmark(name, kinds) for name, kinds in by_name.items()}
    alike = Counter(tuple(each.params.items()) for each in found.values())
    for name, each in found.items():
        if alike[tuple(each.params.items())] > 1:
            each.params["settings"] = "/".join(filter(_SETTING.fullmatch, name.split("/"))) or "default"
    return list(found.values())


def _google_params(name: str) -> dict[str, str]:
    """`BM_copy/size:64/2/real_time` has the arguments `size` and `arg2`. Leading words are all the name."""
    family, *parts = (part for part in name.split("/") if not _SETTING.fullmatch(part))
    while parts and not (_NUMBER.fullmatch(parts[0]) or re.fullmatch(r"[^:]+:[^:]+", parts[0])):
        family += f"/{parts.pop(0)}"
    params = {"benchmark": family}
    for position, part in enumerate(parts, 1):
        key, _, value = part.rpartition(":")
        params[_identifier(key) if key and _identifier(key) not in params else f"arg{position}"] = value
    return params


def _google_benchmark(name: str, kinds: dict[str, list[dict[str, Any]]]) -> Benchmark:
    kind = next((kind for kind in ("", "median", "mean") if kind in kinds), next(iter(kinds)))
    is_manual = "manual_time" in name.split("/")
    source = f"Google Benchmark's {f'{kind} ' * bool(kind)}real_time" + ", by the program's timer" * is_manual
    found = Benchmark(_google_params(name), source, by_host=not is_manual)
    if kind not in ("", "median", "mean"):
        found.status, found.cause = "failed", f"the file has only its {kind}"
    for row in kinds[kind]:
        if row.get("error_occurred") or row.get("skipped"):
            found.status = "failed" if row.get("error_occurred") else "unsupported"
            found.cause = str(row.get("error_message") or row.get("skip_message") or "it gave no reason")
            break
        if (unit := nanoseconds(row.get("time_unit", "ns"))) is None:
            raise ValueError(f"{name} has the unknown time_unit '{row['time_unit']}'")
        # Beside a manual time, the CPU's is only that of waiting.
        times = {"real_time": ("duration_ns", unit)} | (
            {} if is_manual else {"cpu_time": ("cpu_time_ns", unit)}
        )
        metrics = {}
        for key, value in row.items():
            if _is_number(value) and (key in times or key not in _NOT_COUNTERS):
                metric, factor = times.get(key) or _RATES.get(key) or (_identifier(key), 1.0)
                metrics[f"{metric}_counter" if metric in found.params else metric] = value * factor
        found.repetitions.append(metrics)
        found.fields.append({key: str(value) for key, value in row.items()})
    for row in kinds.get("stddev", ()) if kind else ():
        if _is_number(row.get("real_time")) and (unit := nanoseconds(row.get("time_unit", "ns"))):
            found.deviation_ns = row["real_time"] * unit
    return found


def _nvbench(data: dict[str, Any]) -> list[Benchmark]:
    if "meta" not in data:
        raise ValueError("this NVBench file is from before 2022, which is too old; run a newer NVBench")
    gpus = {device["id"]: str(device["name"]) for device in data.get("devices") or ()}
    return [
        _state(each["name"], state, gpus) for each in data["benchmarks"] for state in each["states"] or ()
    ]


def _state(name: str, state: dict[str, Any], gpus: dict[int, str]) -> Benchmark:
    params = {"benchmark": str(name)}
    params |= {_identifier(axis["name"]): str(axis["value"]) for axis in state.get("axis_values") or ()}
    if state.get("device") is not None:
        params["device"] = str(state["device"])
    values = {
        summary["tag"]: str(entry["value"])
        for summary in state.get("summaries") or ()
        for entry in summary.get("data") or ()
        if entry["name"] == "value" and entry["type"] in ("int64", "float64")
    }
    numbers = {tag: number for tag, text in values.items() if math.isfinite(number := float(text))}
    time = next((tag for tag in _NVBENCH_TIMES if tag in numbers), "")
    found = Benchmark(params, f"NVBench's {_NVBENCH_TIMES.get(time)}", by_host="cpu_only" in time)
    found.gpu = "" if found.by_host else gpus.get(state.get("device", -1), "")
    if state.get("is_skipped"):
        found.status, found.cause = "unsupported", f"NVBench skipped it: {state.get('skip_reason')}"
    elif not time:
        found.status, found.cause = "failed", "NVBench gave it no time"
    else:
        metrics = {"duration_ns": numbers[time] * 1e9}
        for tag, value in numbers.items():
            if tag in _NVBENCH_METRICS:
                metrics[_NVBENCH_METRICS[tag][0]] = value * _NVBENCH_METRICS[tag][1]
            elif not tag.startswith("nv/"):  # The user's own.
                metrics[f"{metric}_counter" if (metric := _identifier(tag)) in params else metric] = value
        found.repetitions, found.fields = [metrics], [values]
        if "cold" in time and (spread := numbers.get("nv/cold/time/gpu/stdev/relative")):
            found.deviation_ns = spread * numbers.get("nv/cold/time/gpu/mean", numbers[time]) * 1e9
    return found
