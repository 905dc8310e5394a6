"""Weighted layers, the nodes that can be quantized, and the layout of their weights."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from .constants import Constant


@dataclass(frozen=True)
class Layer:
	"""A convolution or matrix product of an activation (input 0) with a weight (input 1)."""

	op_type: str
	data: str
	data_axis: int  # where the activation has its channels
	weight: str
	shape: tuple[int, ...]
	output_axis: int  # where the weight has its output channels; its inputs are on the other
	groups: int = 1
	has_plain_bias: bool = False  # a constant for each output channel, added as it is
	data_rank: int | None = None

	@property
	def site(self) -> tuple[str, int]:
		return self.data, self.data_axis

	@property
	def input_axis(self) -> int:
		return 1 - self.output_axis

	@property
	def inputs(self) -> int:
		return self.shape[self.input_axis]

	@property
	def outputs(self) -> int:
		return self.shape[self.output_axis]

	@property
	def is_convolution(self) -> bool:
		return self.op_type.startswith("Conv")

	def by_input(self, weight: np.ndarray) -> np.ndarray:
		"""View a weight as (groups, outputs in a group, inputs in a group, kernel)."""
		grouped = weight.reshape(self.groups, len(weight) // self.groups, weight.shape[1], -1)
		return grouped if self.output_axis == 0 else grouped.swapaxes(1, 2)

	def along(self, per_input: np.ndarray) -> np.ndarray:
		"""Shape one number for each input channel so that it broadcasts against the activation."""
		return per_input.reshape(-1, *(1,) * (1 if self.data_axis == 0 else len(self.shape) - 2))

	def spread(self, per_input: np.ndarray) -> np.ndarray:
		"""Shape one number for each input channel so that it broadcasts against the weight."""
		kernel = (1,) * (len(self.shape) - 2)
		if self.output_axis == 1:
			return per_input.reshape(-1, 1, *kernel)
		by_group = per_input.reshape(self.groups, -1, *kernel)
		return np.repeat(by_group, self.shape[0] // self.groups, 0) if self.groups > 1 else by_group


def as_layer(node: ir.Node, constants: dict[ir.Value, Constant]) -> Layer | None:
	if node.op_type not in ("Conv", "ConvTranspose", "Gemm", "MatMul"):
		return None
	data, weight = node.inputs[:2]
	if data is None or weight is None or data in constants or weight not in constants:
		return None
	shape = constants[weight].shape
	if 0 in shape or (node.op_type == "MatMul" and len(shape) != 2):
		return None
	get = node.attributes.get_int
	data_axis, output_axis = {
		"Conv": (1, 0),
		"ConvTranspose": (1, 1),
		"Gemm": (0 if get("transA", 0) else -1, 0 if get("transB", 0) else 1),
		"MatMul": (-1, 1),
	}[node.op_type]
	names = data.name or "", weight.name or ""
	bias = constants.get(node.inputs[2]) if len(node.inputs) > 2 and node.inputs[2] else None
	plain = (
		bias is not None
		and bias.shape == (shape[output_axis],)
		and node.op_type != "ConvTranspose"
		and all(node.attributes.get_float(factor, 1.0) == 1 for factor in ("alpha", "beta"))
	)
	groups, rank = get("group", 1), None if data.shape is None else len(data.shape)
	return Layer(node.op_type, names[0], data_axis, names[1], shape, output_axis, groups, plain, rank)
