"""An offline vLLM engine in sleep mode, on a Llama of 1.1B parameters with random weights."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

# Its path is part of the key of vLLM's compile cache, so it is not a temporary folder.
MODEL = Path(__file__).resolve().with_name("llama")
VOCABULARY = 32000
SEQUENCES = 32

_OFFLINE = {
    "HF_HUB_OFFLINE": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "NCCL_SOCKET_IFNAME": "lo",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_USE_FLASHINFER_SAMPLER": "0",  # which would download or compile its kernels
}


def start(method: str | None, inductor: bool, arguments: dict[str, Any]) -> Any:
    """`method` is "fork" or "spawn", or None for an engine in this process."""
    os.environ.update(_OFFLINE)
    os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "1" if method else "0"
    os.environ["VLLM_WORKER_MULTIPROC_METHOD"] = method or "fork"
    import vllm

    if not method:  # Or vLLM would import itself again in a subprocess, to inspect the class.
        from vllm.model_executor.models.llama import LlamaForCausalLM

        vllm.ModelRegistry.register_model("LlamaForCausalLM", LlamaForCausalLM)
    compilation: dict[str, Any] = {"cudagraph_capture_sizes": [1, 8, SEQUENCES]}
    if not inductor:
        compilation |= {"mode": 0, "cudagraph_mode": "FULL_DECODE_ONLY"}
    usual = {
        "model": str(MODEL),
        "load_format": "dummy",
        "skip_tokenizer_init": True,
        "seed": 0,
        "max_num_seqs": SEQUENCES,
        "enable_prefix_caching": False,
        "enable_sleep_mode": True,
        "compilation_config": compilation,
        "worker_cls": "engine_worker.Worker",
    }
    llm = vllm.LLM(**usual | arguments)
    if method and os.environ["VLLM_WORKER_MULTIPROC_METHOD"] != method:
        raise RuntimeError(f"vLLM has refused to {method} its engine")
    return llm


def ask(llm: Any, method: str, *arguments: Any) -> Any:
    """Calls a method of engine_worker.Worker."""
    return llm.collective_rpc(method, args=arguments)[0]


def generate(
    llm: Any, prompts: Sequence[list[int]], tokens: int, temperature: float
) -> list[list[int]]:
    import vllm

    sampling = vllm.SamplingParams(
        max_tokens=tokens, temperature=temperature, ignore_eos=True, detokenize=False
    )
    # Rounding depends on the batch, so the scheduler must see all the prompts at once.
    llm.sleep(level=0)
    llm.enqueue([{"prompt_token_ids": prompt} for prompt in prompts], sampling, use_tqdm=False)
    llm.wake_up(["scheduling"])
    return [list(done.outputs[0].token_ids) for done in llm.wait_for_completion(use_tqdm=False)]
