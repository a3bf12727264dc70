import copy
import ctypes
import itertools
import threading

import numpy as np
import pytest

import ebballoc
from support import run_python


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("offset", ctypes.c_uint64),
    )


Deleter = ctypes.CFUNCTYPE(None, ctypes.c_void_p)  # called without the GIL


class Managed(ctypes.Structure):
    _fields_ = (("tensor", Tensor), ("context", ctypes.c_void_p), ("deleter", Deleter))


class Versioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("context", ctypes.c_void_p),
        ("deleter", Deleter),
        ("flags", ctypes.c_uint64),
        ("tensor", Tensor),
    )


def capsule_function(name, result):
    return ctypes.PYFUNCTYPE(result, ctypes.py_object, ctypes.c_char_p)((name, ctypes.pythonapi))


def consume(array, versioned):
    capsule = array.__dlpack__(stream=1, max_version=(1, 1) if versioned else None)
    name = b"dltensor_versioned" if versioned else b"dltensor"
    address = capsule_function("PyCapsule_GetPointer", ctypes.c_void_p)(capsule, name)
    capsule_function("PyCapsule_SetName", ctypes.c_int)(capsule, b"used")
    return (Versioned if versioned else Managed).from_address(address)


def live():
    return ebballoc.stats().live


@pytest.mark.parametrize("versioned", [False, True])
def test_a_consumer_keeps_the_memory_until_its_deleter_runs(versioned):
    before = live()
    array = ebballoc.empty((3, 5), "int16")
    first, second = consume(array, versioned), consume(array, versioned)
    tensor = first.tensor
    assert (tensor.data, list(tensor.device), tensor.offset) == (array.ptr, [2, 0], 0)
    assert (tensor.ndim, tensor.shape[:2], tensor.strides[:2]) == (2, [3, 5], [5, 1])
    assert (tensor.code, tensor.bits, tensor.lanes) == (0, 16, 1)

    del array
    first.deleter(ctypes.addressof(first))
    assert live() == before + 30
    thread = threading.Thread(target=second.deleter, args=[ctypes.addressof(second)])
    thread.start()
    thread.join()
    assert live() == before


@pytest.mark.parametrize("max_version", [None, (0, 8), (1, 0)])
def test_a_capsule_that_nobody_takes_frees_the_memory(max_version):
    before = live()
    capsule = ebballoc.empty(10, "uint8").__dlpack__(max_version=max_version)
    assert live() == before + 10
    del capsule
    assert live() == before


def test_a_deleter_may_run_after_the_interpreter_has_gone():
    run_python("""
        import ctypes, ebballoc
        capsule = ebballoc.empty(10).__dlpack__(max_version=(1, 0))
        api, pointer = ctypes.pythonapi, ctypes.c_void_p
        api.PyCapsule_GetPointer.restype = pointer
        address = api.PyCapsule_GetPointer(ctypes.py_object(capsule), b"dltensor_versioned")
        api.PyCapsule_SetName(ctypes.py_object(capsule), None)
        at_exit = getattr(ctypes.CDLL(None), "__cxa_atexit")
        assert at_exit(pointer.from_address(address + 16), pointer(address), None) == 0
    """)


@pytest.mark.parametrize(
    "dtype", ["uint8", "bool", bool, int, float, complex, np.float16, np.dtype("complex64")]
)
def test_the_array_interface_agrees_with_numpy(dtype):
    array, expected = ebballoc.empty([2, np.int64(3)], dtype), np.empty((2, 3), dtype)
    interface = array.__cuda_array_interface__
    assert (np.dtype(interface["typestr"]), interface["shape"]) == (expected.dtype, (2, 3))
    assert interface["data"] == (array.ptr, False)
    assert (array.nbytes, array.dtype) == (expected.nbytes, expected.dtype.name)


def test_bfloat16_goes_by_dlpack_alone():
    array = ebballoc.empty(4, "bfloat16")
    assert not hasattr(array, "__cuda_array_interface__")
    managed = consume(array, versioned=True)
    assert (managed.version[0], managed.tensor.code, managed.tensor.bits) == (1, 4, 16)
    managed.deleter(ctypes.addressof(managed))


def test_empty_and_scalar_shapes():
    assert (ebballoc.empty((0, 4)).ptr, ebballoc.empty((0, 4)).nbytes) == (0, 0)
    assert ebballoc.empty((), "float64").nbytes == 8
    assert ebballoc.empty(np.array(5), "uint8").shape == (5,)


@pytest.mark.parametrize(
    ("shape", "dtype", "error", "text"),
    [
        (-1, "uint8", ValueError, "negative"),
        ((-1, -1), "uint8", ValueError, "negative"),
        ((2**40, 2**40), "uint8", ValueError, "64 TiB"),
        ((0, 2**70), "uint8", ValueError, "64 TiB"),
        (itertools.repeat(1), "uint8", ValueError, "64 axes"),
        (1.5, "uint8", TypeError, "integer"),
        (1, "object", ValueError, "dtype"),
        (1, np.dtype(">f4"), ValueError, "dtype"),
        (2**40, "uint8", MemoryError, "1.00 TiB"),
    ],
)
def test_bad_requests_are_refused(shape, dtype, error, text):
    before = live()
    with pytest.raises(error, match=text):
        ebballoc.empty(shape, dtype)
    assert live() == before


def test_no_copy_is_ever_made():
    array = ebballoc.empty(4)
    for options in ({"copy": True}, {"dl_device": (1, 0)}):
        with pytest.raises(BufferError):
            array.__dlpack__(**options)
    with pytest.raises(TypeError):
        copy.copy(array)
