"""A team of the C API on a torch.distributed store: torchrun --nproc-per-node 2 team_torch.py

This is for kernels and libraries of your own. For tensors, use
ebballoc.torch.use_symmetric_memory().
"""

import ctypes
import itertools
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p
from datetime import timedelta

import torch.distributed as dist

import ebballoc

EBB_OK, EBB_ERR_TIMEOUT = 0, 15
AllGather = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p, c_void_p, c_size_t, c_uint64)

ebb = ctypes.CDLL(str(ebballoc.get_library()))
ebb.ebb_last_error.restype = ctypes.c_char_p


class TeamOptions(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("rank", c_int),
        ("size", c_int),
        ("all_gather", AllGather),
        ("context", c_void_p),
    )


class WindowInfo(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("rank", c_int),
        ("size", c_int),
        ("offset", c_size_t),
        ("bytes", c_size_t),
        ("peers", ctypes.POINTER(c_void_p)),
    )


def check(status: int) -> None:
    if status != EBB_OK:
        raise RuntimeError(ebb.ebb_last_error().decode())


def main() -> None:
    store, rank, size = next(dist.rendezvous("env://"))
    gathers = itertools.count()

    def all_gather(_context: int, mine: int, everyones: int, length: int, timeout_ms: int) -> int:
        gather = next(gathers)
        keys = [f"example-team/{gather}/{peer}" for peer in range(size)]
        try:
            store.set(keys[rank], ctypes.string_at(mine, length))  # type: ignore[arg-type]
            store.wait(keys, timedelta(milliseconds=timeout_ms))
            gathered = b"".join(store.get(key) for key in keys)
        except RuntimeError:
            return EBB_ERR_TIMEOUT
        ctypes.memmove(everyones, gathered, length * size)
        return EBB_OK

    # The options keep the callback alive, so they must last as long as the team.
    options = TeamOptions(ctypes.sizeof(TeamOptions), rank, size, AllGather(all_gather))
    pool, arena, team, buffer, window = (c_void_p() for _ in range(5))
    devices, info = c_int(), WindowInfo(ctypes.sizeof(WindowInfo))

    check(ebb.ebb_device_count(byref(devices)))
    check(ebb.ebb_device_pool(rank % devices.value, byref(pool)))
    check(ebb.ebb_arena_create(pool, None, byref(arena)))
    check(ebb.ebb_team_create(arena, byref(options), byref(team)))
    check(ebb.ebb_arena_alloc(arena, c_size_t(1 << 20), c_uint64(0), byref(buffer)))
    check(ebb.ebb_rendezvous(team, buffer, None, byref(window)))
    check(ebb.ebb_window_describe(window, byref(info)))
    check(ebb.ebb_barrier(window, 0, None, c_uint64(0)))
    peers = " ".join(hex(info.peers[peer]) for peer in range(size))
    check(ebb.ebb_arena_destroy(arena))
    print(f"rank {rank} of {size} reached {peers}\n", end="")


if __name__ == "__main__":
    main()
