"""The JSON of nsys and rocprofv3. All data is synthetic."""

import csv
import gzip
import io
import json
import tracemalloc

import pytest

from profcollect.parsers import ParseError, json_stream, parse

PROCESS = 7 << 24


def read(text, **options):
    return parse(io.StringIO(text), **options)


def everything(profile):
    return list(profile), profile.copies, profile.api_calls, profile.nvtx_ranges, profile.warnings


def as_stats_json(text, indent):
    """Each CSV table of `nsys stats` as an array, with numbers unquoted."""

    def table(block):
        lines = block.strip().splitlines()
        at = next((at for at, line in enumerate(lines) if line.count(",") > 3), len(lines))
        rows = [
            {
                key: json.loads(cell) if cell.replace(".", "", 1).isdigit() else cell
                for key, cell in row.items()
            }
            for row in csv.DictReader(lines[at:])
        ]
        return "\n".join([*lines[:at], json.dumps(rows, indent=indent), ""])

    return "\n".join(map(table, text.strip().split("\n\n")))


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("name", ["nsys_reports.csv", "nsys_trace.csv"])
def test_nsys_reports_give_the_same_as_json_and_as_csv(synthetic, name, indent):
    text = (synthetic / name).read_text()
    assert everything(read(as_stats_json(text, indent))) == everything(read(text))


def test_nsys_reports_keep_the_decimal_comma_of_a_locale():
    rows = [
        {
            "Start (us)": "1,500",
            "Duration (us)": "22,560",
            "GrdX": 1,
            "Reg/Trd": 8,
            "Name": 'k<"a">(int, int)',
        }
    ]
    rows.append(rows[0] | {"Start (us)": "1000,250"})
    assert [(r.kernel, r.metrics["duration_ns"]) for r in read(json.dumps(rows))] == [
        (rows[0]["Name"], 22560)
    ] * 2


def nsys_export(*more):
    def gpu(start, end, call, device=0, **detail):
        ids = {"correlationId": call, "deviceId": device, "streamId": str(call), "globalPid": str(PROCESS)}
        return {"Type": 79, "CudaEvent": {"startNs": str(start), "endNs": str(end), **ids, **detail}}

    def host(start, call, name, kind):
        event = {"startNs": str(start), "endNs": str(start + 5), "correlationId": call, "eventClass": kind}
        return {"Type": 48, "TraceProcessEvent": event | {"name": str(name), "globalTid": str(PROCESS + 1)}}

    kernel = {
        "demangledName": "1",
        "registersPerThread": 16,
        "staticSharedMemory": 8,
        "dynamicSharedMemory": 4,
    }
    kernel |= {"gridX": 40, "gridY": 1, "gridZ": 1, "blockX": 128, "blockY": 2, "blockZ": 1}
    span = {"Type": 59, "Timestamp": "5", "EndTimestamp": "18", "TextId": 5, "GlobalTid": str(PROCESS + 1)}
    lines = [
        {
            "data": ["[Unknown]", "k(int)", "cudaLaunchKernel_v7000", "cuLaunchKernel", "poll", "step"],
            "files": [],
        },
        {"Type": 59, "NvtxEvent": span},
        *(host(10, 1, 2, 0), host(11, 1, 3, 67), host(20, 2, 2, 0), host(30, 0, 4, 27)),
        *(gpu(1000, 1400, 1, kernel=kernel), gpu(1200, 1500, 2, kernel=kernel)),
        gpu(1600, 1670, 3, memcpy={"sizebytes": "4096", "copyKind": "2"}),
        *(gpu(2000, 3000, 4, **detail) for detail in more),
        {"data": [{"nameIdx": "4", "globalTid": str(PROCESS + 1)}]},
    ]
    return "".join(json.dumps(line) + "\n" for line in lines)


def test_an_nsys_export_gives_launches_ranges_copies_and_each_call_once():
    profile = read(nsys_export())
    assert [(r.kernel, r.metrics["duration_ns"], r.nvtx_range) for r in profile] == [
        ("k(int)", 400, "step"),
        ("k(int)", 300, None),
    ]
    first = profile.records[0]
    assert (first.grid, first.block, first.metrics["shared_memory_bytes"]) == ((40, 1, 1), (128, 2, 1), 12)
    assert [(call.name, call.calls) for call in profile.api_calls] == [("cudaLaunchKernel", 2)]
    assert [(c.name, c.total_bytes) for c in profile.copies] == [("[CUDA memcpy Device-to-Host]", 4096)]
    assert (profile.profiler, profile.busy().total_ns, profile.warnings) == ("nsys", 500, [])


def test_an_nsys_export_may_give_each_string_a_line_of_its_own():
    strings, *events = nsys_export().splitlines()
    texts = enumerate(json.loads(strings)["data"])
    lines = [json.dumps({"type": "String", "id": str(at), "value": text}) for at, text in texts]
    for order in (lines + events, events + lines):
        assert everything(read("\n".join(order))) == everything(read(nsys_export()))


def test_a_graph_in_an_nsys_export_hides_launches():
    assert "CUDA graph" in read(nsys_export({"graph": {"graphId": 1}})).incomplete[0]


def dispatch(number, kernel=9, start=10**15, time=1000):
    sizes = {"workgroup_size": {"x": 64, "y": 2, "z": 1}, "grid_size": {"x": 640, "y": 2, "z": 1}}
    ids = {"agent_id": {"handle": 500}, "queue_id": {"handle": number % 2}, "dispatch_id": number}
    info = {"kernel_id": kernel, "group_segment_size": 100, **ids, **sizes}
    return {"start_timestamp": start, "end_timestamp": start + time, "dispatch_info": info}


def rocprof_json(launches, counted=(), **options):
    def timed(kind, operation, **more):
        times = {"start_timestamp": 100, "end_timestamp": 130}
        return {"kind": kind, "operation": operation, "correlation_id": {"internal": 4}, **times, **more}

    gpu = {"id": {"handle": 500}, "type": 2, "logical_node_id": 2, "name": "gfx942", "product_name": "Demo"}
    operations = [[], ["hipFree", "hipMalloc"], ["MEMORY_COPY_HOST_TO_DEVICE"], ["roctxRangePushA"]]
    process = {
        "metadata": {"command": ["app", "--token", "secret"]},
        "agents": [{"id": {"handle": 400}, "type": 1, "logical_node_id": 0, "name": "cpu"}, gpu],
        "counters": [{"id": {"handle": 1}, "name": "SQ_INSTS"}, {"id": {"handle": 2}, "name": "VALUBusy"}],
        "strings": {
            "buffer_records": [{"operations": names} for names in operations],
            "marker_api": [{"key": 4, "value": "step"}],
        },
        "kernel_symbols": [
            {"kernel_id": 9, "formatted_kernel_name": "k(int)", "arch_vgpr_count": 24},
            {"kernel_id": 0, "formatted_kernel_name": "other\u00e9(int)", "arch_vgpr_count": 8},
        ],
        "callback_records": {"counter_collection": list(counted)},
        "buffer_records": {
            "kernel_dispatch": launches,
            "hip_api": [timed(1, 1)] * 2,
            "memory_copy": [timed(2, 0, bytes=4096)],
            "marker_api": [timed(3, 0)],
        },
    }
    return json.dumps({"rocprofiler-sdk-tool": [process]}, **options)


@pytest.mark.parametrize("options", [{}, {"indent": 1, "sort_keys": True, "ensure_ascii": False}])
@pytest.mark.parametrize("chunk", [1, 7, 1 << 20])
def test_rocprofs_json_joins_names_by_id_and_gives_grids_in_blocks(monkeypatch, chunk, options):
    monkeypatch.setattr(json_stream, "_CHUNK", chunk)
    profile = read(rocprof_json([dispatch(2, kernel=0, start=10**15 + 500), dispatch(1)], **options))
    first, second = profile
    assert (first.kernel, first.grid, first.block, first.device) == (
        "k(int)",
        (10, 1, 1),
        (64, 2, 1),
        "Demo (2)",
    )
    assert first.metrics == {"duration_ns": 1000, "registers_per_thread": 24, "shared_memory_bytes": 100}
    assert (second.kernel, profile.busy().total_ns, profile.warnings) == ("other\u00e9(int)", 1500, [])
    assert [
        tuple(dict(each).values()) for each in profile.api_calls + profile.copies + profile.nvtx_ranges
    ] == [
        ("hipMalloc", 2, 60, None),
        ("MEMORY_COPY_HOST_TO_DEVICE", 1, 30, 4096),
        ("step", 1, 30, None),
    ]


@pytest.mark.parametrize("traced", [[], [dispatch(1)]])
def test_rocprofs_json_adds_counts_and_averages_rates_over_their_dimensions(traced):
    counts = [{"counter_id": {"handle": n}, "value": value} for n in (1, 2) for value in (10.0, 30.0)]
    (record,) = read(rocprof_json(traced, [{"dispatch_data": dispatch(1), "records": counts}]))
    assert (record.metrics["instructions"], record.raw["VALUBusy"], record.start_ns) == (40, 20, None)


def test_processes_that_do_the_same_work_are_not_taken_for_one():
    one, other = (json.loads(rocprof_json([dispatch(1, start=start)])) for start in (10**15, 10**15 + 500))
    profile = read(json.dumps({key: one[key] + other[key] for key in one}))
    assert (len(profile), profile.busy().total_ns, profile.api_calls[0].calls) == (2, 1500, 4)


def test_rocprofs_json_beside_its_csv_counts_once(tmp_path):
    (tmp_path / "7_results.json").write_text(rocprof_json([dispatch(1)]))
    (tmp_path / "7_kernel_trace.csv").write_text(
        "Kernel_Name,Start_Timestamp,End_Timestamp\nk(int),1000,2000\n"
    )
    (tmp_path / "7_hip_api_stats.csv").write_text("Name,Calls,TotalDurationNs\nhipMalloc,2,60\n")
    profile = parse(tmp_path)
    assert (len(profile), profile.api_calls[0].calls, profile.warnings) == (1, 2, [])


def test_a_line_beyond_the_limit_of_text_is_read_in_bounded_memory(tmp_path):
    path = tmp_path / "results.json"
    path.write_text(rocprof_json([dispatch(n) | {"unused": "x" * 20_000} for n in range(2000)]))
    parse(io.StringIO(rocprof_json([dispatch(1)])))  # So that no import counts below.
    tracemalloc.start()
    try:
        launches, peak = len(parse(path)), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert launches == 2000
    assert peak < path.stat().st_size / 5


SAMPLES = {
    "rocprof": rocprof_json([dispatch(1), dispatch(2)]),
    "nsys export": nsys_export(),
    "nsys stats": json.dumps([{"Total Time (ns)": 10, "Instances": 1, "Name": name} for name in "ab"]),
}


@pytest.mark.parametrize("text", SAMPLES.values(), ids=SAMPLES)
def test_encoding_and_gzip_change_nothing(text):
    for data in (text.encode("utf-16"), text.encode("utf-8-sig"), gzip.compress(text.encode())):
        assert everything(parse(io.BytesIO(data))) == everything(read(text))


@pytest.mark.parametrize("text", SAMPLES.values(), ids=SAMPLES)
def test_json_that_is_cut_within_a_record_is_refused_or_incomplete(text):
    outcomes = set()
    for size in range(len(text) - 2, 0, -23):
        try:
            whole_lines = "\n" in text[size - 1 : size + 1]
            outcomes.add(bool(read(text[:size]).incomplete) or whole_lines)
        except ParseError:
            outcomes.add("refused")
    assert outcomes == {True, "refused"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            SAMPLES["rocprof"].replace('"kernel_id": 9, "g', '"kernel_id": 9 "g'),
            r"line 1, column \d+: damaged JSON",
        ),
        (SAMPLES["rocprof"].replace("dispatch_info", "info"), "lacks 'dispatch_info'"),
        (SAMPLES["rocprof"].replace('"x": 640', '"x": []'), "not as rocprofv3 writes"),
        (SAMPLES["nsys export"].replace("startNs", "begin"), "line 3, .* not as nsys writes"),
        (SAMPLES["nsys stats"].replace("}]", "},]"), "damaged JSON"),
        (SAMPLES["nsys export"].partition("\n")[2], "lacks its first line"),
        ('{"token": "secret"}', "JSON, but not"),
        ('{"data": ["secret"]}', "JSON, but with none"),
        ('{"token": "secret", "traceEvents": []}', "not one by PyTorch"),
        ("TOKEN=secret\n", "found no output"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_refusal_names_the_cause_and_quotes_nothing(text, cause):
    with pytest.raises(ParseError, match=cause) as refusal:
        read(text)
    assert "secret" not in str(refusal.value)
