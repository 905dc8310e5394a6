"""What the formats share that scale each block of an input in every call.

ONNX has no operator for that, and TensorRT has its own. A file therefore calls TensorRT's, and
defines each as a function of standard operators, which any other runtime follows.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from workbench.precision.constants import transposed
from workbench.precision.editor import Editor
from workbench.precision.formats import Format
from workbench.precision.layers import Layer

from .scheme import Round, Scales, Scheme, Step

FLOAT, FP8 = ir.DataType.FLOAT, ir.DataType.FLOAT8E4M3FN
_DOMAIN = "trt"


class Ops:
	"""Writes `ops.Div(x, 6.0)` as nodes. Floats become float32 constants, and lists int64 ones."""

	def __init__(self, editor: Editor, label: str) -> None:
		self._editor, self._label = editor, label

	def __getattr__(self, op_type: str) -> Callable[..., ir.Value]:
		return partial(self._node, op_type)

	def _node(self, op_type: str, *operands: Any, **attributes: Any) -> ir.Value:
		inputs = [one if isinstance(one, ir.Value) else self._constant(one) for one in operands]
		known = {"Shape": ir.DataType.INT64, "Less": ir.DataType.BOOL, "Where": inputs[-1].dtype}
		to = attributes.get("to")  # a function may leave it to its caller
		dtype = to if isinstance(to, ir.DataType) else known.get(op_type)
		return self._editor.node(op_type, inputs, self._label, dtype, **attributes)

	def _constant(self, number: float | list[int]) -> ir.Value:
		tensor = ir.tensor(np.asarray(number, np.int64 if isinstance(number, list) else np.float32))
		return self._editor.node("Constant", [], self._label, tensor.dtype, value=tensor)


class BlockScheme(Scheme, ABC):
	inputs = "blocks"
	block: int
	capability = (10, 0)
	simulated_opset = 19

	@abstractmethod
	def block_steps(self, peaks: np.ndarray, overall: float) -> np.ndarray:
		"""The step of each block, as the format's scales can hold it."""

	@abstractmethod
	def write_steps(self, ops: Ops, peaks: ir.Value, overall: ir.Value | float) -> ir.Value:
		"""`block_steps` as nodes."""

	@abstractmethod
	def write_rounding(self, ops: Ops, steps: ir.Value) -> ir.Value:
		"""`grid.round` as nodes."""

	@abstractmethod
	def write_rows(self, editor: Editor, codes: ir.Value, scales: Scales, within: Format) -> ir.Value:
		"""The typed weight, from codes and scales that have their blocks along the rows."""

	def write_weight(
		self,
		editor: Editor,
		codes: ir.TensorProtocol,
		scales: Scales,
		layer: Layer,
		within: Format,
	) -> ir.Value:
		label = f"{layer.weight}/{self.grid.name}"
		if by_column := layer.output_axis == 1:  # tensor cores read blocks along the rows
			codes, scales = transposed(codes), scales._replace(steps=scales.steps.T.copy())
		stored = editor.constant(codes, label)
		result = self.write_rows(editor, stored, scales, within)
		result.shape = stored.shape
		if by_column:
			result = editor.node("Transpose", [result], f"{label}/turned", perm=[1, 0])
			result.shape = ir.Shape(layer.shape)
		return result

	def round_input(self, array: np.ndarray, step: Step) -> np.ndarray:
		blocks = np.asarray(array, np.float32).reshape(-1, self.block)
		steps = self.block_steps(np.abs(blocks).max(1, keepdims=True), step.scale)
		return self.grid.round(blocks, steps).reshape(array.shape)

	def simulate_input(self, editor: Editor, value: ir.Value, step: Step, within: Format, rounded: Round) -> ir.Value:
		ops = Ops(editor, f"{value.name}/{self.grid.name}")
		codes, steps = self.write_blocks(ops, value, step.scale)
		result = shaped_like(ops, ops.Mul(codes, steps), value)
		result.shape = value.shape
		return rounded(result)

	def write_blocks(self, ops: Ops, value: ir.Value, overall: ir.Value | float) -> tuple[ir.Value, ir.Value]:
		"""The codes and the steps in float32, a row for each block."""
		blocks = ops.Reshape(ops.Cast(value, to=FLOAT), [-1, self.block])
		steps = self.write_steps(ops, ops.ReduceMax(ops.Abs(blocks), [1]), overall)
		return self.write_rounding(ops, ops.Div(blocks, steps)), steps

	def one_for_each_block(self, ops: Ops, scales: ir.Value, value: ir.Value) -> ir.Value:
		last = ops.Div(ops.Shape(value, start=-1), [self.block])
		return ops.Reshape(scales, ops.Concat(ops.Shape(value, end=-1), last, axis=0), allowzero=1)


def shaped_like(ops: Ops, blocks: ir.Value, value: ir.Value) -> ir.Value:
	return ops.Reshape(blocks, ops.Shape(value), allowzero=1)


def to_fp8_and_back(ops: Ops, value: ir.Value) -> ir.Value:
	return ops.Cast(ops.Cast(value, to=FP8), to=FLOAT)


def call_tensorrt(
	editor: Editor,
	op_type: str,
	inputs: Sequence[ir.Value],
	results: Sequence[ir.DataType],
	body: Callable[..., Sequence[ir.Value]],
	**attributes: int,
) -> list[ir.Value]:
	"""`body(ops, *inputs)` writes what the operator computes, for inputs of any float type."""
	model = editor.model
	if (_DOMAIN, op_type, "") not in model.functions:
		formal = [ir.Value(name=f"input_{at}") for at in range(len(inputs))]
		graph = ir.Graph(formal, [], nodes=[], opset_imports={"": model.opset_imports[""]})
		graph.outputs.extend(body(Ops(Editor(ir.Model(graph, ir_version=10)), "step"), *formal))
		for node in graph:
			node.outputs[0].type = None
		declared = [ir.Attr(name, ir.AttributeType.INT, None) for name in attributes]
		function = ir.Function(_DOMAIN, op_type, graph=graph, attributes=declared)
		model.functions[function.identifier()] = function
		model.opset_imports[_DOMAIN] = 1
	label = f"{inputs[0].name}/{op_type}"
	return editor.outputs(op_type, inputs, label, results, attributes, _DOMAIN)
