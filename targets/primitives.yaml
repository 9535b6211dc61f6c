# Reduce, scan and sort in WGSL, on WebGPU, checked against NumPy.
grid:
  length: {expr: "powers(64, 2**24, 8) if gpu else [64, 1024, 16384]"}
  dtype: {expr: "['uint32', 'int32', 'float32'] if gpu else ['uint32', 'float32'] if target == 'reduce' else 'uint32'"}
  workgroup: {expr: "[64, 128, 256] if gpu else [64, 256] if target in ['reduce', 'sort'] else 256"}
let:
  threads: min(workgroup, length)  # workgroups that come to the same number are measured once
  groups: min(ceil(length / threads), 1024)
  primitive: "'reduce' if target == 'subgroup_reduce' else target"
  moved: 4 * length if primitive == 'reduce' else 8 * length
work: {bytes: moved, items: length}
repeats: 5 if gpu else 3
metrics:
  overhead_ns: {expr: host_duration_ns - duration_ns, label: Host time less device time, better: lower}
  host_bandwidth: {expr: moved / host_duration_ns, label: Bandwidth by host time, unit: GB/s, better: higher}
  host_items: {expr: 1e9 * length / host_duration_ns, label: Items by host time, unit: items/s, better: higher}

targets:
  reduce: &fold
    grid: {operator: {expr: "['add', 'min', 'max'] if gpu else ['add', 'max'] if target == 'reduce' and dtype == 'uint32' else 'add'"}}
    kernel: &reduce
      source: primitives/fold.wgsl
      defines: {T: dtype, COMBINE: operator, IS_SUM: operator == 'add'}
      buffers:
        data: &data {shape: length, dtype: "{dtype}", range: ["-2**30 if dtype == 'int32' else 0", 2**30]}
        totals: {shape: groups, dtype: "{dtype}", fill: poison}
        out: {shape: "length if target == 'scan' else 1", dtype: "{dtype}", fill: poison}
      threads: threads
      launches: [&totals {name: reduce, args: [data, totals], blocks: groups}, {name: reduce, args: [totals, out], blocks: 1}]
      reference: primitives/references.py:folded
      tolerance: 1e-5 if dtype == 'float32' and operator == 'add' else 0
    report: {charts: [{y: bandwidth_gbs, row: dtype, column: operator, caption: Both dispatches by the device's clock}]}
  subgroup_reduce: {<<: *fold, kernel: {<<: *reduce, source: primitives/subgroup.wgsl, features: [subgroups]}}
  scan:
    {<<: *fold, kernel: {<<: *reduce, launches: [*totals, {name: scan, args: [data, out, totals], blocks: groups}]}}
  sort:
    kernel:
      source: primitives/sort.wgsl
      defines: {T: dtype}
      buffers: {data: *data}
      threads: threads
      launches: [{name: exchange, args: [data, stage, step], blocks: groups,
                  each: {stage: {from: 0, to: ceil(log2(length)) - 1}, step: {from: stage, to: 0, step: -1}}}]
      reference: {data: sort(data)}
      tolerance: 0
    report: {charts: [{y: items_per_s, column: dtype, caption: The keys are restored before each sort}]}

report:
  x: length
  series: workgroup
  y_scale: log10
  labels: true
  rank_within: [primitive, operator, dtype]
  metrics: []
  tables:
    - {title: Times, group: target, metrics: [duration_ns, host_duration_ns, overhead_ns]}
    - {title: Rates, group: target, metrics: [bandwidth_gbs, host_bandwidth, items_per_s, host_items]}
  charts: [{y: [duration_ns, host_duration_ns], series: target, where: {dtype: uint32, workgroup: 256},
            exclude: {operator: [min, max]}, tooltip: [threads, groups], title: The primitives by both clocks}]
