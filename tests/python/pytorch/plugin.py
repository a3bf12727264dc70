"""Installs the allocator, and checks after each case that nothing was lost or damaged."""

import gc

import pytest
import torch

import ebballoc.torch
from ebballoc import _native
from pytorch.tools import EMULATED, RUNTIME

ebballoc.torch.install()


@pytest.fixture(autouse=True)
def clean_slate():
    torch.cuda.init()
    gc.collect()
    torch.cuda.empty_cache()
    yield
    torch.cuda.synchronize()
    torch.cuda.set_per_process_memory_fraction(1.0)
    torch.cuda.memory._record_memory_history(None)
    if ebballoc.torch.is_installed():
        _native.check(0)
    if EMULATED:
        assert RUNTIME.emulated_violation() is None
