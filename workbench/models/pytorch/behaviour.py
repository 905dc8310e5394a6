"""What a source does on its example, which shows changes that no walk over its contents finds.

A library can be patched, and `forward` can import a setting or read a file.
"""

import math
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from torch.utils.weak import WeakIdKeyDictionary

from workbench.errors import ModelError

from .contents import Contents

_FILE = "example.pt"
#: Two processes may split a sum among their threads differently.
_TOLERANCE = 1e-4
#: Whole, the float64 copies of a language model's logits would outweigh the model.
_PIECE_VALUES = 2**20


class Operations(TorchFunctionMode):
	"""Notes each PyTorch function that is called while it is entered, and on what."""

	def __init__(self, inputs: Iterable[torch.Tensor]) -> None:
		super().__init__()
		self._calls: list[Any] = []
		self._origins = WeakIdKeyDictionary({one: f"input {at}" for at, one in enumerate(inputs)})

	def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
		operands = pytree.tree_map_only(torch.Tensor, self._origin, (args, kwargs))
		self._calls.append((getattr(function, "__name__", ""), operands))
		result = function(*args, **kwargs or {})
		for at, made in enumerate(pytree.tree_leaves(result)):
			if isinstance(made, torch.Tensor):
				self._origins[made] = f"result {at} of {len(self._calls)}"
		return result

	@property
	def digest(self) -> str | None:
		return Contents(self._calls).digest

	def _origin(self, tensor: torch.Tensor) -> Any:
		"""A tensor that no call has made is a constant, so its values count."""
		return self._origins.get(tensor, tensor)


def keep_example(folder: Path, inputs: list[torch.Tensor], outputs: list[torch.Tensor]) -> None:
	torch.save([[one.detach() for one in side] for side in (inputs, outputs)], folder / _FILE)


def check_example(folder: Path, module: torch.nn.Module) -> None:
	"""Raise unless the copy gives here what it gave in the process that loaded it."""
	if not (folder / _FILE).exists():
		return
	inputs, expected = torch.load(folder / _FILE, weights_only=False, mmap=True)
	with torch.no_grad():
		outputs = module(*(one.clone() for one in inputs))
	if len(outputs) != len(expected) or not all(map(_is_alike, outputs, expected)):
		raise ModelError(
			"In a new process, the module gives other outputs on its example than when it was "
			"loaded. A library that it uses was patched, or a file or a setting that `forward` "
			"reads has changed. Put the change in the module itself and load it again, or study "
			"the exported graph, which holds the change, with reference='ort:fp32'."
		)


def _is_alike(got: torch.Tensor, expected: torch.Tensor) -> bool:
	if got.shape != expected.shape or not expected.is_floating_point():
		return torch.equal(got, expected)
	tolerance = max(_TOLERANCE, 4 * torch.finfo(expected.dtype).eps)
	error = size = 0.0
	for pieces in zip(*(one.flatten().split(_PIECE_VALUES) for one in (got, expected)), strict=True):
		ours, theirs = (piece.double().nan_to_num(0, 0, 0) for piece in pieces)
		error = math.hypot(error, (ours - theirs).norm().item())
		size = math.hypot(size, theirs.norm().item())
	return error <= tolerance * size
