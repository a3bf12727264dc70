"""The trainer of bench/rl_loop_job.py, which has a process of its own."""

from multiprocessing.connection import Connection

import engine
import torch
import torch._dynamo  # which the optimizer would import in the job's turn
import weight_buckets
from transformers import AutoConfig, LlamaForCausalLM

import ebballoc


class Trainer:
    """On PyTorch's allocator, it sleeps by moving its tensors to the host."""

    def __init__(self) -> None:
        torch.manual_seed(0)
        torch.backends.cuda.enable_cudnn_sdp(False)  # which builds a plan for each new length
        torch.set_default_dtype(torch.bfloat16)
        with torch.device("cuda"):
            self.model = LlamaForCausalLM(AutoConfig.from_pretrained(engine.MODEL))
        torch.set_default_dtype(torch.float32)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=1e-4, fused=True)
        self.buckets = iter(())

    def train(self, batches: list[list[list[int]]]) -> None:
        for batch in batches:
            tokens = torch.tensor(batch, device="cuda")
            self.model(tokens, labels=tokens, use_cache=False).loss.backward()
            self.optimizer.step()
            self.optimizer.zero_grad()
        torch.cuda.synchronize()

    def begin_update(self) -> None:
        torch.cuda.empty_cache()  # The engine's weights are about to wake.
        self.buckets = weight_buckets.messages(self.model)

    def next_bucket(self) -> bytes | None:
        return next(self.buckets, None)

    def checksum(self) -> int:
        return weight_buckets.checksum(self.model)

    def _move(self, device: str) -> None:
        # Without blocking, PyTorch copies to pinned memory, and keeps that for the next time.
        self.model.to(device, non_blocking=True)
        for state in self.optimizer.state.values():
            state.update({key: each.to(device, non_blocking=True) for key, each in state.items()})
        torch.cuda.synchronize()

    def sleep(self) -> None:
        self._move("cpu")
        torch.cuda.empty_cache()

    def wake(self) -> None:
        self._move("cuda")


class PoolTrainer(Trainer):
    def sleep(self) -> None:
        ebballoc.sleep_all()

    def wake(self) -> None:
        ebballoc.wake_all(keep_host=True)


def serve(pipe: Connection, on_pool: bool) -> None:
    """Calls the methods that it is sent. It stays off the card until the first."""
    trainer = None
    while True:
        method, arguments = pipe.recv()
        trainer = trainer or (PoolTrainer if on_pool else Trainer)()
        pipe.send(getattr(trainer, method)(*arguments))
