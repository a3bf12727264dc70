"""The sections of the benchmarks page, and the command that measures each."""

import sys
from pathlib import Path
from typing import NamedTuple

BENCH = Path(__file__).resolve().parent


class Section(NamedTuple):
    command: tuple[str, ...]  # {build} and {results} stand for those folders
    seconds: float  # its timeout under --quick; a full run gets twice as long
    quick: tuple[str, ...] = ()  # arguments for fewer repeats
    packages: tuple[str, ...] = ()  # whose versions the hardware line gives
    hardware: str = "gpu"  # or "emulator", or "cpu"
    takes_turns: bool = False  # it calls turns.wait_for_turn once it has started up
    with_rmm: bool = False


def script(name: str, *arguments: str) -> tuple[str, ...]:
    return sys.executable, str(BENCH / name), *arguments


CORE = "{build}/bench/ebb-bench"
REPLAY = "{build}/src/replay/ebb-replay"
TORCH = ("torch",)
JOBS = ("torch", "transformers", "torchvision")
VLLM = ("torch", "transformers", "vllm")

# PyTorch's default allocator fills the card in one job, so `torch` comes after all those that
# wait for their turn with a CUDA context.
SECTIONS = {
    "traces": Section(script("replays.py", "emulated", REPLAY), 300, hardware="emulator"),
    "report_scaling": Section(script("report_scaling.py"), 150, ("--repeats=1",), hardware="cpu"),
    "replays": Section(script("replays.py", "cuda", REPLAY), 30),
    "pairs": Section((CORE, "pairs"), 40, with_rmm=True),
    "threads": Section((CORE, "threads"), 30, with_rmm=True),
    "latency": Section((CORE, "latency"), 30),
    "blocks": Section((CORE, "blocks"), 20),
    "growing": Section((CORE, "growing"), 20),
    "cold": Section((CORE, "cold"), 20),
    "sleep": Section(("{build}/bench/ebb-bench-sleep", "16GiB"), 90, ("3",)),
    "cupy_small": Section(script("cupy_small.py"), 20, (), ("cupy",), takes_turns=True),
    "mixed": Section(script("mixed.py"), 40, (), ("torch", "cupy", "jax"), takes_turns=True),
    "symmetric": Section(script("symmetric.py"), 40, ("--count=50",), TORCH, takes_turns=True),
    "kv_cache": Section(script("kv_cache.py"), 40, ("--repeats=3",), TORCH, takes_turns=True),
    "spill": Section(script("spill.py"), 90, ("--steps=4",), JOBS[:2], takes_turns=True),
    "recording": Section(script("recording.py"), 60, (), JOBS, takes_turns=True),
    "sending": Section(script("sending.py"), 30, (), TORCH, takes_turns=True),
    "steps": Section(script("steps.py"), 150, ("--repeats=3",), JOBS, takes_turns=True),
    "trimming": Section(script("trimming.py"), 60, (), JOBS, takes_turns=True),
    "torch": Section(
        script("torch_allocators.py", "--json={results}/torch.passes.json"),
        300,
        ("--repeats=3", "--peer-repeats=1"),
        JOBS,
        takes_turns=True,
    ),
    "rl_loop": Section(script("rl_loop.py"), 150, (), VLLM, takes_turns=True),
    "vllm_sleep": Section(script("vllm_sleep.py"), 180, (), VLLM, takes_turns=True),
    "neighbours": Section(script("neighbours.py"), 120, ("--rounds=10",), TORCH),
    "sizing": Section(script("sizing.py"), 300, ("--lanes=3",), (*JOBS, "jax")),
}
