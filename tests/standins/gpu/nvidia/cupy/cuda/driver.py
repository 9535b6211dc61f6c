"""Synthetic."""

import standin_device as _device

CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK = 0
CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES = 1
CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8
_images, _allowed = [], {}


class CUDADriverError(RuntimeError):
    pass


def moduleLoadData(image):
    if not _device.allocations:
        raise CUDADriverError("CUDA_ERROR_INVALID_CONTEXT: invalid device context")
    _images.append(image)
    return len(_images)


def moduleGetFunction(module, funcname):
    return _device.function(_images[module - 1], funcname)


def funcGetAttribute(attribute, f):
    dynamic = _allowed.get(f, _device.DEFAULT_SHARED - _device.STATIC_SHARED)
    return {0: 1024, 1: _device.STATIC_SHARED, 8: dynamic}[attribute]


def funcSetAttribute(f, attribute, value):
    if attribute != 8 or value + _device.STATIC_SHARED > _device.MOST_SHARED:
        raise CUDADriverError("CUDA_ERROR_INVALID_VALUE: invalid argument")
    _allowed[f] = value


def launchKernel(
    f, grid_dim_x, grid_dim_y, grid_dim_z, block_dim_x, block_dim_y, block_dim_z,
    shared_mem_bytes, stream, kernel_params, extra,
):  # fmt: skip
    shape = (grid_dim_x, grid_dim_y, grid_dim_z, block_dim_x, block_dim_y, block_dim_z)
    is_allowed = shared_mem_bytes <= funcGetAttribute(8, f)
    if extra or not (is_allowed and _device.launch(f, shape, kernel_params, shared_mem_bytes)):
        raise CUDADriverError("CUDA_ERROR_INVALID_VALUE: invalid argument")
