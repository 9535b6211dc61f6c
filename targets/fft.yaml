# FFTs and convolutions across back ends: NumPy, SciPy, cuFFT, VkFFT and a small radix-2 library.
name: fft
grid:
  - {suite: [contiguous, strided, fft_2d, accuracy], variant: plain}
  - suite: [conv_scaled, conv_2d, conv_2d_padded]
    variant: {expr: "['naive', 'fused'] if target in ['radix2_cuda', 'radix2_host'] else 'naive'"}
let:
  total: 2**27 if gpu else 2**16  # complex64 elements, whatever the FFT size
  smallest: 64 if gpu else 16
  largest: 4096 if gpu else 256
work: {bytes: 16 * total}  # the data read once and written once

setup: "{python} -B fft/suites.py"  # checks the float64 reference against the definition
command: >
  {python} -B fft/sweep.py --backend {backend} --suite {suite} --variant {variant}
  --total {total} --sizes {smallest} {largest} --csv {out_dir}/rows.csv
capture:
  rows:
    file: "{out_dir}/rows.csv"
    params: {backend: Backend, size: FFT Size}
    metrics:
      duration: {column: Mean, deviation: Std Dev, unit: ms}
      error: {column: Error, label: Error, better: lower}
validate: {max: {error: 1e-5}}
unsupported: {regex: 'not supported: .*'}

targets:
  host: {grid: {backend: [numpy, scipy]}, device: cpu}
  cufft: {grid: {backend: cufft}, device: cuda, requires: {modules: cupy, hint: "pip install 'cupy-cuda13x[ctk]'"}}
  vkfft_cuda:
    {grid: {backend: vkfft}, device: cuda, env: {VKFFT_API: cuda},
     requires: {modules: [pyvkfft._vkfft_cuda, cupy], hint: pip install pyvkfft cupy-cuda13x}}
  vkfft_opencl:
    {grid: {backend: vkfft}, device: opencl, env: {VKFFT_API: opencl}, fallback_for: vkfft_cuda,
     requires: {modules: pyvkfft, hint: apt install ocl-icd-opencl-dev && VKFFT_BACKEND=opencl pip install pyvkfft}}
  radix2_cuda:
    {grid: {backend: radix2}, device: cuda, env: &library {RADIX2_LIBRARY: "{build_dir}/radix2.so"},
     build: "nvcc -O3 -std=c++17 -arch={cuda_arch} -shared -Xcompiler -fPIC fft/radix2.cu -o {build_dir}/radix2.so",
     requires: {programs: nvcc, hint: apt install nvidia-cuda-toolkit}}
  radix2_host:
    {grid: {backend: radix2}, device: cpu, env: *library, fallback_for: radix2_cuda,
     build: "c++ -O3 -std=c++17 -shared -fPIC -x c++ fft/radix2.cu -o {build_dir}/radix2.so",
     requires: {programs: c++, hint: apt install g++}}

report:
  group: suite
  x: size
  x_scale: log2
  series: [backend, variant]
  family: backend
  colors: {numpy: "#0072b2", scipy: "#e69f00", cufft: "#009e73", vkfft: "#d55e00", radix2: "#7b3294"}
  rank_within: suite
  summary: [bandwidth_gbs, error]
  metrics: [bandwidth_gbs]
  tables: [{metrics: error, where: {suite: accuracy}, title: Relative error}]
  charts: [{y: error, where: {suite: accuracy}, title: Relative error of a forward FFT against float64}]
  bars: [{metrics: bandwidth_gbs}]
