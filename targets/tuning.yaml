# Tunes a tiled matrix product: 60 trials among more than 10,000 valid configurations.
# It runs on a GPU, or with none, on the CPU through OpenCL.
name: tuning
grid:
  threads_x: [2, 4, 8, 16, 32]
  threads_y: [2, 4, 8, 16, 32]
  tile_x: [1, 2, 4, 8]
  tile_y: [1, 2, 4, 8]
  tile_k: [4, 8, 16, 32]
  stage_a: [0, 1]
  stage_b: [0, 1]
  strided: [0, 1]
  unroll: [1, 2, 4]
where:
  - 16 <= threads_x * threads_y <= 256
  - threads_x * tile_x <= 128 and threads_y * tile_y <= 128
let: {n: 2048 if gpu else 256}
search: {budget: 60}
work: {flops: 2 * n**3}

kernel:
  source: tuning/gemm.h
  name: gemm
  defines:
    THREADS_X: threads_x
    THREADS_Y: threads_y
    TILE_X: tile_x
    TILE_Y: tile_y
    TILE_K: tile_k
    STAGE_A: stage_a
    STAGE_B: stage_b
    STRIDED: strided
    UNROLL: unroll
  buffers:
    a: {shape: [n, n]}
    b: {shape: [n, n]}
    c: {shape: [n, n], fill: poison}
  args: [a, b, c, n]
  threads: [threads_x, threads_y]
  blocks: [n // (threads_x * tile_x), n // (threads_y * tile_y)]
  reference: {c: a @ b}
profilers: {auto: {oclgrind: {sample: true}}}
