import sys
import threading

import pytest

import ebballoc
from support import MIB, run_cli, run_python

CHUNK = 8 * MIB


def take(size=CHUNK):
    return ebballoc.empty(size, "uint8")


def test_contents_and_figures_through_a_sleep():
    run_python(
        """
        import ctypes, ebballoc
        from ebballoc import ScopeStats
        size = 16 * 2**20

        with ebballoc.scope("weights"):  # before any pool exists
            weights = ebballoc.empty(size, "uint8")
        other = ebballoc.empty(size // 2, "uint8")
        ctypes.memset(weights.ptr, 7, size)  # the emulator's memory is the host's

        ebballoc.sleep("weights")
        ebballoc.sleep("weights")
        stats = ebballoc.stats()
        assert (stats.live, stats.held, stats.asleep) == (size + size // 2, size // 2, size)
        asleep = ScopeStats(live=size, held=0, asleep=size, host=size, is_asleep=True)
        assert ebballoc.scope_stats("weights") == asleep

        ebballoc.wake("weights", keep_host=True)
        assert ctypes.string_at(weights.ptr, size) == bytes([7]) * size
        assert ebballoc.scope_stats("weights").host == size
        ebballoc.wake("weights")
        ebballoc.sleep("weights", keep=False)
        assert ebballoc.scope_stats("weights").host == 0
        """
    )


def test_a_wake_that_does_not_fit_can_be_repeated_and_collects_garbage():
    run_python(
        """
        import gc, pytest, ebballoc
        gc.disable()
        with ebballoc.scope("weights"):
            weights = ebballoc.empty(24 * 2**20, "uint8")
        ebballoc.sleep("weights")
        cycle = [ebballoc.empty(16 * 2**20, "uint8")]
        cycle.append(cycle)
        with pytest.raises(ebballoc.OutOfMemoryError, match="needs 24.00 MiB"):
            ebballoc.wake("weights")
        assert ebballoc.scope_stats("weights").is_asleep
        del cycle
        ebballoc.wake("weights")
        """,
        env={"EBB_LIMIT": "32MiB"},
    )


def test_it_acts_on_every_device_unless_one_is_named():
    run_python(
        """
        import ebballoc
        with ebballoc.scope("weights"):
            shards = [ebballoc.empty(2**23, "uint8", device=device) for device in (0, 1)]
        ebballoc.sleep("weights")
        assert ebballoc.scope_stats("weights").asleep == 2**24
        ebballoc.wake("weights", device=1)
        assert [ebballoc.stats(device).held for device in (0, 1)] == [0, 2**23]
        assert not ebballoc.scope_stats("weights", device=1).is_asleep
        """,
        env={"EBB_EMULATED_DEVICES": 2},
    )


def test_the_innermost_scope_counts_on_every_thread():
    arrays = []
    with ebballoc.scope("outer"):
        with pytest.raises(KeyError), ebballoc.scope("inner"):
            thread = threading.Thread(target=lambda: arrays.append(take(100)))
            thread.start()
            thread.join()
            raise KeyError
        arrays.append(take(20))
    arrays.append(take(3))
    assert [ebballoc.scope_stats(name).live for name in ("inner", "outer")] == [100, 20]


def test_scopes_may_end_out_of_order():
    first, second = ebballoc.scope("first"), ebballoc.scope("second")
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    arrays = [take(10)]
    second.__exit__(None, None, None)
    arrays.append(take(1))
    assert [ebballoc.scope_stats(name).live for name in ("first", "second")] == [0, 10]


def test_a_sleeping_scope_takes_nothing():
    with ebballoc.scope("napping"):
        array = take()
        ebballoc.sleep("napping", keep=False)
        with pytest.raises(ebballoc.StateError, match="asleep"):
            take()
    del array
    ebballoc.wake("napping")
    assert ebballoc.scope_stats("napping").held == 0


@pytest.mark.parametrize(
    ("name", "error"),
    [("", ValueError), ("x" * 64, ValueError), ("a\0b", ValueError), (None, TypeError)],
)
def test_a_bad_name_changes_nothing(name, error):
    with ebballoc.scope("good"):
        with pytest.raises(error), ebballoc.scope(name):
            pass
        array = take(5)
    assert ebballoc.scope_stats("good").live == array.nbytes
    with pytest.raises(error):
        ebballoc.sleep(name)


@pytest.mark.parametrize("call", [ebballoc.sleep, ebballoc.wake, ebballoc.scope_stats])
def test_an_unknown_name_is_refused(call):
    with pytest.raises(ebballoc.InvalidArgumentError, match='has the tag "typo"'):
        call("typo")


def test_run_spills_only_when_asked():
    job = (
        "import ebballoc; x = ebballoc.empty(24 * 2**20, 'uint8');"
        "print(ebballoc.stats().held, ebballoc.stats().host)"
    )
    command = ("--limit", "16MiB", "--", sys.executable, "-c", job)
    assert "out of memory" in run_cli("run", *command, status=1).stderr
    assert run_cli("run", "--spill", "8MiB", *command).stdout.split() == [
        str(2 * CHUNK),
        str(CHUNK),
    ]
    too_little = run_cli("run", "--spill", "2MiB", *command, status=1)
    assert "spilled to the host, of 2.00 MiB allowed" in too_little.stderr
    refused = run_cli("run", "--spill", "lots", *command, status=None)
    assert refused.returncode != 0
    assert "--spill" in refused.stderr
