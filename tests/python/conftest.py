"""Tests run against the installed package: on the emulator, except for those under gpu/."""

import os

import pytest

for name in [name for name in os.environ if name.startswith("EBB_")]:
    if not name.startswith("EBB_TEST_"):
        del os.environ[name]


@pytest.fixture(autouse=True)
def driver(monkeypatch):
    monkeypatch.setenv("EBB_DRIVER", "emulated")
