"""What this process uses on a card, by NVIDIA's management library, which comes with the driver."""

import ctypes
import os

_MAX_PROCESSES = 1024
_NOT_AVAILABLE = 2**64 - 1


class _Process(ctypes.Structure):
    _fields_ = (
        ("pid", ctypes.c_uint),
        ("used_bytes", ctypes.c_ulonglong),
        ("gpu_instance", ctypes.c_uint),
        ("compute_instance", ctypes.c_uint),
    )


def _ask(nvml: ctypes.CDLL, cuda: ctypes.CDLL, device: int) -> int | None:
    # The two libraries number the devices differently.
    bus_id = ctypes.create_string_buffer(32)
    card = ctypes.c_void_p()
    count = ctypes.c_uint(_MAX_PROCESSES)
    processes = (_Process * _MAX_PROCESSES)()
    if (
        cuda.cuDeviceGetPCIBusId(bus_id, len(bus_id), device)
        or nvml.nvmlDeviceGetHandleByPciBusId_v2(bus_id, ctypes.byref(card))
        or nvml.nvmlDeviceGetComputeRunningProcesses_v3(card, ctypes.byref(count), processes)
    ):
        return None
    ours = [each.used_bytes for each in processes[: count.value] if each.pid == os.getpid()]
    return int(ours[0]) if len(ours) == 1 and ours[0] != _NOT_AVAILABLE else None


def process_bytes(device: int) -> int | None:
    """None where the driver does not tell, as in containers that hide the host's process ids."""
    try:
        cuda = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
        if nvml.nvmlInit_v2():
            return None
        try:
            return _ask(nvml, cuda, device)
        finally:
            nvml.nvmlShutdown()
    except (OSError, AttributeError):
        return None
