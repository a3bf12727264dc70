"""The exception for each status of the C library."""


class Error(RuntimeError):
    """The base of ebballoc's errors. `status` is the C status, such as "EBB_ERR_DRIVER"."""

    status: str = "EBB_ERR_DRIVER"


class InvalidArgumentError(Error, ValueError):
    """A bad argument, option, device, size or pointer."""

    status = "EBB_ERR_INVALID"


class OutOfMemoryError(Error, MemoryError):
    """The device, the pool's limit or an owner's limit is full."""

    status = "EBB_ERR_NO_MEMORY"


class NoDriverError(Error):
    """The CUDA driver is missing or too old, or it finds no GPU."""

    status = "EBB_ERR_NO_DRIVER"


class UnsupportedError(Error):
    """The device, the driver or a framework lacks a feature."""

    status = "EBB_ERR_UNSUPPORTED"


class StateError(Error):
    """Not possible now: too late, asleep, pinned, capturing or in a forked child."""

    status = "EBB_ERR_STATE"


class WaitTimeoutError(Error, TimeoutError):
    """A wait for the GPU or for another process passed its deadline."""

    status = "EBB_ERR_TIMEOUT"


class PeerError(Error):
    """Another process failed, died or disagrees."""

    status = "EBB_ERR_PEER"


_CLASS_BY_STATUS: dict[str, type[Error]] = {
    **{kind.status: kind for kind in Error.__subclasses__()},
    "EBB_ERR_BAD_DEVICE": InvalidArgumentError,
    "EBB_ERR_NULL_POINTER": InvalidArgumentError,
    "EBB_ERR_FOREIGN_POINTER": InvalidArgumentError,
    "EBB_ERR_INTERIOR_POINTER": InvalidArgumentError,
    "EBB_ERR_NOT_ALLOCATED": InvalidArgumentError,
    "EBB_ERR_OVERFLOW": InvalidArgumentError,
    "EBB_ERR_FORKED": StateError,
}

for _kind in (Error, *Error.__subclasses__()):
    _kind.__module__ = "ebballoc"


def for_status(status: str, message: str) -> Error:
    error = _CLASS_BY_STATUS.get(status, Error)(message)
    error.status = status
    return error
