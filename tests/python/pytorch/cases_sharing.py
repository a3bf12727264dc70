"""Tensors through torch.multiprocessing, and NCCL's MemPool."""

import contextlib
import ctypes
import os

import pytest
import torch
import torch.distributed as dist

import ebballoc.torch
from pytorch.ranks import eventually
from pytorch.tools import EMULATED, filled, holds, stall
from support import MIB


def receive(connection, install):
    """Answers with what each tensor holds, adds one to it, and keeps it until the next comes."""
    if install:
        ebballoc.torch.install()
    while True:
        try:
            tensor = connection.recv()
        except EOFError:
            return
        except RuntimeError as error:
            connection.send(str(error))
            continue
        if tensor is None:
            connection.send(None)
            continue
        values = tensor.cpu()
        tensor.copy_(values + 1)
        torch.cuda.synchronize()
        connection.send(values.unique().tolist())


@contextlib.contextmanager
def receiver(install):
    context = torch.multiprocessing.get_context("spawn")
    near, far = context.Pipe()
    process = context.Process(target=receive, args=(far, install), daemon=True)
    process.start()
    far.close()

    def send(tensor):
        near.send(tensor)
        return near.recv()

    yield send
    near.close()
    process.join(60)
    assert process.exitcode == 0


@pytest.fixture(scope="module")
def send():
    with receiver(install=True) as sender:
        yield sender


def is_all_back():
    torch.cuda.ipc_collect()
    torch.cuda.empty_cache()
    return ebballoc.stats().held == 0


@pytest.mark.parametrize("size", [1000, 100 * MIB])
def test_a_tensor_arrives_and_its_memory_returns_once_both_let_go(send, size):
    neighbours = [filled(size, 1)]
    tensor = filled(size, 7)
    neighbours.append(filled(size, 2))
    assert send(tensor) == [7]
    assert send(tensor[500:]) == [8]
    assert holds(tensor[:500], 8)
    assert holds(tensor[500:], 9)
    assert holds(neighbours[0], 1)
    assert holds(neighbours[1], 2)

    del tensor, neighbours
    assert not is_all_back()
    send(None)
    eventually(is_all_back)


def test_the_receiver_sees_queued_work_finished(send):
    tensor, source = filled(MIB, 1), filled(MIB, 3)
    stall()
    tensor.copy_(source)
    assert send(tensor) == [3]
    send(None)


def test_later_tensors_keep_off_the_chunks_that_were_sent(send):
    sent = filled(1000, 1)
    send(sent)
    later = [filled(1000, 2) for _ in range(10)]
    assert all(tensor.data_ptr() // (2 * MIB) != sent.data_ptr() // (2 * MIB) for tensor in later)
    send(None)


@pytest.mark.skipif(EMULATED, reason="needs the real driver's count")
@pytest.mark.skipif(bool(os.environ.get("EBB_TEST_SHARED_CARD")), reason="needs the card alone")
def test_the_driver_gets_a_sent_tensor_back(send):
    send(filled(1000, 1))
    send(None)
    eventually(is_all_back)
    tensor = torch.ones(1024, MIB, dtype=torch.uint8, device="cuda")
    assert send(tensor[0]) == [1]
    del tensor
    assert not is_all_back()
    free = torch.cuda.mem_get_info()[0]  # only now, as a first kernel takes memory for good
    send(None)
    eventually(lambda: is_all_back() and torch.cuda.mem_get_info()[0] >= free + 1020 * MIB)


def send_with_pytorchs_allocator(_rank):
    with receiver(install=True) as send:
        tensor = filled(MIB, 1)
        assert send(tensor) == [1]
        assert holds(tensor, 2)
        send(None)


@pytest.mark.skipif(EMULATED, reason="PyTorch's own handles need a GPU")
def test_the_sender_may_have_pytorchs_allocator():
    torch.multiprocessing.spawn(send_with_pytorchs_allocator)


def range_of(tensor):
    base, size = ctypes.c_uint64(), ctypes.c_size_t()
    query = ctypes.CDLL("libcuda.so.1").cuMemGetAddressRange_v2
    assert query(ctypes.byref(base), ctypes.byref(size), ctypes.c_uint64(tensor.data_ptr())) == 0
    return base.value, size.value


def test_the_nccl_pool_has_one_handle_for_each_segment():
    with torch.cuda.use_mem_pool(pool := ebballoc.torch.nccl_mem_pool()):
        tensor = filled(100 * MIB, 1)
    assert range_of(tensor[50 * MIB :]) == (tensor.data_ptr(), 100 * MIB)
    assert ebballoc.stats().owners["nccl"].live == 100 * MIB
    del tensor, pool
    eventually(is_all_back)


def register_with_nccl(rank, size, store, install):
    if install:
        ebballoc.torch.install()
    device = torch.device("cuda", rank)
    torch.cuda.set_device(device)
    dist.init_process_group("nccl", f"file://{store}", rank=rank, world_size=size, device_id=device)
    nccl = dist.group.WORLD._get_backend(device)
    for as_window in (False, True):
        with torch.cuda.use_mem_pool(pool := ebballoc.torch.nccl_mem_pool()):
            tensor = torch.ones(25 * MIB, device=device)
        nccl.register_mem_pool(pool, symm=as_window)
        dist.all_reduce(tensor)
        assert holds(tensor, size)
        nccl.deregister_mem_pool(pool)
        del tensor, pool
        assert ebballoc.stats(rank).owners["nccl"].live == 0
    dist.destroy_process_group()


@pytest.mark.skipif(EMULATED, reason="NCCL needs a GPU")
@pytest.mark.parametrize("install", [False, True], ids=["alone", "installed"])
def test_nccl_registers_the_pool(install, tmp_path, monkeypatch):
    size = min(torch.cuda.device_count(), 2)  # NCCL refuses two ranks on one GPU
    monkeypatch.setenv("NCCL_DEBUG", "INFO")
    monkeypatch.setenv("NCCL_DEBUG_SUBSYS", "ALL")
    monkeypatch.setenv("NCCL_DEBUG_FILE", str(tmp_path / "nccl.%p.log"))
    torch.multiprocessing.spawn(register_with_nccl, (size, tmp_path / "store", install), size)
    lines = [line for log in tmp_path.glob("*.log") for line in log.read_text().splitlines()]
    print(*(line for line in lines if "regist" in line.lower() or "indow" in line), sep="\n")
    assert [line for line in lines if "regist" in line.lower() and str(100 * MIB) in line]


def test_a_receiver_with_pytorchs_allocator_refuses():
    """Last, as PyTorch keeps a tensor that was never received."""
    with receiver(install=False) as send:
        assert "from a future version" in send(filled(1000, 1))
