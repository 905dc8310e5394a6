"""Fold the pixels that a strided convolution steps over into its channels."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import numpy as np
import onnx_ir as ir

from workbench.precision.editor import Editor

from .rewrite import Rewrite, operand, stored, with_bias

#: Tensor cores take channels in eights, so a picture's three leave them mostly idle.
_LANES = 8
_INT64 = ir.DataType.INT64


class PixelBlocks(Rewrite):
	"""A patch embedding becomes a matrix product, and a stem a convolution with a stride of 1."""

	operators = ("Conv",)
	since = 11

	def rewrite(self, node: ir.Node, editor: Editor) -> bool:
		tensor, get = stored(node.inputs[1]), node.attributes.get_ints
		if tensor is None or len(tensor.shape) != 4 or not _is_plain(node):
			return False
		steps, pads = tuple(get("strides", (1, 1))), tuple(get("pads", (0,) * 4))
		_, channels, *kernel = tensor.shape.numpy()
		skips_pixels = any(size < step for size, step in zip(kernel, steps, strict=True))
		if channels >= _LANES or min(steps) < 2 or skips_pixels:
			return False
		# Zeros fill the filter up to whole blocks, and the channels up to whole lanes.
		taps = [-size % step for size, step in zip(kernel, steps, strict=True)]
		spare = next(n for n in range(_LANES) if (channels + n) * prod(steps) % _LANES == 0)
		padding = [0, 0, *pads[:2], 0, spare, pads[2] + taps[0], pads[3] + taps[1]]
		weight = np.pad(tensor.numpy(), [(0, 0), (0, spare), (0, taps[0]), (0, taps[1])])
		weight = _folded_weight(weight, steps)
		add = partial(_add, editor, node)
		editor.write_before(node)
		picture = add("Pad", "padded", operand(node, 0), padding) if any(padding) else operand(node, 0)
		blocks, grid = _blocks(add, picture, channels + spare, steps)
		node.attributes.clear()
		if tuple(kernel) == steps:
			_to_matrix_product(node, blocks, grid, weight.reshape(len(weight), -1).T.copy(), editor)
		else:
			rows = add("Reshape", "blocks", blocks, [0, 0, 0, weight.shape[1]])
			node.replace_input_with(0, add("Transpose", "planes", rows, perm=[0, 3, 1, 2]))
			editor.replace_constant(node, 1, weight)
		return True


def _is_plain(node: ir.Node) -> bool:
	given = node.attributes
	return (
		given.get_int("group", 1) == 1
		and given.get_string("auto_pad", "NOTSET") in ("NOTSET", "VALID")
		and set(given.get_ints("dilations", (1,))) == {1}
	)


def _folded_weight(weight: np.ndarray, steps: tuple[int, ...]) -> np.ndarray:
	outputs, channels, height, width = weight.shape
	rows, columns = height // steps[0], width // steps[1]
	split = weight.reshape(outputs, channels, rows, steps[0], columns, steps[1])
	return np.ascontiguousarray(split.transpose(0, 1, 3, 5, 2, 4)).reshape(outputs, -1, rows, columns)


def _add(editor: Editor, node: ir.Node, op_type: str, purpose: str, *inputs: Any, **options: Any) -> ir.Value:
	"""Write a node that serves `node`. An input may be a list of integers."""
	name = f"{node.name}/{purpose}"
	values = [editor.integers(v, f"{name}_by") if isinstance(v, list) else v for v in inputs]
	return editor.node(op_type, values, name, **options)


def _blocks(
	add: Callable[..., ir.Value], picture: ir.Value, channels: int, steps: tuple[int, ...]
) -> tuple[ir.Value, ir.Value]:
	"""A picture of any size as (batch, rows, columns, *block), and (batch, 1, rows, columns)."""
	block = [channels, *steps]
	grid = add("Div", "grid", add("Shape", "shape", picture, dtype=_INT64), [1, *block])
	whole = add("Slice", "cropped", picture, [0] * 4, add("Mul", "ends", grid, [1, *block]))
	sizes = add("Concat", "sizes", grid, block, axis=0)
	split = add("Reshape", "split", whole, add("Gather", "split_shape", sizes, [0, 4, 2, 5, 3, 6]))
	return add("Transpose", "moved", split, perm=[0, 2, 4, 1, 3, 5]), grid


def _to_matrix_product(node: ir.Node, blocks: ir.Value, grid: ir.Value, weight: np.ndarray, editor: Editor) -> None:
	add, result = partial(_add, editor, node), node.outputs[0]
	node.op_type = "MatMul"
	node.replace_input_with(0, add("Reshape", "blocks", blocks, [0, -1, len(weight)]))
	editor.replace_constant(node, 1, weight)
	editor.write_after(node)
	turned = add("Transpose", "turned", with_bias(node, result, editor), perm=[0, 2, 1])
	shape = add("Mul", "planes_shape", grid, [1, weight.shape[1], 1, 1])
	editor.succeed(result, add("Reshape", "planes", turned, shape), "rows")
	result.shape = None
