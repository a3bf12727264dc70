"""JAX on the pool, for the owner "jax"."""

import functools
import importlib.util
import warnings
from pathlib import Path
from typing import Any

import jax
from jax._src import xla_bridge
from jax._src.lib import xla_client

from ebballoc import _native
from ebballoc._errors import StateError, UnsupportedError
from ebballoc._install import RoutingWarning, describe_failure

__all__ = ["install"]

# With these, XLA keeps no cache and gets each buffer from the calls that we redirect.
_CLIENT_OPTIONS = {"allocator": "cuda_async", "preallocate": False}


def _plugins() -> list[Path]:
    spec = importlib.util.find_spec("jax_plugins")
    folders = (spec and spec.submodule_search_locations) or []
    return [path for folder in folders for path in Path(folder).glob("*/xla_cuda_plugin.so")]


def _new_array(device: Any) -> Any:
    """Avoids the public calls, which wait for the backend that is just being made."""
    zeros = importlib.import_module("numpy").zeros(64, "float32")
    kind = jax.core.ShapedArray(zeros.shape, zeros.dtype)
    sharding = jax.sharding.SingleDeviceSharding(device)
    return xla_client.batched_device_put(kind, sharding, [zeros], [device], True)


def _confirm(client: Any) -> None:
    for device in client.local_devices()[:1]:
        try:
            array = _new_array(device).block_until_ready()
            address = array.unsafe_buffer_pointer()
        except Exception as error:
            message = f"ebballoc: cannot confirm that jax is on the pool: {describe_failure(error)}"
            warnings.warn(message, RoutingWarning, 1)
            return
        if _native.owner_of(address) != "jax":
            raise UnsupportedError(
                f"the CUDA plugin of JAX {jax.__version__} allocates in a way that ebballoc does "
                "not know. Leave 'jax' out of install(frameworks=...), or set EBB_DISABLE=1"
            )


def _check() -> None:
    if not _plugins():
        raise UnsupportedError("no known CUDA plugin (jax_plugins/*/xla_cuda_plugin.so) is there")
    if not hasattr(xla_client, "make_c_api_client"):
        raise UnsupportedError(f"JAX {jax.__version__} makes its clients in an unknown way")
    if xla_bridge.backends_are_initialized():
        raise StateError("JAX has already started its backends")
    # This changes nothing until a client is made with our options.
    for plugin in _plugins():
        _native.redirect_xla(plugin)


@functools.cache
def install() -> None:
    """Makes JAX use the pool. It must not have started its backends yet."""
    _check()
    make_client = xla_client.make_c_api_client

    # The XLA_PYTHON_CLIENT_ variables would do too, but child processes would inherit them.
    @functools.wraps(make_client)
    def make_routed_client(plugin_name: str, options: Any = None, *rest: Any, **named: Any) -> Any:
        if plugin_name != "cuda":
            return make_client(plugin_name, options, *rest, **named)
        client = make_client(plugin_name, {**(options or {}), **_CLIENT_OPTIONS}, *rest, **named)
        _confirm(client)
        return client

    xla_client.make_c_api_client = make_routed_client
