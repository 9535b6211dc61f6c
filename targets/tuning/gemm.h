// c = a * b for n x n matrices. Each thread computes TILE_Y x TILE_X elements of c.
// STAGE_A and STAGE_B copy tiles of a and b to shared memory first. With STRIDED, a thread's columns lie
// THREADS_X apart, so that neighbouring threads read neighbouring elements.
#ifdef __OPENCL_VERSION__
#define KERNEL __kernel
#define GLOBAL __global
#define SHARED __local
#define SYNC() barrier(CLK_LOCAL_MEM_FENCE)
#define THREAD(axis, number) (int)get_local_id(number)
#define BLOCK(axis, number) (int)get_group_id(number)
#else  // CUDA and HIP
#define KERNEL extern "C" __global__
#define GLOBAL
#define SHARED __shared__
#define SYNC() __syncthreads()
#define THREAD(axis, number) (int)threadIdx.axis
#define BLOCK(axis, number) (int)blockIdx.axis
#endif
#define THREAD_X THREAD(x, 0)
#define THREAD_Y THREAD(y, 1)

#define ROWS (THREADS_Y * TILE_Y)
#define COLUMNS (THREADS_X * TILE_X)
#define COLUMN(j) (STRIDED ? THREAD_X + (j) * THREADS_X : THREAD_X * TILE_X + (j))

KERNEL void gemm(GLOBAL const float *a, GLOBAL const float *b, GLOBAL float *c, int n) {
    SHARED float a_tile[STAGE_A ? ROWS * TILE_K : 1];
    SHARED float b_tile[STAGE_B ? TILE_K * COLUMNS : 1];
    const int top = BLOCK(y, 1) * ROWS, left = BLOCK(x, 0) * COLUMNS, thread = THREAD_Y * THREADS_X + THREAD_X;
    float sums[TILE_Y][TILE_X];
    for (int i = 0; i < TILE_Y; i++)
        for (int j = 0; j < TILE_X; j++) sums[i][j] = 0.0f;

    for (int start = 0; start < n; start += TILE_K) {
#if STAGE_A
        for (int at = thread; at < ROWS * TILE_K; at += THREADS_X * THREADS_Y)
            a_tile[at] = a[(top + at / TILE_K) * n + start + at % TILE_K];
#endif
#if STAGE_B
        for (int at = thread; at < TILE_K * COLUMNS; at += THREADS_X * THREADS_Y)
            b_tile[at] = b[(start + at / COLUMNS) * n + left + at % COLUMNS];
#endif
#if STAGE_A || STAGE_B
        SYNC();
#endif
        for (int step = 0; step < TILE_K; step += UNROLL) {
#pragma unroll
            for (int k = step; k < step + UNROLL; k++) {
                float row[TILE_X];
                for (int j = 0; j < TILE_X; j++)
                    row[j] = STAGE_B ? b_tile[k * COLUMNS + COLUMN(j)] : b[(start + k) * n + left + COLUMN(j)];
                for (int i = 0; i < TILE_Y; i++) {
                    const int line = THREAD_Y * TILE_Y + i;
                    const float factor = STAGE_A ? a_tile[line * TILE_K + k] : a[(top + line) * n + start + k];
                    for (int j = 0; j < TILE_X; j++) sums[i][j] += factor * row[j];
                }
            }
        }
#if STAGE_A || STAGE_B
        SYNC();
#endif
    }
    for (int i = 0; i < TILE_Y; i++)
        for (int j = 0; j < TILE_X; j++) c[(top + THREAD_Y * TILE_Y + i) * n + left + COLUMN(j)] = sums[i][j];
}
