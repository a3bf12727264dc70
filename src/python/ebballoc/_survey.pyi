from collections.abc import Callable
from typing import Any

MAX_TRACE_BYTES: int

def run(read: Callable[[int], bytes], limit: int, card: int, /) -> tuple[str, Any]:
    """Gives "EBB_OK" and the facts, or another status and its message."""
