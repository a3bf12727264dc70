import re
import shutil
from pathlib import Path

import pytest

import ebballoc
from support import GIB, MIB, compile_library, doc_examples, run_python, why_no_gpu


def test_import_loads_no_framework_and_no_driver():
    run_python(
        """
        import sys, ebballoc
        ebballoc.install(limit="1GiB")
        ebballoc.trim()
        assert not {"torch", "cupy", "jax", "numba", "rmm", "cuda", "numpy"} & set(sys.modules)
        assert "libcuda" not in open("/proc/self/maps").read()
        """,
        env={"EBB_DRIVER": None},
    )


def test_stats_follow_allocation_and_trim():
    run_python("""
        import ebballoc
        a = ebballoc.empty(20 << 20, "uint8", owner="a")
        b = ebballoc.empty(100, "uint8", owner="b")
        del a
        now = ebballoc.stats()
        assert (now.live, now.need, now.limit) == (100, (20 << 20) + 100, None), now
        assert now.peak_held >= now.held >= now.need, now
        assert (now.owners["a"].live, now.owners["a"].need) == (0, 20 << 20), now
        assert now.owners["b"].live == 100, now
        del b
        ebballoc.trim()
        assert (ebballoc.stats().held, ebballoc.stats().peak_held) == (0, now.peak_held)
    """)


def test_each_device_has_its_pool_and_trim_covers_all():
    run_python(
        """
        import ebballoc
        kept = ebballoc.empty(100, "uint8", device=1)
        assert [ebballoc.stats(device).live for device in (0, 1)] == [0, 100]
        ebballoc.enable_peer_access(1, 0)
        del kept
        ebballoc.trim()
        assert ebballoc.stats(1).held == 0
        """,
        env={"EBB_EMULATED_DEVICES": 2},
    )


def test_configure_applies_until_a_pool_exists():
    run_python(
        f"""
        import math, ebballoc, pytest
        ebballoc.configure(limit="1GiB", chunk={4 * MIB}, release_delay=math.inf, driver="emulated")
        assert (ebballoc.stats().limit, ebballoc.stats().chunk) == ({GIB}, {4 * MIB})
        with pytest.raises(ebballoc.StateError):
            ebballoc.configure(limit="2GiB")
        """,
        env={"EBB_DRIVER": None},
    )


def test_idle_memory_goes_back_with_no_call():
    run_python("""
        import time, ebballoc
        ebballoc.configure(release_delay=0)
        assert ebballoc.empty(1 << 24).ptr
        deadline = time.monotonic() + 30
        while ebballoc.stats().held and time.monotonic() < deadline:
            time.sleep(0.01)
        assert ebballoc.stats().held == 0
    """)


@pytest.mark.parametrize(
    ("options", "error", "text"),
    [
        ({"limit": "lots"}, ebballoc.InvalidArgumentError, "limit.*lots"),
        ({"limit": "1\0GiB"}, ebballoc.InvalidArgumentError, "limit"),
        ({"limit": 0}, ebballoc.InvalidArgumentError, "limit"),
        ({"limit": -1}, ebballoc.InvalidArgumentError, "limit"),
        ({"limit": 2**64}, ebballoc.InvalidArgumentError, "limit"),
        ({"limit": 0.5}, TypeError, "limit"),
        ({"limit": True}, TypeError, "limit"),
        ({"release_delay": -1}, ebballoc.InvalidArgumentError, "release_delay"),
        ({"wait_timeout": float("nan")}, ebballoc.InvalidArgumentError, "wait_timeout"),
    ],
)
def test_bad_options_are_named(options, error, text):
    with pytest.raises(error, match=text):
        ebballoc.configure(**options)


@pytest.mark.parametrize("device", [-1, 7, 1000])
def test_a_bad_device_has_its_status(device):
    with pytest.raises(ebballoc.InvalidArgumentError) as raised:
        ebballoc.stats(device)
    assert raised.value.status == "EBB_ERR_BAD_DEVICE"


def test_a_missing_driver_is_an_error_and_no_fallback():
    if not why_no_gpu():
        pytest.skip("this machine has a driver")
    done = run_python("import ebballoc; ebballoc.stats()", env={"EBB_DRIVER": None}, status=1)
    assert "ebballoc.NoDriverError" in done.stderr


def test_errors_survive_pickling():
    run_python("""
        import pickle, ebballoc, pytest
        with pytest.raises(ebballoc.Error) as raised:
            ebballoc.stats(9)
        copy = pickle.loads(pickle.dumps(raised.value))
        assert (type(copy), copy.status) == (ebballoc.InvalidArgumentError, "EBB_ERR_BAD_DEVICE")
    """)


def test_the_package_has_its_headers_and_types():
    assert (Path(ebballoc.get_include()) / "ebballoc/ebballoc.h").is_file()
    assert (Path(ebballoc.__file__).parent / "py.typed").is_file()


def test_the_stubs_name_what_the_extension_has():
    stubs = (Path(ebballoc.__file__).parent / "_native.pyi").read_text()
    declared = set(re.findall(r"^(?:def |class )?([A-Za-z]\w*)[(:]", stubs, re.MULTILINE))
    assert declared == {name for name in dir(ebballoc._native) if not name.startswith("_")}


@pytest.mark.parametrize("first", ["client", "package"])
def test_a_c_library_and_python_share_one_pool(tmp_path, first):
    installed = shutil.copy(ebballoc.get_library(), tmp_path / "libebballoc.so.0")
    client = compile_library(
        "client.c", tmp_path / "client.so", installed, f"-Wl,-rpath,{tmp_path}"
    )
    done = run_python(
        """
        import ctypes, sys
        if sys.argv[2] == "package":
            import ebballoc
        allocate = ctypes.CDLL(sys.argv[1]).client_allocate
        allocate.argtypes, allocate.restype = [ctypes.c_size_t], ctypes.c_void_p
        assert allocate(1000)
        import ebballoc
        kept = ebballoc.empty(24, "uint8")
        assert ebballoc.stats().live == 1024
        copies = {line.split()[-1] for line in open("/proc/self/maps") if "libebballoc" in line}
        assert copies == {ebballoc.get_library()}, copies
        print(ebballoc.get_library())
        """,
        client,
        first,
    )
    assert done.stdout.strip() == (str(installed) if first == "client" else ebballoc.get_library())


def test_a_forked_child_drops_its_copies_quietly():
    done = run_python("""
        import os, sys, warnings, ebballoc, pytest
        warnings.simplefilter("ignore", DeprecationWarning)  # fork beside the pool's thread
        kept = ebballoc.empty(100, "uint8")
        if os.fork() == 0:
            del kept
            with pytest.raises(ebballoc.StateError):
                ebballoc.empty(1, device=0)
            sys.exit(0)
        assert os.wait()[1] == 0
        assert ebballoc.stats().live == 100
    """)
    assert done.stderr == ""


@pytest.mark.parametrize("code", doc_examples("python.md", "python"), ids=lambda _: "")
def test_the_examples_run(code):
    run_python(code)
