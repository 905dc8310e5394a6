"""Buffers at fixed GPU addresses, and the quickest ways in and out of them."""

from functools import cached_property
from typing import Any

import numpy as np
import torch

from workbench.engines.values import as_array, as_tensor

# Below this, the driver's own staging beats waking PyTorch's threads to fill pinned memory.
THREADED_BYTES = 2**20
# A large input goes in pieces, so that one crosses the bus while the next is being pinned.
PIECE_BYTES = 2**23


class Buffer:
	"""A tensor on the GPU, with pinned memory of the same size to carry it to and from the host."""

	def __init__(self, tensor: torch.Tensor) -> None:
		self.tensor = tensor
		self._large = tensor.nbytes >= THREADED_BYTES

	def upload(self, value: Any) -> None:
		"""Start copying from the host. The previous upload must have finished."""
		if not self._large:
			source = as_tensor(value)
			# The driver takes its own copy of ordinary memory before it returns, not of pinned.
			self.tensor.copy_(source, non_blocking=not source.is_pinned())
			return
		pieces = as_tensor(value).reshape(-1).split(self._piece_length)
		for piece, (pinned, target) in zip(pieces, self._pieces, strict=True):
			pinned.copy_(piece)
			target.copy_(pinned, non_blocking=True)

	def start_download(self) -> None:
		self._pinned.copy_(self.tensor, non_blocking=True)

	def downloaded(self) -> np.ndarray:
		"""A copy of what `start_download` brought, once the stream has finished."""
		if not self._large:
			return self._pinned_array.copy()
		result = np.empty_like(self._pinned_array)
		as_tensor(result).copy_(self._pinned)
		return result

	@cached_property
	def _pinned(self) -> torch.Tensor:
		with torch.inference_mode(False):
			return torch.empty(self.tensor.shape, dtype=self.tensor.dtype, pin_memory=True)

	@cached_property
	def _pinned_array(self) -> np.ndarray:
		return as_array(self._pinned)

	@cached_property
	def _piece_length(self) -> int:
		return -(-self.tensor.numel() // max(1, round(self.tensor.nbytes / PIECE_BYTES)))

	@cached_property
	def _pieces(self) -> list[tuple[torch.Tensor, torch.Tensor]]:
		with torch.inference_mode(False):
			sides = (t.view(-1).split(self._piece_length) for t in (self._pinned, self.tensor))
			return list(zip(*sides, strict=True))
