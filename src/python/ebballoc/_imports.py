"""Running code right after a module has been imported, without importing it."""

import sys
import threading
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NamedTuple


class _Watch(NamedTuple):
    module: str
    companion: str
    callback: Callable[[], None]


_watches: list[_Watch] = []
_executing: set[str] = set()


def is_imported(module: str, companion: str) -> bool:
    return sys.modules.get(module) is not None and _executing.isdisjoint((module, companion))


def when_imported(module: str, companion: str, callback: Callable[[], None]) -> None:
    """Calls back once, now or as soon as `module` is fully imported.

    `companion` is a module that imports `module` and that the callback needs. If it is the one
    that causes the import, the call waits for it too.
    """
    _watches.append(_Watch(module, companion, callback))
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
    _call_ready_watches()


def _call_ready_watches() -> None:
    for watch in list(_watches):
        if is_imported(watch.module, watch.companion):
            try:
                _watches.remove(watch)
            except ValueError:
                continue  # another thread, or an import inside a callback, has taken it
            watch.callback()


class _Loader:
    """Stands in for a module's loader until the module starts to run."""

    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._loader
        _executing.add(self._spec.name)
        try:
            self._loader.exec_module(module)
        finally:
            _executing.discard(self._spec.name)
        _call_ready_watches()


class _Finder(threading.local):
    asking = False  # other finders, such as Numba's, ask all of sys.meta_path in their turn

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if self.asking or not any(name in (w.module, w.companion) for w in _watches):
            return None
        self.asking = True
        try:
            finders = (finder for finder in sys.meta_path if hasattr(finder, "find_spec"))
            spec = next(filter(None, (f.find_spec(name, path, target) for f in finders)), None)
        finally:
            self.asking = False
        # A namespace package has no loader yet, and is no framework.
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec)  # type: ignore[assignment]
        return spec


_FINDER = _Finder()
