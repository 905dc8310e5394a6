"""How much memory there is, and giving back what work on a large model leaves behind."""

import ctypes
import gc
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from .storage import unload_weights

#: Collecting takes tenths of a second once PyTorch is loaded, which a small gain is not worth.
_WORTHWHILE_BYTES = 2**25
_lowest_bytes = psutil.Process().memory_info().rss
_CONTROL_GROUP = Path("/sys/fs/cgroup")


def available_memory() -> int:
	"""In bytes. A container, as on JupyterHub, may be allowed far less than the machine has."""
	available = psutil.virtual_memory().available
	with suppress(OSError, ValueError, KeyError):  # no control group, or no limit
		limit = int((_CONTROL_GROUP / "memory.max").read_bytes())
		used = dict(map(str.split, (_CONTROL_GROUP / "memory.stat").read_text("ascii").splitlines()))
		return min(available, limit - int(used["anon"]) - int(used["shmem"]))
	return available


def release_memory() -> None:
	"""Free dead graphs, whose cycles hold their weights, and hand idle pages to the system."""
	global _lowest_bytes
	held = psutil.Process().memory_info().rss
	if held < _lowest_bytes + _WORTHWHILE_BYTES:
		_lowest_bytes = min(_lowest_bytes, held)
		return
	gc.collect()
	unload_weights()
	if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
		trim(0)
	_lowest_bytes = psutil.Process().memory_info().rss
