"""Times buckets that one PyTorch process sends to another, as a trainer does with its weights."""

import multiprocessing
import time
from collections.abc import Callable
from multiprocessing.connection import Connection

from tables import header, mib, row, spread
from torch_allocators import start
from turns import wait_for_turn

ALLOCATORS = ("ebballoc", "default")
BUCKET_BYTES = 256 * 2**20
BUCKETS = 24


def receive(allocator: str, sender: Connection) -> None:
    start(allocator)
    for _ in range(1 + BUCKETS):
        bucket = sender.recv()
        last = bucket[-1:].cpu().item()
        del bucket
        sender.send(last)


def send(allocator: str, receiver: Connection, parent: Connection) -> None:
    start(allocator)
    import torch

    def milliseconds_for(size: int, value: int) -> float:
        began = time.perf_counter()
        bucket = torch.empty(size, dtype=torch.uint8, device="cuda")
        bucket[-1:].copy_(torch.tensor([value], dtype=torch.uint8))
        receiver.send(bucket)
        if receiver.recv() != value:
            raise RuntimeError("the receiver read other bytes")
        del bucket
        torch.cuda.ipc_collect()
        return 1000 * (time.perf_counter() - began)

    milliseconds_for(1, 0)
    parent.send(None)
    parent.recv()
    first, *later = [milliseconds_for(BUCKET_BYTES, index) for index in range(BUCKETS)]
    peak = torch.cuda.max_memory_reserved()
    parent.send([f"{first:.1f}", spread(later, 2), mib(peak)])


def launch(target: Callable[..., None], allocator: str, *pipes: Connection) -> None:
    spawn = multiprocessing.get_context("spawn")
    spawn.Process(target=target, args=(allocator, *pipes), daemon=True).start()
    for pipe in pipes:
        pipe.close()


def main() -> None:
    senders = {}
    for allocator in ALLOCATORS:
        senders[allocator], parent = multiprocessing.Pipe()
        near, far = multiprocessing.Pipe()
        launch(receive, allocator, far)
        launch(send, allocator, near, parent)
    for sender in senders.values():
        sender.recv()
    wait_for_turn()
    print(header("allocator", "ms for the first bucket", "for later ones", "peak held, MiB"))
    for allocator, sender in senders.items():
        sender.send(None)
        print(row(allocator, *sender.recv()), flush=True)


if __name__ == "__main__":
    main()
