"""Allocation, running out, statistics, snapshots and history."""

import ctypes
import os
import pickle
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.cuda import _memory_viz

import ebballoc
from ebballoc import _native
from ebballoc.torch import _build
from pytorch.tools import (
    allow,
    card_bytes,
    empty,
    filled,
    holds,
    other_frameworks_block,
    since,
    stall,
)
from support import GIB, MIB, ROOT


def test_tensors_come_from_the_pool():
    tensors = [empty(size) for size in (1, 513, MIB + 1, 50 * MIB)]
    assert torch.cuda.get_allocator_backend() == "ebballoc"
    assert [_native.owner_of(tensor.data_ptr()) for tensor in tensors] == ["torch"] * 4
    assert [tensor.data_ptr() % 512 for tensor in tensors] == [0] * 4
    assert empty(0).data_ptr() == 0


def test_installing_again_does_nothing():
    tensor = filled(MIB, 3)
    ebballoc.torch.install()
    assert holds(tensor, 3)
    assert torch.cuda.memory_allocated() >= MIB


@pytest.mark.parametrize("size", [2**40, 2**50, 2**61])
def test_out_of_memory_leaves_the_process_working(size):
    tensor = filled(4 * MIB, 7)
    with pytest.raises(torch.OutOfMemoryError, match=r"CUDA out of memory\. Tried to allocate"):
        empty(size)
    assert holds(tensor, 7)
    assert holds(filled(4 * MIB, 8), 8)


def test_out_of_memory_is_explained_counted_and_observed():
    seen = []
    torch._C._cuda_attach_out_of_memory_observer(lambda *report: seen.append(report))
    failures = torch.cuda.memory_stats()["num_ooms"]
    half = empty(card_bytes() * 0.6)
    words = (
        r"iB\. That would pass the pool's limit of 8\.00 GiB\. .*total capacity.*ebballoc: .*torch"
    )
    with pytest.raises(torch.OutOfMemoryError, match=words):
        empty(half.numel())
    assert torch.cuda.memory_stats()["num_ooms"] == failures + 1
    assert [report[:2] for report in seen] == [(0, -(-half.numel() // 512) * 512)]


def test_empty_cache_gives_idle_memory_back():
    before = torch.cuda.memory_reserved()
    empty(GIB)
    assert torch.cuda.memory_reserved() >= GIB
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == ebballoc.stats().held <= before


def test_memory_fraction():
    allow(100 * MIB)
    assert 0 < torch.cuda.get_per_process_memory_fraction() < 1
    kept = empty(90 * MIB)
    with pytest.raises(torch.OutOfMemoryError, match="allowed"):
        empty(20 * MIB)
    torch.cuda.set_per_process_memory_fraction(0.0)
    with pytest.raises(torch.OutOfMemoryError):
        empty(1)
    torch.cuda.set_per_process_memory_fraction(1.0)
    assert empty(20 * MIB).data_ptr() != kept.data_ptr()


def test_memory_fraction_bounds_reserved_on_many_streams():
    bound = torch.cuda.memory_reserved() + 128 * MIB
    allow(128 * MIB)
    torch.cuda.reset_peak_memory_stats()
    for _ in range(3):
        with torch.cuda.stream(torch.cuda.Stream()):
            stall()
            empty(100 * MIB)
    assert torch.cuda.max_memory_reserved() <= bound


def test_memory_fraction_leaves_other_frameworks_alone():
    allow(64 * MIB)
    with other_frameworks_block(256 * MIB):
        kept = empty(60 * MIB)
        with pytest.raises(torch.OutOfMemoryError):
            empty(kept.numel())
        states = {b["size"]: b["state"] for s in torch.cuda.memory_snapshot() for b in s["blocks"]}
        assert states[256 * MIB] == "active_pending_free"


def test_reserved_has_the_idle_memory_of_other_owners_but_never_their_blocks():
    def spare():
        return torch.cuda.memory_reserved() - torch.cuda.memory_allocated()

    before = spare()
    torch.cuda.reset_peak_memory_stats()
    with other_frameworks_block(256 * MIB):
        kept = empty(64 * MIB)
        assert spare() == before
        assert torch.cuda.max_memory_reserved() == torch.cuda.memory_reserved()
    assert spare() == before + 256 * MIB
    held = ebballoc.stats().held
    kept = [kept, empty(256 * MIB)]
    assert (spare(), ebballoc.stats().held) == (before, held)


@pytest.mark.parametrize("api", [torch.cuda, torch.accelerator], ids=["cuda", "accelerator"])
def test_statistics_and_their_resets(api):
    base = api.memory_allocated()
    api.reset_peak_memory_stats()
    api.reset_accumulated_memory_stats()
    small, large = empty(1000), empty(64 * MIB)
    del large

    stats = api.memory_stats()
    assert api.memory_allocated() == base + 1024
    assert api.max_memory_allocated() == base + 1024 + 64 * MIB
    assert stats["requested_bytes.small_pool.allocated"] == small.numel()
    assert stats["allocated_bytes.large_pool.freed"] == 64 * MIB
    assert (stats["allocation.all.allocated"], stats["allocation.all.freed"]) == (2, 1)
    assert stats["num_device_alloc"] > 0
    assert api.memory_reserved() == ebballoc.stats().held

    api.empty_cache()
    assert api.max_memory_reserved() >= api.memory_reserved() + 56 * MIB
    api.reset_peak_memory_stats()
    api.reset_accumulated_memory_stats()
    assert api.max_memory_allocated() == base + 1024
    assert api.max_memory_reserved() == api.memory_reserved()
    assert api.memory_stats()["allocation.all.allocated"] == 0


def test_peaks_are_exact_whichever_threads_allocate_and_free():
    rng, live = random.Random(0), []
    threads = [ThreadPoolExecutor(1) for _ in range(20)]

    def figures():
        rows = {"all": live, "small_pool": [t for t in live if t.numel() <= MIB]}
        rows["large_pool"] = [t for t in live if t.numel() > MIB]
        for row, tensors in rows.items():
            yield f"allocation.{row}", len(tensors)
            yield f"requested_bytes.{row}", sum(t.numel() for t in tensors)
            yield f"allocated_bytes.{row}", sum(-(-t.numel() // 512) * 512 for t in tensors)

    def step():
        if live and rng.random() < 0.5:
            del live[rng.randrange(len(live))]
        else:
            live.append(empty(int(2 ** rng.uniform(14, 23))))

    base = torch.cuda.memory_stats()
    for _ in range(40):
        torch.cuda.reset_peak_memory_stats()
        peaks, some = dict(figures()), rng.sample(threads, rng.randint(1, 4))
        for _ in range(50):
            rng.choice(some).submit(step).result()
            peaks = {name: max(peaks[name], now) for name, now in figures()}
        stats = torch.cuda.memory_stats()
        for name, now in figures():
            assert stats[f"{name}.current"] - base[f"{name}.current"] == now
            assert stats[f"{name}.peak"] - base[f"{name}.current"] == peaks[name]


def test_threads_that_race_do_not_raise_the_peak_above_what_was_live():
    threads, size = 4, 64 * 1024

    def churn():
        for _ in range(3000):
            empty(size)

    torch.cuda.reset_peak_memory_stats()
    base = torch.cuda.memory_allocated()
    empty(threads * size)  # whose room this thread then has to give up
    with ThreadPoolExecutor(threads) as workers:
        for future in [workers.submit(churn) for _ in range(threads)]:
            future.result()
    assert torch.cuda.max_memory_allocated() == base + threads * size


@pytest.mark.parametrize("threads", [2, 5, 20])
def test_the_peak_of_native_threads_that_race_is_one_that_was_live(threads):
    source = ROOT / "tests/python/native/racing_threads.cpp"
    race = _build.load("race", [source], libraries=["c10", "c10_cuda"]).race
    bounds = (ctypes.c_int64 * 2)()

    for seed in range(20):
        torch.cuda.reset_peak_memory_stats()
        base = torch.cuda.memory_stats()["requested_bytes.all.current"]
        race(seed, threads, bounds)
        stats = torch.cuda.memory_stats()
        assert bounds[0] <= stats["requested_bytes.all.peak"] - base <= bounds[1]
        assert stats["requested_bytes.all.current"] == base


def test_peak_of_reserved_needs_no_polling():
    torch.cuda.reset_peak_memory_stats()
    empty(GIB)
    torch.cuda.empty_cache()
    assert torch.cuda.max_memory_reserved() >= GIB


def test_memory_summary():
    torch.cuda.reset_peak_memory_stats()
    tensor = empty(300 * MIB)
    line = next(x for x in torch.cuda.memory_summary().splitlines() if "Allocated memory" in x)
    assert f"{torch.cuda.memory_allocated() // 1024} KiB" in line
    del tensor


def test_raw_allocation():
    before = torch.cuda.memory_allocated()
    address = torch.cuda.caching_allocator_alloc(1000, stream=torch.cuda.Stream())
    assert torch.cuda.memory_allocated() == before + 1024
    torch.cuda.caching_allocator_delete(address)
    assert torch.cuda.memory_allocated() == before


def test_caching_can_be_turned_off():
    cached = empty(MIB)
    before = torch.cuda.memory_allocated()
    torch.cuda.caching_allocator_enable(False)
    try:
        direct = filled(MIB, 5)
        assert torch.cuda.memory_allocated() == before
        del cached
    finally:
        torch.cuda.caching_allocator_enable(True)
    assert holds(direct, 5)
    assert torch.cuda.memory_allocated() == before - MIB


def test_profiler_sees_allocations():
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, profile_memory=True) as profile:
        empty(3 * MIB)
    usage = {event.key: event.self_device_memory_usage for event in profile.key_averages()}
    assert (usage["aten::empty"], usage["[memory]"]) == (3 * MIB, -3 * MIB)


def churn():
    """Moves chunks under queued work, and returns the survivors."""
    choose, kept = random.Random(1), []
    stall()
    for _ in range(300):
        kept.append(empty(2 ** choose.uniform(8, 27)))
        if len(kept) > 20:
            del kept[choose.randrange(len(kept))]
    return kept


def test_snapshot_agrees_with_statistics():
    kept = churn()
    segments, stats = torch.cuda.memory_snapshot(), torch.cuda.memory_stats()
    live = {}
    for segment in segments:
        address = segment["address"]
        for block in segment["blocks"]:
            assert block["address"] == address
            if block["state"] == "active_allocated":
                live[address] = block["requested_size"]
            address += block["size"]
        assert address == segment["address"] + segment["total_size"]

    assert {tensor.data_ptr(): tensor.numel() for tensor in kept}.items() <= live.items()
    for kind in ("small", "large"):
        chosen = [segment for segment in segments if segment["segment_type"] == kind]
        for field, stat in [("total", "reserved"), ("allocated",) * 2, ("requested",) * 2]:
            total = sum(segment[f"{field}_size"] for segment in chosen)
            assert total == stats[f"{stat}_bytes.{kind}_pool.current"]


def test_history_has_stacks_and_times():
    def the_allocation():
        return empty(12345)

    def the_free(box):
        box.clear()

    torch.cuda.memory._record_memory_history(stacks="python")
    box = [the_allocation()]
    address = box[0].data_ptr()
    blocks = [block for s in torch.cuda.memory_snapshot() for block in s["blocks"]]
    assert "the_allocation" in str(next(b for b in blocks if b["address"] == address)["frames"])
    the_free(box)

    trace = [e for e in torch.cuda.memory._snapshot()["device_traces"][0] if e["size"] == 12345]
    assert [entry["action"] for entry in trace] == ["alloc", "free_requested", "free_completed"]
    assert "the_allocation" in str(trace[0]["frames"])
    assert "the_free" in str(trace[1]["frames"])
    assert trace[0]["time_us"] / 1e6 == pytest.approx(time.time(), abs=600)


@since("2.11")
def test_history_keeps_the_newest_entries_and_skips_actions():
    kept = empty(1)
    torch.cuda.memory._record_memory_history(
        max_entries=3, stacks="python", skip_actions=["free_requested", "free_completed"]
    )
    torch.cuda.memory._set_memory_metadata("step 1")
    for size in range(1, 9):
        empty(size)
    torch.cuda.memory._set_memory_metadata("")
    trace = torch.cuda.memory._snapshot()["device_traces"][0]
    assert [(e["action"], e["size"], e["user_metadata"]) for e in trace] == [
        ("alloc", size, "step 1") for size in (6, 7, 8)
    ]
    del kept


@since("2.14")
def test_a_live_tensor_can_be_annotated():
    torch.cuda.memory._record_memory_history(stacks="python")
    torch.cuda.memory._annotate_tensor(tensor := empty(1000), "weights")
    last = torch.cuda.memory._snapshot()["device_traces"][0][-1]
    assert (last["action"], last["user_metadata"]) == ("annotate", "weights")
    assert last["addr"] == tensor.data_ptr()


def test_the_viewer_can_replay_a_dump(tmp_path):
    torch.cuda.memory._record_memory_history(stacks="python")
    kept = churn()
    torch.cuda.memory._dump_snapshot(tmp_path / "dump.pickle")
    snapshot = pickle.loads((tmp_path / "dump.pickle").read_bytes())
    for render in (_memory_viz.trace_plot, _memory_viz.segment_plot):
        assert "<html" in render(snapshot)
    assert "total_reserved" in _memory_viz.segsum(snapshot)

    # The viewer undoes the events from the last to the first, and fails on what it cannot find.
    def pages(address, size):
        return set(range(address // (2 * MIB), (address + size - 1) // (2 * MIB) + 1))

    mapped = set().union(*(pages(s["address"], s["total_size"]) for s in snapshot["segments"]))
    trace = snapshot["device_traces"][0]
    assert {"segment_map", "segment_unmap", "alloc"} <= {entry["action"] for entry in trace}
    for entry in reversed(trace):
        touched = pages(entry["addr"], entry["size"])
        if entry["action"] in ("alloc", "segment_map"):
            assert touched <= mapped
        if entry["action"] == "segment_map":
            mapped -= touched
        elif entry["action"] == "segment_unmap":
            assert not touched & mapped
            mapped |= touched
    del kept


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_may_drop_tensors():
    tensor = filled(16 * MIB, 9)
    if (child := os.fork()) == 0:
        del tensor
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    assert holds(tensor, 9)
