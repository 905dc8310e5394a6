"""Giving back the memory that work on a large model leaves behind."""

import ctypes
import gc
import sys

import psutil

#: Collecting takes tenths of a second once PyTorch is loaded, which a small gain is not worth.
_WORTHWHILE_BYTES = 2**25
_lowest_bytes = psutil.Process().memory_info().rss


def release_memory() -> None:
    """Free dead graphs, whose cycles hold their weights, and hand freed pages to the system."""
    global _lowest_bytes
    held = psutil.Process().memory_info().rss
    if held < _lowest_bytes + _WORTHWHILE_BYTES:
        _lowest_bytes = min(_lowest_bytes, held)
        return
    gc.collect()
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
    _lowest_bytes = psutil.Process().memory_info().rss
