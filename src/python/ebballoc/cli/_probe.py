"""Prints, as JSON, whether the framework that is named can be routed."""

import importlib
import importlib.util
import json
import os
import sys
from typing import Any

from ebballoc._install import FRAMEWORKS, describe_failure


def _is_installed(module: str) -> bool:
    try:
        spec = importlib.util.find_spec(module)
    except ModuleNotFoundError as error:
        if error.name == module.partition(".")[0]:
            return False
        raise
    return spec is not None and spec.origin is not None


def _version(module: str) -> str | None:
    for name in (module.replace(".", "_"), module, module.partition(".")[0]):  # numba_cuda first
        if version := getattr(sys.modules.get(name), "__version__", None):
            return str(version)
    return None


def _probe(name: str) -> dict[str, Any]:
    module = FRAMEWORKS[name]
    reason = None
    try:
        if not _is_installed(module):
            return {"installed": False, "version": None, "routable": False, "reason": None}
        importlib.import_module(module)
        importlib.import_module(f"ebballoc.{name}")._check()
    except Exception as error:
        reason = describe_failure(error)
    return {
        "installed": True,
        "version": _version(module),
        "routable": not reason,
        "reason": reason,
    }


if __name__ == "__main__":
    with os.fdopen(os.dup(1), "w") as answer:
        os.dup2(2, 1)  # a framework may print as it loads
        json.dump(_probe(sys.argv[1]), answer)
