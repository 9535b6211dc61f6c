# Four ways to multiply matrices, on a GPU if there is one and else on the CPU.
name: matmul
grid:
  algorithm: [single_block, naive, tiled, prefetch]
  block: [8, 16, 32]
  width:
    expr: >
      (range(64, 257, 64) if algorithm == 'single_block' else range(256, 1025, 256)) if gpu
      else ([32, 64, 128] if algorithm == 'single_block' else [64, 128, 256])
work: {flops: 2 * width**3, bytes: 12 * width**2}  # the least traffic: each matrix once
repeats: 5 if gpu else 3

targets:
  device:
    kernel:
      source: matmul/kernels.h
      name: matmul_{algorithm}
      defines: {BLOCK: block}
      buffers:
        a: {shape: [width, width]}
        b: {shape: [width, width]}
        c: {shape: [width, width], fill: poison}
      args: [a, b, c, width]
      threads: [block, block]
      blocks: [&across 1 if algorithm == 'single_block' else ceil(width / block), *across]
      reference: {c: a @ b}
    # Every work-group does the same work, so simulating two of them gives the exact counts.
    profilers: {auto: {oclgrind: {sample: true, where: width % block == 0}}}
  host:
    fallback_for: device
    device: cpu
    requires: {programs: cc, hint: install a C compiler}
    build: cc -O2 -DBLOCK={block} matmul/host.c -o {build_dir}/host -lm
    command: "{build_dir}/host {algorithm} {width}"
    capture: {duration: {regex: 'TIME_MS: (\S+)', unit: ms}}
    validate: {exit_code: 3}

metrics:
  global_accesses: {expr: global_loads + global_stores, label: Global accesses, better: lower}
  global_transactions:
    {expr: global_load_transactions + global_store_transactions, label: Global transactions, better: lower}

report:
  group: algorithm
  x: width
  series: block
  metrics:
    - {name: duration_ns, unit: ms}
    - gflops
    - mips
    - cgma
    - ipc
    - {name: achieved_occupancy, range: [0, 1]}
    - {name: instructions, unit: millions}
    - {name: global_accesses, unit: millions}
    - {name: global_transactions, unit: millions}
    - cgma_flops
  bars:
    - {metrics: &bars [duration_ns, gflops, cgma, cgma_flops], where: {block: [8, 32]}}
    - {metrics: *bars, where: {block: [8, 32]}, exclude: {algorithm: single_block}}
