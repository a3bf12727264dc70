import ctypes
from pathlib import Path

import pytest

import ebballoc
from ebballoc import _native
from support import GIB, compile_library

POINTER, SIZE = ctypes.c_void_p, ctypes.c_size_t
Allocate = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(POINTER), SIZE, POINTER, POINTER)
Free = ctypes.CFUNCTYPE(ctypes.c_int, POINTER, POINTER)
Plain = ctypes.CFUNCTYPE(ctypes.c_int)
REAL_ALLOCATE, REAL_FREE, REAL_VERSION = 1001, 1002, 1003

LINKINGS = {
    "lazy": ["-Wl,-z,lazy"],
    "sealed": ["-Wl,-z,now,-z,relro"],
    "no-plt": ["-fno-plt", "-Wl,-z,relro"],
}


@pytest.fixture(scope="module")
def fake_driver(tmp_path_factory):
    return compile_library("driver.c", tmp_path_factory.mktemp("driver") / "driver.so")


class Plugin:
    def __init__(self, path, driver, flags=()):
        self.path = compile_library("plugin.c", path, "-Wl,--no-as-needed", driver, "-ldl", *flags)
        self.library = ctypes.CDLL(str(path))
        self.driver = POINTER(ctypes.CDLL(str(driver))._handle)

    def find(self, name, how="find_by_call"):
        function = self.library[how]
        function.restype = POINTER
        return function(name) if how == "find_anywhere" else function(self.driver, name)

    def protections(self):
        lines = Path("/proc/self/maps").read_text().splitlines()
        return [line.split()[:2] for line in lines if line.endswith(str(self.path))]


@pytest.mark.parametrize("linking", LINKINGS)
def test_the_plugin_allocates_from_the_pool(tmp_path, fake_driver, linking):
    plugin = Plugin(tmp_path / "plugin.so", fake_driver, LINKINGS[linking])
    protections = plugin.protections()
    _native.redirect_xla(plugin.path)
    _native.redirect_xla(plugin.path)
    assert plugin.protections() == protections

    for how in ("find_by_call", "find_by_address", "find_anywhere"):
        allocate = Allocate(plugin.find(b"cuMemAllocFromPoolAsync", how))
        free = Free(plugin.find(b"cuMemFreeAsync", how))
        ptr = POINTER()
        assert allocate(ptr, 1000, None, None) == 0
        assert ebballoc.stats().owners["jax"].live == 1000
        assert free(ptr, None) == 0
        assert ebballoc.stats().owners["jax"].live == 0

        assert (allocate(ptr, 1024 * GIB, None, None), ptr.value) == (2, None)  # out of memory
        assert free(4096, None) == REAL_FREE
        assert Plain(plugin.find(b"cuDriverGetVersion", how))() == REAL_VERSION
        assert plugin.find(b"cuNothing", how) is None


def test_other_libraries_are_untouched(tmp_path, fake_driver):
    plugin, other = (Plugin(tmp_path / name, fake_driver) for name in ("plugin.so", "other.so"))
    _native.redirect_xla(plugin.path)
    assert Plain(other.find(b"cuMemAllocFromPoolAsync"))() == REAL_ALLOCATE


def test_a_peer_that_xla_asks_for_is_enabled_before_the_next_block(tmp_path, fake_driver):
    plugin = Plugin(tmp_path / "plugin.so", fake_driver)
    _native.redirect_xla(plugin.path)
    allocate = Allocate(plugin.find(b"cuMemAllocFromPoolAsync"))
    grant = ctypes.CFUNCTYPE(ctypes.c_int, POINTER, POINTER, SIZE)
    device_5_may_write = (ctypes.c_int * 3)(1, 5, 3)
    assert grant(plugin.find(b"cuMemPoolSetAccess"))(0x10, device_5_may_write, 1) == 0

    # The emulator has no device 5, so the attempt shows as a failure, and only in that pool.
    assert allocate(POINTER(), 0, 0x20, None) == 0
    assert allocate(POINTER(), 0, 0x10, None) != 0


def test_an_unknown_plugin_is_refused(tmp_path, fake_driver):
    with pytest.raises(ebballoc.UnsupportedError, match="does not import dlsym"):
        _native.redirect_xla(fake_driver)
    with pytest.raises(ebballoc.Error, match="cannot load"):
        _native.redirect_xla(tmp_path / "missing.so")
    with pytest.raises(ebballoc.InvalidArgumentError, match="empty"):
        _native.redirect_xla("")
