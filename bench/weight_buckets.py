"""Sends a model's weights to another process on the same card, a flat bucket at a time."""

import contextlib
import pickle
from collections.abc import Iterator

import torch
from torch.multiprocessing.reductions import reduce_tensor

BUCKET_BYTES = 512 * 2**20

Weights = list[tuple[str, torch.Tensor]]


def _groups(model: torch.nn.Module) -> Iterator[Weights]:
    group: Weights = []
    for name, parameter in model.named_parameters():
        if group and sum(each.nbytes for _, each in group) + parameter.nbytes > BUCKET_BYTES:
            yield group
            group = []
        group.append((name, parameter.detach()))
    yield group


def messages(model: torch.nn.Module) -> Iterator[bytes]:
    """The receiver must be done with each bucket before the next is asked for."""
    for group in _groups(model):
        bucket = torch.cat([weight.flatten() for _, weight in group])
        shapes = {name: weight.shape for name, weight in group}
        yield pickle.dumps((reduce_tensor(bucket), shapes))
        del bucket
        torch.cuda.ipc_collect()


@contextlib.contextmanager
def opened(message: bytes) -> Iterator[Weights]:
    (rebuild, arguments), shapes = pickle.loads(message)
    parts = rebuild(*arguments).split([shape.numel() for shape in shapes.values()])
    yield [(name, part.view(shapes[name])) for name, part in zip(shapes, parts, strict=True)]
    torch.cuda.synchronize()


def checksum(model: torch.nn.Module) -> int:
    """The sum of the weights' bits, which is the same whether or not projections are fused."""
    bits = (parameter.detach().view(torch.int16).flatten() for parameter in model.parameters())
    return int(sum(part.sum() for each in bits for part in each.split(2**22)))
