"""Any source as a module of flat tensors."""

import inspect
from collections.abc import Callable
from typing import Any

import torch

from workbench.models.signature import CallSignature, build

from . import huggingface
from .snapshot import Restored
from .trees import flatten

#: The source's name inside a `FlatModule`, which module paths leave out.
ROOT = "wb_root"


class FlatModule(torch.nn.Module):
	def __init__(self, source: Restored, signature: CallSignature, positional: int) -> None:
		super().__init__()
		self.training = False
		self._source = source
		self._names = signature.input_names
		self._parameter_trees = signature.parameters
		self._positional = positional
		self._decoder_start = huggingface.adapt(source.call, signature.parameters)
		for name, network in _named_networks(source).items():
			self.add_module(f"{name}_" if hasattr(self, name) else name, network)

	@property
	def source(self) -> torch.nn.Module:
		"""The module whose `named_modules` are the model's module paths."""
		return getattr(self, ROOT, self)

	def call(self, *inputs: torch.Tensor) -> Any:
		"""What the source itself returns."""
		tensors = dict(zip(self._names, inputs, strict=True))
		given = [(name, build(tree, tensors)) for name, tree in self._parameter_trees.items()]
		keywords = dict(given[self._positional :])
		if self._decoder_start is not None:
			keywords["decoder_input_ids"] = inputs[0].new_full(
				(inputs[0].shape[0], 1), self._decoder_start, dtype=torch.int64
			)
		call = self._source.call
		if isinstance(call, torch.nn.Module):
			call = getattr(self, ROOT)  # a tracer may have put its own in its place
		return call(*(value for _, value in given[: self._positional]), **keywords)

	def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
		return tuple(flatten(self.call(*inputs)))

	def train(self, mode: bool = True) -> "FlatModule":
		"""It stays in eval mode. The module of an ExportedProgram would refuse to be asked."""
		return self

	def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Any:
		"""Let `.cuda()` and `.half()` reach tensors in closures and plain attributes too."""
		registered = {id(tensor) for tensor in (*self.parameters(), *self.buffers())}
		loose = [tensor for tensor in self._source.tensors if id(tensor) not in registered]
		for tensor in loose:
			tensor.data = fn(tensor.data)
		self._source.tensors = loose
		return super()._apply(fn, recurse)


def _named_networks(source: Restored) -> dict[str, torch.nn.Module]:
	"""The outermost modules, under the names by which a function knows them."""
	owner = getattr(source.call, "__self__", source.call)
	if isinstance(owner, torch.nn.Module):
		known = {id(owner): ROOT}
	elif inspect.isfunction(owner):
		variables = inspect.getclosurevars(owner)
		known = {id(v): name for name, v in {**variables.globals, **variables.nonlocals}.items()}
	else:
		known = {}
	networks = [owner] if isinstance(owner, torch.nn.Module) else []
	networks += source.networks
	inner = {id(child) for network in networks for child in network.children()}
	return {
		known.get(id(network), f"module_{at}"): network
		for at, network in enumerate(networks)
		if id(network) not in inner or network is owner
	}
