# Attention in PyTorch three ways: written out, as one fused operator, and written out under torch.compile.
# To use another environment's PyTorch: profcollect run attention.yaml --set python=PATH
name: attention
function: attention/attention.py:attention
python: "{python}"
requires: {modules: torch, hint: pip install torch; or give an environment that has it with --set python=PATH}
grid:
  form: [eager, fused, compiled]
  length: {expr: "powers(512, 4096) if gpu else [128, 512]"}
let:
  on_gpu: gpu
  batch: 4 if gpu else 1
  heads: 16 if gpu else 4
  head_size: 64
  dtype: "'float16' if gpu else 'float32'"
# Two matrix products, at two FLOPs per multiply-add. By convention the softmax is not counted.
work: {flops: 4 * batch * heads * length**2 * head_size}
repeats: 5 if gpu else 2
peaks: never  # the peak kernels use no tensor cores, so they are no limit for this work
baseline: {form: eager}

report:
  x: length
  x_scale: log2
  series: form
  metrics: [duration_ns, gflops, speedup]
