"""Synthetic."""

import os
from enum import IntEnum

import standin_device as _device
import standin_machine as _machine

_IS_OLD = int(os.environ["STANDIN_HIP_PYTHON"]) < 10
hipError_t = IntEnum(
    "hipError_t",
    {"hipSuccess": 0, "hipErrorInvalidValue": 1, "hipErrorOutOfMemory": 2, "hipErrorNoDevice": 100,
     "hipErrorNotReady": 600},
)  # fmt: skip
hipMemcpyKind = IntEnum("hipMemcpyKind", ["hipMemcpyHostToDevice", "hipMemcpyDeviceToHost"])
hipFunction_attribute = IntEnum(
    "hipFunction_attribute",
    {"HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK": 0, "HIP_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES": 1},
)
hipDeviceAttribute_t = IntEnum(
    "hipDeviceAttribute_t",
    [f"hipDeviceAttributeMax{name}Dim{axis}" for name in ("Block", "Grid") for axis in "XYZ"],
    start=26,
)
_OK = hipError_t.hipSuccess


class hipDeviceProp_t:
    pass


def _status(condition, otherwise=1):
    return _OK if condition else hipError_t(otherwise)


def hipGetDeviceCount():
    return _status(_machine.visible(), 100), len(_machine.visible())


def hipSetDevice(deviceId):
    return (_status(deviceId < len(_machine.visible()), 100),)


def _describe(prop, deviceId):
    texts = (_machine.NAME, f"{_machine.ARCH}:sramecc+:xnack-")
    prop.name, prop.gcnArchName = (text.encode() if _IS_OLD else text for text in texts)
    prop.totalGlobalMem, prop.warpSize, prop.sharedMemPerBlock = _device.MEMORY, 64, _device.MOST_SHARED
    return hipSetDevice(deviceId)


if _IS_OLD:

    def hipGetDeviceProperties(prop, deviceId):
        return _describe(prop, deviceId)

else:

    def hipGetDeviceProperties(deviceId):
        prop = hipDeviceProp_t()
        return *_describe(prop, deviceId), prop


def hipDeviceGetAttribute(attr, deviceId):
    return _OK, 1024 if "Block" in attr.name else 2**31 - 1 if attr.name.endswith("X") else 65535


def hipRuntimeGetVersion():
    return _OK, 60342134


def hipMalloc(size):
    address = _device.allocate(size)
    return _status(address, 2), address


def hipFree(address):
    return (_OK,)


def hipMemcpy(dst, src, sizeBytes, kind):
    return (_status(_device.copy(dst, src, sizeBytes, kind is hipMemcpyKind.hipMemcpyHostToDevice)),)


def hipMemsetAsync(dst, value, sizeBytes, stream):
    return (_status(_device.clear(dst, sizeBytes)),)


def hipModuleLoadData(image):
    return _OK, image


def hipModuleGetFunction(module, kname):
    return _OK, _device.function(module, kname.decode())


def hipFuncGetAttribute(attrib, hfunc):
    return _OK, {0: 1024, 1: _device.STATIC_SHARED}[attrib.value]


def hipModuleLaunchKernel(
    f, gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ,
    sharedMemBytes, stream, kernelParams, extra,
):  # fmt: skip
    shape = (gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ)
    return (_status(extra is None and _device.launch(f, shape, kernelParams, sharedMemBytes)),)


def hipEventCreateWithFlags(flags):
    return _OK, _device.event()


def hipEventRecord(event, stream):
    _device.record(event)
    return (_OK,)


def hipEventElapsedTime(start, stop):
    milliseconds = _device.milliseconds(start, stop)
    return _status(milliseconds is not None, 600), milliseconds or 0.0


def hipDeviceSynchronize():
    _device.wait()
    return (_OK,)
