"""A buffer's dtype against the kernel's own declaration, as the real compilers read it."""

import json

import pytest

from profcollect.kernels.runtime import Element, KernelError, Program, fits


@pytest.mark.parametrize(
    ("element", "suited", "refused"),
    [
        (Element("float32"), "float32 complex64", "float64 float16 int32 uint8 complex128"),
        (Element("float32", True), "float32 complex64", "float64 float16 int32"),
        (Element("float64"), "float64 complex128", "float32 complex64 int64"),
        (Element("float16"), "float16 uint16", "float32 uint8"),
        (Element("bfloat16"), "uint16 int16", "float16 float32"),
        (Element("int8"), "uint8 float32 int64", ""),
        (Element("int16"), "uint16 float16", "int32 float32"),
        (Element("int32"), "int32 uint32 uint8 int8", "float32 int64 int16 float16"),
        (Element("int32", True), "uint32 float16 int16 uint64", "float32 float64"),
        (Element("int64"), "int64 uint64", "int32 float64"),
        (Element("int64", True), "uint64", "int32 float32"),
    ],
)
def test_which_dtypes_suit_an_element(element, suited, refused):
    assert [dtype for dtype in f"{suited} {refused}".split() if fits(element, dtype)] == suited.split()


def program(source, dtypes, name="k", defines=None):
    buffers = {f"b{index}": dtype for index, dtype in enumerate(dtypes)}
    args = [{"buffer": buffer} for buffer in buffers]
    launch = {"name": name, "args": args, "blocks": [1, 1, 1], "threads": [1, 1, 1]}
    return Program(source, [launch], defines or {"T": "float64"}, dtypes=buffers)


def refusals(compile_with, parameters):
    """Compile with every right dtype, and then with each wrong one in turn."""
    right = [dtype for _, dtype, _ in parameters]
    compile_with(right)
    for index, (_, _, wrong) in enumerate(parameters):
        if wrong:
            with pytest.raises(KernelError, match=rf"^buffer b{index} is {wrong}, and k\S* takes it as "):
                compile_with([*right[:index], wrong, *right[index + 1 :]])


# A parameter, a dtype that suits it, and one that does not.
CXX = [
    ("const real *__restrict__ a", "float32", "float64"),
    ("T *b", "float64", "float32"),
    ("E *c", "uint64", "int32"),
    ("volatile float4 *d", "float32", "int32"),
    ("double2 *e", "complex128", "complex64"),
    ("const float (*f)[4][4]", "float32", "float16"),
    ("__half *g", "float16", "float32"),
    ("void *h", "float64", None),
    ("Pair *i", "uint8", None),
    ("const char *j", "float32", None),
]


@pytest.mark.parametrize(("runtime", "arch"), [("cuda", 90), ("hip", "gfx90a")])
def test_cuda_and_hip_see_through_typedefs_defines_templates_and_vectors(builder, runtime, arch):
    build = builder(runtime)
    source = f"""
        #ifndef __HIPCC_RTC__
        #include <cuda_fp16.h>
        #endif
        typedef float real;
        struct Pair {{ float x, y; }};
        template <class E> __global__ void k({", ".join(text for text, _, _ in CXX)}) {{}}
    """
    refusals(lambda dtypes: build(program(source, dtypes, "k<size_t>"), arch), CXX)


@pytest.mark.parametrize(("runtime", "arch"), [("cuda", 90), ("hip", "gfx90a")])
def test_a_macro_may_redefine_a_built_in_type(builder, runtime, arch):
    source = "#define int long long\n#define float2 double2\n__global__ void k(int *a, float2 *b) {}"
    parameters = [("", "int64", "int32"), ("", "complex128", None)]
    refusals(lambda dtypes: builder(runtime)(program(source, dtypes), arch), parameters)


OPENCL = [
    ("__global const real *restrict a", "float32", "float64"),
    ("__global T *b", "float64", "float32"),
    ("__constant unsigned int *c", "int32", "float32"),
    ("__global pair *d", "complex64", "int32"),
    ("__global half *e", "float16", "float32"),
    ("longs f", "uint64", "int32"),
    ("__global float (*g)[4]", "float32", "float64"),
    ("__global float4 *m", "float32", None),
    ("__global void *h", "float64", None),
    ("__global Body *i", "uint8", None),
    ("__global struct Other *j", "int64", None),
    ("__global uchar *l", "float32", None),
]
OPENCL_TYPES = """
#if 0
typedef double real;
#else
typedef float real;
#endif
typedef float2 pair;
typedef __global const long *longs;
typedef struct { float x; int id; } Body;
struct Other { int x; };
"""


@pytest.fixture
def opencl_runtime(device):
    from profcollect.kernels.opencl import OpenCL

    if (found := device("opencl")).env:
        pytest.skip("this driver is chosen by a variable, which a running process has already read")
    return OpenCL(found.selector)


def test_opencl_sees_through_typedefs_defines_and_vectors(opencl_runtime):
    source = f"{OPENCL_TYPES}__kernel void k({', '.join(text for text, _, _ in OPENCL)}) {{}}"
    refusals(lambda dtypes: opencl_runtime.compile(program(source, dtypes)), OPENCL)


def test_a_whole_number_is_refused_for_a_typedef_of_float_in_opencl(opencl_runtime):
    def compile_with(dtype):
        given = program(f"{OPENCL_TYPES}__kernel void k(real factor) {{}}", [])
        given.launches[0]["args"] = [{"value": 2, "dtype": dtype}]
        opencl_runtime.compile(given)

    compile_with("float32")
    with pytest.raises(KernelError, match=r"k does not take \(int32\)"):
        compile_with("int32")


@pytest.mark.parametrize(
    ("declared", "body", "suited", "refused"),
    [
        ("array<f32>", "", "float32", "int32"),
        ("array<array<real, 4>, N>", "", "float32", "float64"),
        ("array<vec4f>", "", "float32", "float16"),
        ("array<vec2<real>>", "", "complex64", "uint32"),
        ("array<mat4x4<f32>>", "", "float32", "int32"),
        ("Wrapper", "", "uint32", "float32"),
        ("array<u32>", "", "float16", "int64"),
        ("array<atomic<i32>>", "", "int32", "float32"),
        ("array<atomic<u32>>", "bitcast<f32>(1u);", "float32", "float64"),
        ("array<Body>", "", "uint8", None),
    ],
)
def test_wgsl_is_read_through_aliases_arrays_and_vectors(declared, body, suited, refused):
    source = f"""
        alias real = f32;
        struct Wrapper {{ @align(16) values: array<i32, 4>, }}
        struct Body {{ x: f32, id: u32 }}
        @group(0) @binding(0) var<storage, read_write> data: {declared};
        @compute @workgroup_size(1) fn k() {{ _ = &data; {body} }}
    """
    pytest.importorskip("wgpu")
    from profcollect.kernels.webgpu import used_bindings

    element = used_bindings(source, "k")[0].element
    assert (fits(element, suited), fits(element, refused)) == (True, False) if refused else element is None


@pytest.mark.parametrize(
    ("runtime", "file", "source"),
    [
        ("opencl", "k.cl", "__kernel void k(__global float *x) { x[0] = 1; }"),
        (
            "webgpu",
            "k.wgsl",
            "@group(0) @binding(0) var<storage, read_write> x: array<f32>;\n"
            "@compute @workgroup_size(1) fn k() { x[0] = 1.0; }",
        ),
    ],
)
def test_another_type_fails_the_case_and_a_workspace_of_bytes_does_not(
    project, harness, device, runtime, file, source
):
    found = device(runtime)
    project.write(file, source)

    def run(dtype):
        buffers = {"x": {"shape": 8, "dtype": dtype, "fill": "zeros"}}
        kernel = {"source": file, "name": "k", "buffers": buffers, "threads": 1, "blocks": 1}
        return harness(json.dumps({"kernel": kernel}), "validate", runtime, found.selector, found.env)

    assert run("float64")["cause"].startswith("buffer x is float64, and k takes it as float32: set its")
    assert "status" not in run("uint8")
