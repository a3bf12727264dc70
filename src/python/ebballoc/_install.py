"""Putting every framework on the pool."""

import functools
import importlib
import os
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from ebballoc import _native
from ebballoc._errors import Error, InvalidArgumentError, UnsupportedError, for_status
from ebballoc._imports import is_imported, when_imported
from ebballoc._units import Size, to_bytes

# The name of each adapter, which is also its owner's, and the module whose import starts it.
FRAMEWORKS = {
    "torch": "torch",
    "cupy": "cupy",
    "jax": "jax",
    "rmm": "rmm",
    "numba": "numba.cuda",
    "cuda_core": "cuda.core",
}

_MAX_NAME = 63  # EBB_MAX_NAME
_MAX_LIMITS = 255  # EBB_MAX_OWNERS, less "default"


class RoutingWarning(RuntimeWarning):
    """A framework stays on its own allocator."""

    __module__ = "ebballoc"


@dataclass(frozen=True)
class Route:
    """Whether a framework is on the pool. It is "waiting" until the program imports it."""

    state: Literal["waiting", "routed", "failed"]
    reason: str | None = None


_routes: dict[str, Route] = {}


def is_disabled() -> bool:
    return os.environ.get("EBB_DISABLE", "") not in ("", "0")


def describe_failure(error: Exception) -> str:
    return str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"


def _route(name: str) -> Error | None:
    """Returns the failure, if any."""
    try:
        importlib.import_module(f"ebballoc.{name}").install()
    except Exception as error:
        _routes[name] = Route("failed", describe_failure(error))
        status = error.status if isinstance(error, Error) else UnsupportedError.status
        failure = for_status(status, f"{name} is not on the pool: {describe_failure(error)}")
        failure.__cause__ = error
        return failure
    _routes[name] = Route("routed")
    return None


def _route_after_import(name: str) -> None:
    # Whatever went wrong, the program's own import must not fail.
    if failure := _route(name):
        warnings.warn(f"ebballoc: {failure}", RoutingWarning, 1)


def _route_or_watch(name: str) -> Error | None:
    module, adapter = FRAMEWORKS[name], f"ebballoc.{name}"
    if name in _routes and _routes[name].state != "failed":
        return None
    _routes[name] = Route("waiting")
    if is_imported(module, adapter):
        return _route(name)
    when_imported(module, adapter, functools.partial(_route_after_import, name))
    return None


def _read_limits(limit: Size | None, owner_limits: Mapping[str, Size]) -> dict[str, int]:
    if len(owner_limits) > _MAX_LIMITS:
        raise InvalidArgumentError(f"at most {_MAX_LIMITS} owners can have a limit")
    limits = {} if limit is None else {"": to_bytes(limit, "limit")}
    for owner, size in owner_limits.items():
        if not isinstance(owner, str) or "\0" in owner or not 0 < len(owner.encode()) <= _MAX_NAME:
            raise InvalidArgumentError(f"an owner's name has 1 to {_MAX_NAME} bytes, not {owner!r}")
        limits[owner] = to_bytes(size, f"the limit of {owner!r}")
    return limits


def install(
    *,
    limit: Size | None = None,
    owner_limits: Mapping[str, Size] | None = None,
    frameworks: Iterable[str] | None = None,
) -> dict[str, Route]:
    """Puts the frameworks on the pool: those imported already now, the others when they are.

    `limit` caps what each device's pool holds, and `owner_limits` the live bytes of owners such
    as "cupy". A later call changes only what it names. With EBB_DISABLE=1 nothing happens.

    Returns `routes()`. If an imported framework cannot be routed, this raises an Error once the
    rest is done. One that is imported later gets a RoutingWarning instead.
    """
    limits = _read_limits(limit, owner_limits or {})
    if isinstance(frameworks, str):
        frameworks = [frameworks]
    names = list(FRAMEWORKS if frameworks is None else frameworks)
    for name in names:
        if name not in FRAMEWORKS:
            raise InvalidArgumentError(f"{name!r} is not one of {', '.join(FRAMEWORKS)}")
    if is_disabled():
        return routes()

    for owner, nbytes in limits.items():
        _native.set_limit(owner, nbytes)
    failures = [failure for name in names if (failure := _route_or_watch(name))]
    if failures:
        failures[0].args = ("; ".join(map(str, failures)),)
        raise failures[0]
    return routes()


def routes() -> dict[str, Route]:
    """What has become of each framework that `install` was asked for."""
    return dict(_routes)
