"""Real PyTorch jobs with random weights, for whichever allocator the process has.

A job is a generator. It yields once when it is set up, and then after each step. With `brief` it
meets the same shapes with less work, which is enough for the libraries to choose their kernels.
"""

import hashlib
import os
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import torch.nn.functional as F

Steps = Iterator[None]
Job = Callable[[random.Random, bool], Steps]

DEVICE, BF16 = "cuda", torch.bfloat16


def llama(layers: int, brief: bool, hidden: int = 2048) -> Any:
    import transformers

    transformers.logging.set_verbosity_error()
    config = transformers.LlamaConfig(
        hidden_size=hidden,
        intermediate_size=hidden * 11 // 4,
        num_hidden_layers=1 if brief else layers,
        num_attention_heads=hidden // 128,
        vocab_size=1024 if brief else 32000,
    )
    with torch.device(DEVICE):
        return transformers.LlamaForCausalLM(config).to(BF16)


def descend(loss: torch.Tensor, optimizer: torch.optim.Optimizer) -> None:
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()


def train_language_model(model: Any, shapes: Sequence[tuple[int, int]]) -> Steps:
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
    model.train()
    yield
    for shape in shapes:
        ids = torch.randint(0, model.config.vocab_size, shape, device=DEVICE)
        descend(model(input_ids=ids, labels=ids, use_cache=False).loss, optimizer)
        yield


def train_fixed(choose: random.Random, brief: bool) -> Steps:
    """Trains a Llama on batches of one shape."""
    yield from train_language_model(llama(12, brief), [(8, 1024)] * (2 if brief else 12))


def train_varlen(choose: random.Random, brief: bool) -> Steps:
    """Trains a Llama with gradient checkpointing, on batches of ever new shapes."""
    model = llama(12, brief)
    model.gradient_checkpointing_enable()
    shapes = [(choose.choice([4, 8, 12, 16]), choose.randint(200, 2048)) for _ in range(24)]
    yield from train_language_model(model, shapes)


def generate(choose: random.Random, brief: bool) -> Steps:
    """Decodes batches of prompts with a growing cache."""
    model = llama(8, brief).eval()
    lengths = {"max_new_tokens": 24, "min_new_tokens": 24}
    yield
    for _ in range(6):
        shape = (choose.randint(16, 96), choose.randint(100, 900))
        ids = torch.randint(0, model.config.vocab_size, shape, device=DEVICE)
        mask = torch.ones_like(ids)
        model.generate(ids, attention_mask=mask, do_sample=False, pad_token_id=0, **lengths)
        yield


def vision_multiscale(choose: random.Random, brief: bool) -> Steps:
    """Trains a ResNet-50 on images of three sizes."""
    import torchvision

    resnet = torchvision.models.resnet
    model = resnet.ResNet(resnet.Bottleneck, [2, 2, 2, 2] if brief else [3, 4, 6, 3]).to(DEVICE)
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
    shapes = [(choose.choice([32, 64]), choose.choice([224, 320, 416])) for _ in range(24)]
    yield
    for count, side in sorted(set(shapes)) if brief else shapes:
        images = torch.randn(count, 3, side, side, device=DEVICE)
        with torch.autocast(DEVICE, BF16):
            loss = model(images).float().square().mean()
        descend(loss, optimizer)
        yield


def graph_batches(choose: random.Random, brief: bool) -> Steps:
    """Trains a graph network on graphs of many sizes, which a second stream prepares."""
    layers = torch.nn.ModuleList(torch.nn.Linear(256, 256) for _ in range(4)).to(DEVICE)
    optimizer = torch.optim.Adam(layers.parameters())
    side, main = torch.cuda.Stream(), torch.cuda.current_stream()
    yield
    for _ in range(2 if brief else 60):
        nodes = choose.randint(20_000, 100_000 if brief else 400_000)
        with torch.cuda.stream(side):
            x = torch.randn(nodes, 256, device=DEVICE)
            edges = torch.randint(0, nodes, (2, nodes * choose.randint(4, 12)), device=DEVICE)
        main.wait_stream(side)
        x.record_stream(main)
        edges.record_stream(main)
        for layer in layers:
            x = F.relu(layer(torch.zeros_like(x).index_add_(0, edges[0], x[edges[1]])))
        descend(x.square().mean(), optimizer)
        yield


class Request:
    """One conversation, with a cache of keys and values that grows a turn at a time."""

    def __init__(self, layers: int, turns: int) -> None:
        self.caches: list[torch.Tensor | None] = [None] * layers
        self.turns = turns

    def advance(self, layers: torch.nn.ModuleList, x: torch.Tensor) -> None:
        for index, layer in enumerate(layers):
            projected = layer(x).unflatten(-1, (3, -1, 128)).permute(1, 2, 0, 3).unsqueeze(1)
            past = self.caches[index]
            cache = projected[1:].clone() if past is None else torch.cat([past, projected[1:]], -2)
            self.caches[index] = cache
            attended = F.scaled_dot_product_attention(projected[0], cache[0], cache[1])
            x = attended[0].transpose(0, 1).flatten(1)
        self.turns -= 1


def serving(choose: random.Random, brief: bool) -> Steps:
    """Serves up to 32 conversations that come and go, each with a cache of its own."""
    hidden, depth = 2048, 1 if brief else 8
    layers = torch.nn.ModuleList(torch.nn.Linear(hidden, 3 * hidden) for _ in range(depth))
    layers.to(DEVICE, BF16).requires_grad_(False)
    flash = torch.nn.attention.SDPBackend.FLASH_ATTENTION  # needs no plan for each shape
    active: list[Request] = []
    yield
    for _ in range(3 if brief else 20):
        active += [Request(depth, choose.randint(2, 10)) for _ in range(32 - len(active))]
        with torch.nn.attention.sdpa_kernel(flash):
            for request in active:
                tokens = choose.randint(16, 1200)
                request.advance(layers, torch.randn(tokens, hidden, device=DEVICE, dtype=BF16))
        active = [request for request in active if request.turns]
        yield


class Experts(torch.nn.Module):
    def __init__(self, hidden: int, count: int) -> None:
        super().__init__()
        self.router = torch.nn.Linear(hidden, count)
        self.experts = torch.nn.ModuleList(
            torch.nn.Sequential(
                torch.nn.Linear(hidden, 4 * hidden),
                torch.nn.GELU(),
                torch.nn.Linear(4 * hidden, hidden),
            )
            for _ in range(count)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        bias = torch.randn(len(self.experts), device=x.device, dtype=x.dtype) / 2  # uneven load
        weights, chosen = (self.router(x) + bias).softmax(-1).topk(2)
        order = chosen.flatten().argsort(stable=True)
        counts = chosen.flatten().bincount(minlength=len(self.experts)).tolist()
        parts = zip(self.experts, x[order // 2].split(counts), strict=True)
        outputs = torch.cat([expert(tokens) for expert, tokens in parts])[order.argsort()]
        return x + (outputs.unflatten(0, (-1, 2)) * weights.unsqueeze(-1)).sum(1)


def mixture_of_experts(choose: random.Random, brief: bool) -> Steps:
    """Trains layers of eight experts, whose shares of the tokens change at each step."""
    hidden, depth = 1024, 1 if brief else 6
    with torch.device(DEVICE):
        model = torch.nn.Sequential(*(Experts(hidden, 8) for _ in range(depth))).to(BF16)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
    yield
    for _ in range(16):
        x = torch.randn(choose.randint(8_000, 32_000), hidden, device=DEVICE, dtype=BF16)
        descend(model(x).float().square().mean(), optimizer)
        yield


JOBS: dict[str, Job] = {
    job.__name__: job
    for job in (
        *(train_fixed, train_varlen, generate, vision_multiscale, graph_batches),
        *(serving, mixture_of_experts),
    )
}


def deterministic_digest() -> str:
    """A hash of every weight after training with deterministic kernels."""
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    torch.use_deterministic_algorithms(True)
    try:
        torch.manual_seed(0)
        model = llama(2, False, hidden=512)
        list(train_language_model(model, [(4, 512), (16, 300), (2, 1024), (8, 700)]))
    finally:
        torch.use_deterministic_algorithms(False)
    weights = torch.cat([weight.detach().flatten() for weight in model.parameters()])
    return hashlib.sha256(weights.view(torch.uint8).cpu().numpy().tobytes()).hexdigest()[:16]
