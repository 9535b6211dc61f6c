// Kernels that do nothing but arithmetic or nothing but move data, for OpenCL, CUDA and HIP.
// LANES_T is what a thread computes on: a scalar on a GPU, and a whole vector register on a CPU.
#if defined(__CUDACC__) || defined(__HIP__)
#define KERNEL extern "C" __global__
#define GLOBAL
#define THREAD ((int)(blockIdx.x * blockDim.x + threadIdx.x))
#define GROUP ((int)blockIdx.x)
#define MEMBER ((int)threadIdx.x)
#define MEMBERS ((int)blockDim.x)
#else
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
typedef float16 floats;
#define doubles double8
#define KERNEL __kernel
#define GLOBAL __global
#define THREAD ((int)get_global_id(0))
#define GROUP ((int)get_group_id(0))
#define MEMBER ((int)get_local_id(0))
#define MEMBERS ((int)get_local_size(0))
#endif

#ifdef LANES_T
// Eight chains hide the latency of a multiply-add. The factor is 1, which the compiler cannot know.
#define ROUND \
    a = a * m + m; b = b * m + m; c = c * m + m; d = d * m + m; \
    e = e * m + m; f = f * m + m; g = g * m + m; h = h * m + m;

KERNEL void peak_flops(GLOBAL LANES_T *out, GLOBAL const LANES_T *factor, GLOBAL const int *steps) {
    const LANES_T m = factor[THREAD];
    LANES_T a = m, b = a + m, c = b + m, d = c + m, e = d + m, f = e + m, g = f + m, h = g + m;
    for (int step = steps[0]; step > 0; step--) { ROUND ROUND ROUND ROUND ROUND ROUND ROUND ROUND }
    out[THREAD] = a + b + c + d + e + f + g + h;
}
#else
#ifdef __OPENCL_VERSION__
typedef CHUNK_T chunk;
#define ADD(sum, part) sum += part
#else
struct alignas(16) chunk { float x, y, z, w; };
#define ADD(sum, part) { const chunk p = part; sum.x += p.x; sum.y += p.y; sum.z += p.z; sum.w += p.w; }
#endif

KERNEL void peak_copy(GLOBAL chunk *out, GLOBAL const chunk *in) { out[THREAD] = in[THREAD]; }

// Many memories read faster than they copy, and a CPU's stores also read the lines that they fill.
KERNEL void peak_read(GLOBAL chunk *out, GLOBAL const chunk *in) {
    const int first = GROUP * MEMBERS * READS + MEMBER;
    chunk sum = in[first];
    for (int part = 1; part < READS; part++) ADD(sum, in[first + part * MEMBERS]);
    out[THREAD] = sum;
}
#endif
