"""Synthetic."""

import standin_device as _device
import standin_machine as _machine

memcpyHostToDevice, memcpyDeviceToHost = 1, 2
_ERRORS = {
    1: "cudaErrorInvalidValue: invalid argument",
    2: "cudaErrorMemoryAllocation: out of memory",
    100: "cudaErrorNoDevice: no CUDA-capable device is detected",
    600: "cudaErrorNotReady: device not ready",
}


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        super().__init__(_ERRORS[status])
        self.status = status


def _need(condition, status):
    if not condition:
        raise CUDARuntimeError(status)
    return condition


def getDeviceCount():
    return _need(len(_machine.visible()), 100)


def setDevice(device):
    _need(device < getDeviceCount(), 1)


def getDeviceProperties(device):
    setDevice(device)
    return {
        "name": _machine.NAME.encode(),
        "major": int(_machine.ARCH[3:-1]),
        "minor": int(_machine.ARCH[-1]),
        "l2CacheSize": 50 * 2**20,
        "sharedMemPerBlock": _device.DEFAULT_SHARED,
        "sharedMemPerBlockOptin": _device.MOST_SHARED,
        "maxThreadsDim": (1024, 1024, 64),
        "maxGridSize": (2**31 - 1, 65535, 65535),
    }


def driverGetVersion():
    return 13000


def malloc(size):
    return _need(_device.allocate(size), 2)


def free(address):
    assert address


def memcpy(dst, src, size, kind):
    _need(_device.copy(dst, src, size, kind == memcpyHostToDevice), 1)


def memsetAsync(ptr, value, size, stream):
    _need(_device.clear(ptr, size), 1)


def eventCreate():
    return _device.event()


def eventRecord(event, stream):
    _device.record(event)


def eventElapsedTime(start, end):
    _need(_device.milliseconds(start, end) is not None, 600)
    return _device.milliseconds(start, end)


def deviceSynchronize():
    _device.wait()
