"""PyTorch's precision settings, changed for one call and then given back to the user."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

# The settings belong to the whole process.
_lock = threading.RLock()


@contextmanager
def arithmetic(device: str, *, tf32: bool) -> Iterator[None]:
	"""Compute fp32 as fp32, or as TF32, whatever has been set outside.

	PyTorch has an old and a new set of switches, and raises where it finds them disagreeing.
	"""
	cuda, cudnn, mkldnn = torch.backends.cuda, torch.backends.cudnn, torch.backends.mkldnn
	switches = cuda.matmul, cudnn.conv, cudnn.rnn, mkldnn.matmul, mkldnn.conv

	def apply(matmul: str, allow_tf32: bool, values: list[str]) -> None:
		torch.set_float32_matmul_precision(matmul)
		cudnn.allow_tf32 = allow_tf32
		for switch, value in zip(switches, values, strict=True):
			switch.fp32_precision = value

	with _lock, torch.autocast(device.partition(":")[0], enabled=False):
		before = (
			_old_switch(torch.get_float32_matmul_precision, "highest"),
			_old_switch(lambda: cudnn.allow_tf32, True),
			[switch.fp32_precision for switch in switches],
		)
		try:
			apply("high" if tf32 else "highest", tf32, ["tf32" if tf32 else "ieee"] * len(switches))
			yield
		finally:
			apply(*before)


def _old_switch(read: Callable[[], Any], default: Any) -> Any:
	try:
		return read()
	except RuntimeError:  # the user has set only the new ones
		return default
