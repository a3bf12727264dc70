"""A model and its graph sleep, and a second process overwrites their memory.

usage: sleeping_model.py alone|shared. Alone on the card, the second process takes all of it.
"""

import subprocess
import sys

import pytest
import torch

import ebballoc.torch

INTRUDER = """
import ctypes, sys
cuda, context, block = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_uint64()
free, total = ctypes.c_size_t(), ctypes.c_size_t()
assert not cuda.cuInit(0) and not cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
assert not cuda.cuCtxSetCurrent(context)
assert not cuda.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total))
size = ctypes.c_size_t(free.value - 2**26 if sys.argv[1] == "alone" else 2**28)
assert not cuda.cuMemAlloc_v2(ctypes.byref(block), size)
assert not cuda.cuMemsetD8_v2(block, 0xFF, size) and not cuda.cuCtxSynchronize()
print(size.value, flush=True)
sys.stdin.read()
"""

alone = sys.argv[1] == "alone"
width = 8192 if alone else 2048
ebballoc.torch.install()
torch.set_grad_enabled(False)

with ebballoc.scope("weights"), torch.device("cuda"):
    layers = [part for _ in range(8) for part in (torch.nn.Linear(width, width), torch.nn.Tanh())]
    model = torch.nn.Sequential(*layers)
    inputs = torch.randn(1024, width)

stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
stream.wait_stream(torch.cuda.current_stream())
with torch.cuda.stream(stream):
    model(inputs)
with torch.cuda.graph(graph, stream=stream), ebballoc.scope("graph"):
    outputs = model(inputs)
    with pytest.raises(ebballoc.StateError, match="capturing"):
        ebballoc.sleep("weights")
graph.replay()
expected = outputs.cpu()
assert expected.isfinite().all()
assert len(expected.unique()) > 1000

torch.cuda.empty_cache()
held = [ebballoc.scope_stats(name).held for name in ("weights", "graph")]
assert held[0] >= 8 * width * width * 4
assert held[1] >= 2 * outputs.nbytes
reserved, free_awake = torch.cuda.memory_reserved(), torch.cuda.mem_get_info()[0]
graph.replay()
ebballoc.sleep("weights")
ebballoc.sleep("graph", keep=False)
returned = torch.cuda.mem_get_info()[0] - free_awake
assert ebballoc.stats().asleep == sum(held) == reserved - torch.cuda.memory_reserved()
assert not alone or abs(returned - sum(held)) <= ebballoc.stats().chunk, (returned, held)

command = [sys.executable, "-c", INTRUDER, sys.argv[1]]
with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as intruder:
    taken = int(intruder.stdout.readline())
    if alone:
        assert taken > free_awake
        with pytest.raises(ebballoc.OutOfMemoryError, match="cannot wake"):
            ebballoc.wake("weights")
        assert ebballoc.scope_stats("weights").held == 0

ebballoc.wake("weights")
ebballoc.wake("graph")
outputs.zero_()
graph.replay()
assert torch.equal(outputs.cpu(), expected)
assert torch.cuda.memory_reserved() == reserved
print(f"{sum(held)} bytes slept, the driver got {returned}, and the other process took {taken}")
