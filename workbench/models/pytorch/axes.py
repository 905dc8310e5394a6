"""Which axes are dynamic, and what they are called."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

import onnx_ir as ir
import torch

from workbench.errors import ModelError, did_you_mean
from workbench.models import uses
from workbench.models.normalise import unique_name

#: The name of each dynamic axis, by input and position.
Axes = dict[str, dict[int, str]]
Tensors = dict[str, torch.Tensor]
BATCH = "batch"


def default_axes(inputs: Tensors) -> tuple[Axes, Axes]:
	"""The batch axes, and the sequence axes of tokens and their masks."""
	lead = next((len(tensor) for tensor in inputs.values() if tensor.ndim > 1), 0)
	batch = {n: {0: BATCH} for n, t in inputs.items() if t.ndim and lead and len(t) == lead}
	flat = {name: inputs[name] for name in batch if inputs[name].ndim == 2}
	tokens = [n for n, t in flat.items() if t.dtype in (torch.int32, torch.int64)]
	sequence = {}
	for name, tensor in flat.items():
		follows = "mask" in name and any(flat[other].shape == tensor.shape for other in tokens)
		if name in tokens or follows:
			sequence[name] = {1: "decoder_sequence" if name.startswith("decoder") else "sequence"}
	return batch, sequence


def requested_axes(dynamic: Any, inputs: Tensors) -> Axes:
	"""Read `{input: {axis: name}}`, `{input: [axis]}`, or the inner part alone for all inputs."""
	if dynamic is None or isinstance(dynamic, bool):
		return {}
	if not (isinstance(dynamic, Mapping) and all(isinstance(key, str) for key in dynamic)):
		rank = max(tensor.ndim for tensor in inputs.values())
		dynamic = {name: dynamic for name, tensor in inputs.items() if tensor.ndim == rank}
	axes: Axes = {}
	for name, given in dynamic.items():
		if name not in inputs:
			hint = did_you_mean(name, inputs)
			raise ModelError(f"`dynamic` names no input {name!r}.{hint} There are {list(inputs)}.")
		rank = inputs[name].ndim
		if not isinstance(given, Mapping):
			given = dict.fromkeys(given if isinstance(given, Iterable) else [given])
		for axis, label in given.items():
			if not isinstance(axis, int) or not -rank <= axis < rank:
				raise ModelError(
					f"Input {name!r} has {rank} axes, and no axis {axis!r}. Write `dynamic` like "
					f"{{{name!r}: {{0: 'batch'}}}}."
				)
			axis %= rank
			label = getattr(label, "__name__", label)  # torch.export.Dim
			unnamed = f"{name}_dim{axis}" if axis else BATCH
			axes.setdefault(name, {})[axis] = label if isinstance(label, str) else unnamed
	return axes


def merge(*parts: Axes) -> Axes:
	"""A later part wins, and may move the batch to another axis."""
	merged: Axes = {}
	for part in parts:
		for name, axes in part.items():
			kept = {a: n for a, n in merged.get(name, {}).items() if n not in axes.values()}
			merged[name] = kept | axes
	return merged


def stretched(inputs: Tensors, axes: Axes, below: float) -> Tensors:
	"""Double the dynamic axes that are shorter than `below`."""
	longer = dict(inputs)
	for name, positions in axes.items():
		for axis in positions:
			if inputs[name].shape[axis] < below:
				longer[name] = torch.cat([longer[name]] * 2, axis)
	return longer


def varied(inputs: Tensors, axes: Axes) -> Tensors:
	"""The inputs at another length along each of these axes: double, or a short batch."""
	short = {
		name: tensor[:2] if axes.get(name, {}).get(0) == BATCH and len(tensor) > 2 else tensor
		for name, tensor in inputs.items()
	}
	others = {
		name: {axis: label for axis, label in named.items() if axis or short[name] is inputs[name]}
		for name, named in axes.items()
	}
	return stretched(short, others, below=math.inf)


def name_axes(graph: ir.Graph, axes: Axes, inputs: Tensors) -> dict[str, str | int]:
	"""Replace the exporter's symbols (s0, s1) by our names, and return the replacements."""
	names: dict[str, str | int] = {}
	taken: set[str] = set()
	_, sequence = default_axes(inputs)
	# Weights come last, so that a symbol which they share with real inputs stays dynamic.
	for value in sorted(graph.inputs, key=uses.is_weight):
		name = str(value.name)
		for axis, size in enumerate(value.shape or ()):
			if isinstance(size, int) or str(size) in names:
				continue
			wanted = axes.get(name, {}).get(axis, f"{name}_dim{axis}")
			if wanted == BATCH and uses.is_weight(value):
				names[str(size)] = inputs[name].shape[axis]
			elif wanted != BATCH or name in sequence or wanted not in taken:
				names[str(size)] = wanted
			else:  # the export found this axis free of the batch
				names[str(size)] = unique_name(f"{name}_dim{axis}", taken)
			taken.add(wanted)

	def rename(size: int | ir.SymbolicDim) -> int | str | None:
		if isinstance(size, int) or size.value is None:
			return size if isinstance(size, int) else None
		replaced = re.sub(r"\w+", lambda word: str(names.get(word[0], word[0])), size.value)
		return names.get(size.value, replaced)

	for value in [*graph.inputs, *(v for node in graph.all_nodes() for v in node.outputs)]:
		if value.shape is not None:
			value.shape = ir.Shape(map(rename, value.shape))
	return names
