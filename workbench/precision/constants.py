"""A graph's float constants: finding them, and converting them only when they are read."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from .formats import FORMATS, HALVES
from .operators import MOVES, native_format

#: More threads than this would wait for the interpreter.
THREADS = min(os.cpu_count() or 1, 4)
_BLOCK_ELEMENTS = 2**18
#: Past this size, a constant that a format cannot hold is taken to stand for infinity.
_MASK_SIZE = 1e5
#: What it becomes: two of them and a score still add up to a finite number.
_MASK_LIMITS = {"fp16": 1.5 * 2.0**14, "bf16": 1.5 * 2.0**126}
#: What masks are made and applied by. To any other operator a large constant is a true value.
MASKING = MOVES | {
	"Add",
	"Attention",
	"Cast",
	"ConstantOfShape",
	"Equal",
	"Mul",
	"ScatterND",
	"Sub",
	"Sum",
}
_RESHAPES = ("Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")


@dataclass(frozen=True)
class Constant:
	"""A float tensor that is known before the model runs. `read` gives a view where it can."""

	shape: tuple[int, ...]
	read: Callable[[], np.ndarray]


def find_constants(graph: ir.Graph) -> dict[ir.Value, Constant]:
	"""Find weights, Constant nodes, and the transposed, reshaped or cast forms of either."""
	found = {
		value: Constant(tuple(value.const_value.shape.numpy()), value.const_value.numpy)
		for scope in (graph, *graph.subgraphs())
		for value in scope.initializers.values()
		if native_format(value) and value.const_value is not None
	}
	for node in graph.all_nodes():
		if not node.domain and native_format(node.outputs[0]) and (folded := _fold(node, found)):
			found[node.outputs[0]] = folded
	return found


def readers_by_name(graph: ir.Graph) -> dict[str, Callable[[], np.ndarray]]:
	return {str(value.name): constant.read for value, constant in find_constants(graph).items()}


def _fold(node: ir.Node, found: dict[ir.Value, Constant]) -> Constant | None:
	output = node.outputs[0]
	if node.op_type == "Constant":
		if "sparse_value" in node.attributes:
			return None
		tensor = ir.convenience.get_const_tensor(output)
		return None if tensor is None else Constant(tuple(tensor.shape.numpy()), tensor.numpy)
	if not node.inputs or node.inputs[0] not in found:
		return None
	source = found[node.inputs[0]]
	if node.op_type == "Transpose":
		order = node.attributes.get_ints("perm") or range(len(source.shape))[::-1]
		return Constant(tuple(source.shape[axis] for axis in order), lambda: source.read().transpose(order))
	if node.op_type == "Cast" and output.dtype is not None:
		dtype = output.dtype.numpy()
		return Constant(source.shape, lambda: source.read().astype(dtype, copy=False))
	if node.op_type in _RESHAPES and output.shape is not None and output.shape.is_static():
		shape = tuple(output.shape.numpy())
		return Constant(shape, lambda: source.read().reshape(shape))
	return None


def row_blocks(array: np.ndarray, multiple: int = 1) -> Iterator[slice]:
	"""Cut the first axis into pieces that keep temporary arrays small."""
	rows = max(1, _BLOCK_ELEMENTS * len(array) // max(array.size, 1) // multiple) * multiple
	return (slice(start, start + rows) for start in range(0, len(array), rows))


def finite_peak(array: np.ndarray) -> float:
	"""The largest finite magnitude."""
	rows, peak = np.atleast_1d(array), 0.0
	for block in row_blocks(rows):
		sizes = np.abs(rows[block].astype(np.float32, copy=False))
		largest = sizes.max(initial=0)
		if not np.isfinite(largest):
			largest = sizes[np.isfinite(sizes)].max(initial=0)
		peak = max(peak, float(largest))
	return peak


def clamp_limit(name: str, peak: float, op_type: str) -> float:
	"""What a constant that reaches `peak` is clamped to, where `name` cannot hold it."""
	if name in HALVES and peak >= _MASK_SIZE and op_type in MASKING:
		return _MASK_LIMITS[name]
	return FORMATS[name].max


def convert(array: np.ndarray, name: str, dtype: ir.DataType, limit: float) -> np.ndarray:
	"""Round to the format `name` and store as `dtype`. Finite values stay finite, at `limit`."""
	number, rows = FORMATS[name], np.atleast_1d(array)
	converted = np.empty(rows.shape, dtype.numpy())
	for block in row_blocks(rows):
		values = rows[block].astype(np.float32, copy=False)
		beyond = np.abs(values) > number.max
		if beyond.any():
			values = np.where(beyond & np.isfinite(values), np.copysign(limit, values), values)
		converted[block] = values if dtype != ir.DataType.FLOAT else number.round(values)
	return converted.reshape(array.shape)


def lazy_tensor(compute: Callable[[], np.ndarray], dtype: ir.DataType, shape: tuple[int, ...]) -> ir.TensorProtocol:
	"""A tensor that takes no memory until it is read, and keeps none afterwards."""
	return ir.LazyTensor(lambda: ir.Tensor(compute(), dtype), dtype, ir.Shape(shape))


def transposed(matrix: ir.TensorProtocol) -> ir.TensorProtocol:
	rows, columns = matrix.shape.numpy()
	return lazy_tensor(lambda: matrix.numpy().T.copy(), matrix.dtype, (columns, rows))
