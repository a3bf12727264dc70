"""Real kernels: autograd, cuDNN and graphed callables. These need a GPU."""

import copy

import torch

import ebballoc
from support import MIB


def small_model():
    torch.manual_seed(0)
    layers = [torch.nn.Linear(256, 1024), torch.nn.GELU(), torch.nn.Linear(1024, 256)]
    return torch.nn.Sequential(*layers).cuda()


def train(model, batches):
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for batch in batches:
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
    return [parameter.detach().cpu() for parameter in model.parameters()]


def test_autograd_across_streams_equals_the_cpu():
    model, side = small_model(), torch.cuda.Stream()
    on_cpu = copy.deepcopy(model).cpu()
    for rows in (64, 4096, 500, 9000):
        batch = torch.randn(rows, 256)
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            hidden = model[:2](batch.cuda())
        torch.cuda.current_stream().wait_stream(side)
        hidden.record_stream(torch.cuda.current_stream())
        model[2](hidden).square().mean().backward()
        on_cpu(batch).square().mean().backward()
    for ours, theirs in zip(model.parameters(), on_cpu.parameters(), strict=True):
        torch.testing.assert_close(ours.grad.cpu(), theirs.grad, rtol=1e-3, atol=1e-5)


def test_peak_snapshot_and_benchmarked_convolution():
    images, kernel = torch.randn(16, 32, 64, 64), torch.randn(64, 32, 3, 3)
    base = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False):
        result = torch.conv2d(images.cuda(), kernel.cuda(), padding=1)
    expected = torch.conv2d(images, kernel, padding=1)
    torch.testing.assert_close(result.cpu(), expected, rtol=1e-3, atol=1e-2)

    assert torch.cuda.memory_allocated() == base + 16 * MIB
    assert torch.cuda.max_memory_allocated() >= base + 24 * MIB
    torch.cuda.reset_peak_memory_stats()
    assert torch.cuda.max_memory_allocated() == base + 16 * MIB
    segments = torch.cuda.memory_snapshot()
    assert sum(segment["allocated_size"] for segment in segments) == base + 16 * MIB
    assert sum(segment["total_size"] for segment in segments) == ebballoc.stats().held


def test_graphed_callables_train_like_eager():
    batches = [torch.randn(512, 256, device="cuda") for _ in range(5)]
    graphed = torch.cuda.make_graphed_callables(small_model(), (batches[0].clone(),))
    torch.cuda.empty_cache()
    torch.testing.assert_close(train(graphed, batches), train(small_model(), batches))


def test_data_loader_with_pinned_memory():
    data = torch.utils.data.TensorDataset(torch.arange(4096.0))
    loader = torch.utils.data.DataLoader(data, batch_size=256, num_workers=2, pin_memory=True)
    total = sum(batch.cuda(non_blocking=True).double().sum() for (batch,) in loader)
    assert total.item() == 4095 * 4096 / 2
