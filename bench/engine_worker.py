"""vLLM's GPU worker, with a gate before its first use of the card, and calls for the benchmarks."""

import importlib
from typing import Any

import torch
import weight_buckets
from gated import wait_at_gate
from vllm.v1.worker import gpu_worker

# vLLM would import these in the job's turn.
_LATE_IMPORTS = (
    "vllm.model_executor.models.llama",
    "vllm.v1.attention.backends.flash_attn",
    "vllm.v1.worker.gpu.model_runner",
)


class Worker(gpu_worker.Worker):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        for name in _LATE_IMPORTS:
            importlib.import_module(name)
        wait_at_gate()
        super().__init__(*args, **kwargs)

    def draw_weights(self) -> None:
        """As for training. With vLLM's tiny dummy weights, a damaged cache would not show."""
        torch.manual_seed(1)
        for parameter in self.get_model().parameters():
            if parameter.dim() > 1:
                torch.nn.init.normal_(parameter, std=0.02)
            else:
                torch.nn.init.ones_(parameter)

    def load_bucket(self, message: bytes) -> None:
        with weight_buckets.opened(message) as weights:
            self.get_model().load_weights(weights)

    def weights_checksum(self) -> int:
        return weight_buckets.checksum(self.get_model())

    def card_bytes(self) -> int:
        free, total = torch.cuda.mem_get_info()
        return total - free

    def sizes(self) -> dict[str, int]:
        cache = self.model_runner.kv_cache_config
        return {
            "blocks": cache.num_blocks,
            "cache": sum(tensor.size for tensor in cache.kv_cache_tensors),
            "weights": sum(parameter.nbytes for parameter in self.get_model().parameters()),
        }
