"""From a flat module to an ONNX graph, as dynamic as the module allows."""

import gc
import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from typing import Any

import onnx
import onnx_ir as ir
import torch

from workbench.errors import ModelError
from workbench.files import Scratch
from workbench.models import normalise, onnx_source
from workbench.models.module_paths import MODULE_KEY

from . import axes as axis_rules
from . import recurrent
from .axes import BATCH, Axes, Tensors
from .flat import ROOT, FlatModule

#: The rank of each output, by name.
Ranks = dict[str, int]

OPSET = 20
_USUAL_BATCHES = 1024
TRACED_NOTE = "It was traced instead, so any branch on a tensor's value follows the example."
HAS_TORCHSCRIPT = hasattr(torch.jit, "trace")
NO_TORCHSCRIPT = f"PyTorch {torch.__version__} has no TorchScript, as 2.13 had"


@contextmanager
def quietly() -> Iterator[None]:
	"""Exporters talk a lot. The user's random numbers are also left as they were."""
	level = logging.root.manager.disable
	logging.disable(logging.CRITICAL)
	try:
		with warnings.catch_warnings(), redirect_stderr(io.StringIO()):
			warnings.simplefilter("ignore")
			with torch.random.fork_rng(devices=[]), torch.inference_mode(False), torch.no_grad():
				yield
	finally:
		logging.disable(level)


def export_program(program: Any, inputs: Tensors, outputs: Ranks) -> tuple[ir.Model, list[str]]:
	"""A program has chosen its dynamic axes already."""
	try:
		graph = _run_exporter(program, (), None).model
	except Exception as error:
		raise _export_error(error) from error
	for value in list(graph.graph.inputs):  # a number that was an argument, and is now fixed
		if value.name not in _tensor_arguments(program) and not value.uses():
			graph.graph.inputs.remove(value)
	_finish(graph, inputs, outputs, axis_rules.merge(*axis_rules.default_axes(inputs)))
	return graph, []


def export_module(
	flat: FlatModule, inputs: Tensors, outputs: Ranks, dynamic: Any, scripted: bool
) -> tuple[ir.Model, list[str]]:
	"""The graph, and notes on what could not be had."""
	batch, sequence = ({}, {}) if dynamic is False else axis_rules.default_axes(inputs)
	requested = axis_rules.requested_axes(dynamic, inputs)
	# The exporters believe some claims that the module itself would refute.
	beyond_tokens = {name: axes for name, axes in requested.items() if name not in sequence}
	if beyond_tokens and (refusal := _refusal(flat, inputs, outputs, beyond_tokens)):
		raise ModelError(
			f"The axes {beyond_tokens} cannot be dynamic: at another length the model fails "
			f"({refusal}). Leave them out of `dynamic`."
		)
	usable = batch if batch and not _refusal(flat, inputs, outputs, batch) else {}
	choices: list[Axes] = []
	for parts in ((usable, sequence, requested), (usable, requested), (requested,)):
		if (axes := axis_rules.merge(*parts)) not in choices:
			choices.append(axes)
	failure: Exception | None = None
	for export in (_trace,) if scripted else (_capture, _trace):
		for axes in choices:
			try:
				graph, notes = export(flat, inputs, outputs, axes)
			except ModelError:
				raise
			except Exception as error:
				# The last try of the first exporter is the simplest, and says the most.
				failure = error if export is _capture or scripted else failure
				continue
			_check_requested(graph, requested)
			if export is _trace and failure and not scripted:
				notes.append(f"torch.export failed ({_cause(failure)}). {TRACED_NOTE}")
			first = next((v.shape for v in graph.graph.inputs if v.name in batch), None)
			if first is not None and isinstance(first[0], int):
				notes.append(f"The model's code fixes the first axis at {first[0]}.")
			return graph, notes + _fixed_lengths(graph, sequence)
	raise _export_error(failure) from failure


def _fixed_lengths(model: ir.Model, sequence: Axes) -> list[str]:
	return [
		f"The export fixes the length of {value.name!r} at {value.shape[axis]}."
		for value in model.graph.inputs
		for axis in sequence.get(str(value.name), ())
		if value.shape is not None and isinstance(value.shape[axis], int)
	][:1]


def _refusal(flat: FlatModule, inputs: Tensors, outputs: Ranks, axes: Axes) -> str | None:
	"""Why the module cannot take these axes at another length; None if it can."""
	try:
		ranks = [len(shape) for shape in _shapes(flat, axis_rules.varied(inputs, axes))]
	except Exception as error:
		return _cause(error)
	return None if ranks == list(outputs.values()) else "the rank of an output changes"


def _capture(flat: FlatModule, inputs: Tensors, outputs: Ranks, axes: Axes) -> tuple[ir.Model, list[str]]:
	# The exporter takes an axis of length 1 for a constant.
	longer = axis_rules.stretched(inputs, axes, below=2)
	auto = tuple(dict.fromkeys(axes.get(name, ()), torch.export.Dim.AUTO) or None for name in inputs)
	recurrent.prepare(flat)
	exported = _run_exporter(flat, _copies(longer), (auto,) if axes else None)
	names = _finish(exported.model, inputs, outputs, axes)
	if any(set(named.values()) - {BATCH} for named in axes.values()):
		recurrent.forget_lengths(exported.model.graph)
	notes = []
	for symbol, span in exported.exported_program.range_constraints.items():
		name, low, high = names.get(str(symbol)), float(span.lower), float(span.upper)
		if not isinstance(name, str):
			continue
		# Outside its range an export runs all the same, and may give wrong values.
		if low == high or (name == BATCH and (low > 2 or high < _USUAL_BATCHES)):
			raise ValueError(f"the code depends on the length of {name!r}")
		if low > 2:
			notes.append(f"The export holds only while {name!r} is at least {low:.0f}.")
	return exported.model, notes


def _trace(flat: FlatModule, inputs: Tensors, outputs: Ranks, axes: Axes) -> tuple[ir.Model, list[str]]:
	traced = torch.jit.trace(flat, _copies(inputs), check_trace=False, strict=False)
	# This exporter calls an axis dynamic whether or not the trace has fixed it.
	other = axis_rules.varied(inputs, axes)
	if axes and _shapes(traced, other) != _shapes(flat, other):
		raise ValueError("the trace has fixed the length of an axis")
	scratch = Scratch()
	file = scratch.path / "traced.onnx"
	torch.onnx.export(
		traced,
		_copies(inputs),
		str(file),
		dynamo=False,
		opset_version=OPSET,
		input_names=list(inputs),
		output_names=list(outputs),
		dynamic_axes=axes,
	)
	graph = onnx_source.read_graph(onnx.load(file, load_external_data=False), "The export", file)
	if any(node.op_type == "Dropout" or _trains(node) for node in graph.graph.all_nodes()):
		raise ModelError(
			"The model was traced in training mode, which fixed its dropout or batch statistics. "
			"Call `.eval()` before `torch.jit.trace`."
		)
	_restore_unused_inputs(graph.graph, inputs, axes)
	_finish(graph, inputs, outputs, axes)
	return graph, []


def _run_exporter(source: Any, inputs: tuple[torch.Tensor, ...], dynamic_shapes: Any) -> Any:
	# It makes millions of objects, and each collection would walk all of PyTorch's own again.
	gc.freeze()
	try:
		return torch.onnx.export(
			source,
			inputs,
			dynamo=True,
			dynamic_shapes=dynamic_shapes,
			opset_version=OPSET,
			verbose=False,
		)
	finally:
		gc.unfreeze()


def _finish(model: ir.Model, inputs: Tensors, outputs: Ranks, axes: Axes) -> dict[str, str | int]:
	"""Give the graph our names, and drop the exporter's stack traces."""
	graph = model.graph
	if (len(graph.inputs), len(graph.outputs)) != (len(inputs), len(outputs)):
		raise ModelError(
			f"The export has {len(graph.inputs)} inputs and {len(graph.outputs)} outputs, but the "
			f"example has {len(inputs)} and gives {len(outputs)}. Pass and return only tensors."
		)
	normalise.rename_ends(graph, list(inputs), list(outputs))
	normalise.tidy(model)
	for weight in list(graph.initializers.values()):
		if (short := _without_root(str(weight.name))) not in graph.initializers:
			weight.name = short
	graph.metadata_props.clear()
	for value in [*graph.inputs, *graph.outputs, *graph.initializers.values()]:
		value.metadata_props.clear()
	taken: set[str] = set()
	for node in graph.all_nodes():
		path = _without_root(node.metadata_props.get(MODULE_KEY, ""))
		node.name = normalise.unique_name(f"{path}/{node.op_type}".removeprefix("/"), taken)
		node.doc_string = None
		node.metadata_props.clear()
		node.metadata_props[MODULE_KEY] = path
	return axis_rules.name_axes(graph, axes, inputs)


def _without_root(path: str) -> str:
	return path.removeprefix(ROOT).removeprefix(".")


def _copies(inputs: Tensors) -> tuple[torch.Tensor, ...]:
	"""A module may write to its inputs."""
	return tuple(tensor.clone() for tensor in inputs.values())


def _shapes(module: Any, inputs: Tensors) -> list[torch.Size]:
	return [output.shape for output in module(*_copies(inputs))]


def _trains(node: ir.Node) -> bool:
	return "training_mode" in node.attributes and node.attributes["training_mode"].value == 1


def _tensor_arguments(program: Any) -> set[str]:
	specs = program.graph_signature.input_specs
	return {spec.arg.name for spec in specs if type(spec.arg).__name__ == "TensorArgument"}


def _restore_unused_inputs(graph: ir.Graph, inputs: Tensors, axes: Axes) -> None:
	present = {value.name for value in graph.inputs}
	for position, (name, tensor) in enumerate(inputs.items()):
		if name not in present:
			shape = [axes.get(name, {}).get(axis, size) for axis, size in enumerate(tensor.shape)]
			graph.inputs.insert(position, ir.val(name, ir.tensor(tensor).dtype, shape))


def _check_requested(model: ir.Model, requested: Axes) -> None:
	for value in model.graph.inputs:
		for axis in requested.get(str(value.name), ()):
			if value.shape is not None and isinstance(value.shape[axis], int):
				raise ModelError(
					f"Axis {axis} of input {value.name!r} cannot be dynamic: the model's code or "
					f"weights fix it at {value.shape[axis]}. Leave it out of `dynamic`."
				)


def _cause(error: BaseException | None) -> str:
	while error is not None and error.__cause__ is not None:
		error = error.__cause__
	lines = [line for line in str(error).splitlines() if line.strip()]
	return f"{type(error).__name__}: {lines[0][:300] if lines else ''}".rstrip(". ")


def _export_error(error: Exception | None) -> ModelError:
	untried = "" if HAS_TORCHSCRIPT else f" It could not be traced instead: {NO_TORCHSCRIPT}."
	return ModelError(
		f"PyTorch cannot export the model to ONNX ({_cause(error)}). Replace the operation that "
		f"it names, or load the part of the model that comes before it.{untried}"
	)
