import pytest

from support import why_no_gpu


@pytest.fixture(autouse=True)
def driver(monkeypatch):
    if reason := why_no_gpu():
        pytest.skip(reason)
    monkeypatch.setenv("EBB_DRIVER", "cuda")
