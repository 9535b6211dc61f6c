# Every key of the first release. Each later one must plan it, and open the run stored beside it.
name: every-key
description: Synthetic programs that print fixed numbers.
setup: "true"
env: {GREETING: hello}
timeout: 600
repeats: 2
warmup: 0
let: {items: size * 2}
grid: {size: [16]}
work: {flops: 2 * size, bytes: 8 * size, items: items}
peaks: {measure: never, precision: fp32, bandwidth_gbs: 10, fp16_gflops: 1, fp32_gflops: 100, fp64_gflops: 50, tensor_gflops: 1}
metrics:
  per_item: {expr: duration_ns / items, label: Time per item, unit: ns, better: lower}
slurm:
  {partition: main, account: lab, gres: "gpu:1", time: 10, concurrency: 2, tasks: 4, preamble: "true", args: --exclusive}

targets:
  program:
    device: cpu
    build: {steps: ["cp programs/timer.sh {build_dir}/timer.sh"], timeout: 60}
    command: [sh, "{build_dir}/timer.sh", "{variant}", "{size}", "{out_dir}"]
    cwd: "{spec_dir}"
    inputs: programs/*.sh
    grid:
      - {variant: [slow, fast], size: {from: 16, to: 32, factor: 2}}
      - {variant: [wrong, declined, broken], size: {from: 16, to: 16, step: 1}}
      - {pair: [{variant: fast, size: 64}]}
      - {variant: slow, size: {expr: "[64, 128]"}}
    where: size < 128
    timing: program
    iterations: 4
    profilers: []
    kernels: {include: add, exclude: copy, nvtx: step, skip: 1}
    capture:
      duration: {regex: 'TIME (\S+)', unit: us, take: last, total: true}
      error: {json: check.error, label: Error, better: lower}
      extra: {regex: 'EXTRA (\S+)', optional: true}
    validate: {command: "cat {out_dir}/verdict", after_command: true, regex: PASS, exit_code: 3, max: {error: 1e-6}}
    unsupported: {exit_code: 77, regex: not supported}
    baseline: {variant: slow}
    report: {x: size, series: variant, metrics: [duration_ns, speedup]}
  table:
    device: cpu
    command: sh programs/table.sh {out_dir}/rows.csv
    repeats: {precision: 5%, min: 3, max: 3, max_time: 60}
    capture:
      rows:
        file: "{out_dir}/rows.csv"
        params: {backend: Backend}
        metrics: {duration: {column: Mean, deviation: Std Dev, unit: us}}
  missing:
    command: no-such-program
    requires: {programs: no-such-program, modules: json, devices: cpu, hint: there is none}
  python:
    device: cpu
    fallback_for: missing
    function: programs/work.py:make
  add:
    profilers: {auto: {oclgrind: {sample: false, budget: 60, where: size > 0, args: [], launcher: []}}}
    kernel:
      source: programs/add.cl
      runtime: opencl
      defines: {STEP: 1}
      options: [-w]
      features: []
      buffers: {a: {shape: size, dtype: float32, fill: random, range: [0, 1]}}
      name: add
      args: [a]
      blocks: size / 8
      threads: 8
      launches: [{each: {round: [1, 2]}}]
      reference: {a: a + 2}
      tolerance: 1e-5
      flush_cache: false

report: {title: Every key, group: target, x: size, metrics: [duration_ns, per_item], rank_within: target}
