# Five tensor operations in C++ and CUDA, each against PyTorch or NumPy on the same device.
name: tensor-ops
grid:
  op: [copy, transpose, concat, where, topk]
  n: {expr: "powers(128, 8192) if gpu else [128, 512, 2048]"}
let:
  k: 4
  # top-k reads the matrix, and writes k values and k 32-bit indices per row.
  moved: "{'copy': 8, 'transpose': 8, 'concat': 24, 'where': 13, 'topk': 4 + 8 * k / n}[op] * n**2"
work: {bytes: moved}
repeats: 5 if gpu else 3
env: {OMP_NUM_THREADS: 1}  # the C++ operations use one core, so the baseline gets one too
metrics:
  host_gbs: &host_gbs {expr: moved / host_duration_ns, label: Bandwidth by host time, unit: GB/s, better: higher}

targets:
  cpu: &program
    device: cpu
    requires: {programs: [make, c++], hint: apt install build-essential}
    build: make -C tensor-ops OUT={build_dir}
    command: "{build_dir}/ops {op} {n} {k} 10"
    iterations: launches  # an operation is one kernel
    kernels: {skip: 1}  # the warm-up
    capture:
      duration: {regex: 'TIME_KERNEL_MS: (\S+)', unit: ms}
      # The baselines are timed by the host's clock, so this is what a speedup compares with them.
      host_duration: {regex: 'TIME_HOST_MS: (\S+)', unit: ms}
      total_ns: {regex: 'TIME_TOTAL_MS: (\S+)', unit: ms, label: Total time}
    validate: {exit_code: 3, regex: 'CHECK: passed'}
    baseline: {target: torch}
    metrics:
      host_gbs: *host_gbs
      baseline_gbs: {expr: moved / baseline_duration_ns, label: Baseline bandwidth, unit: GB/s}
  cuda:
    <<: *program
    device: cuda
    requires: {programs: [cmake, nvcc], hint: apt install cmake nvidia-cuda-toolkit}
    build:
      steps:
        - cmake -S tensor-ops -B {build_dir} -DCMAKE_BUILD_TYPE=Release -DCMAKE_CUDA_ARCHITECTURES={cuda_cc}
        - cmake --build {build_dir}
    baseline: {target: torch_cuda}

  torch: {device: cpu, function: tensor-ops/baselines.py:torch_cpu, requires: &torch {modules: torch, hint: pip install torch}}
  numpy: {device: cpu, function: tensor-ops/baselines.py:numpy_cpu, fallback_for: torch}
  torch_cuda: {device: cuda, function: tensor-ops/baselines.py:torch_cuda, requires: *torch, profilers: []}
  cupy:
    {device: cuda, function: tensor-ops/baselines.py:cupy_cuda, fallback_for: torch_cuda, profilers: [],
     requires: {modules: cupy, hint: pip install cupy-cuda13x}}

report:
  group: op
  x: n
  series: target
  rank_within: op
  metrics: [host_gbs]  # the one clock that every target has
  tables:
    - title: Against the baseline
      metrics: [{name: duration_ns, label: Kernel time, unit: ms}, total_ns, host_duration_ns, baseline_duration_ns,
                bandwidth_gbs, host_gbs, baseline_gbs, speedup]
      where: {target: [cpu, cuda]}
  charts: [{y: speedup, series: op, column: target, y_scale: log2, where: {target: [cpu, cuda]}, title: Speedup over the baseline,
            caption: Both sides by the host's clock from the call until the device has finished}]
