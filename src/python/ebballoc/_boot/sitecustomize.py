"""`ebballoc run` puts this folder first on PYTHONPATH, so every Python below it starts here."""

import os
import sys

# The syntax here suits any Python, as the program may start one that is too old for ebballoc.
# ruff: noqa: PTH100, PTH120, UP036

_HERE = os.path.dirname(os.path.abspath(__file__))


def _start_ebballoc():
    # type: () -> None
    if sys.version_info < (3, 10):
        raise RuntimeError("it needs Python 3.10 or later")
    import importlib.machinery
    import importlib.util

    # This Python may be another one than the launcher's, with no ebballoc of its own.
    if importlib.util.find_spec("ebballoc") is None:
        site = os.path.dirname(os.path.dirname(_HERE))
        spec = importlib.machinery.PathFinder.find_spec("ebballoc", [site])
        if spec is None or spec.loader is None:
            raise ImportError("the package is no longer in " + site)
        sys.modules["ebballoc"] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules["ebballoc"])
        except BaseException:
            del sys.modules["ebballoc"]
            raise
    importlib.import_module("ebballoc._launched").start()


def _run_hidden_sitecustomize():
    # type: () -> None
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if getattr(error, "name", "sitecustomize") != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)


sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
try:
    _start_ebballoc()
except Exception as error:
    sys.stderr.write("ebballoc: " + sys.executable + " is not on the pool: " + str(error) + "\n")
_run_hidden_sitecustomize()
