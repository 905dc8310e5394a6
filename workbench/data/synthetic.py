"""Random inputs that the model accepts: indices in range, masks that mask, shapes that fit."""

import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from workbench.errors import DataError
from workbench.models import Model, TensorSpec, uses
from workbench.models.shapes import Shape, check_elements

from . import conform
from .graph_layout import is_mask, layout_of, sense_by_name
from .layout import LENGTHS, Layout, mask_values
from .profiles import Profile
from .samples import Samples
from .store import Store
from .valid_values import index_limit, known_table_length, shape_values

#: Fewer samples are made where they would take more room than this.
_TOTAL_BYTES = 2**28
_TOKENS = 16
_PIXELS = 224
_AUDIO = 16_000
_SAMPLE_RATES = ("sr", "sample_rate", "sampling_rate")
_NEEDS_POSITIVE = ("Log", "Sqrt", "Reciprocal")


def synthetic_samples(
	model: Model,
	count: int = 32,
	seed: int = 0,
	profiles: Sequence[Profile] | None = None,
	layout: Layout | None = None,
) -> Samples:
	"""Axes take the length of the first profile's `opt`, or of the example, or a usual one."""
	if count < 1:
		raise DataError(f"At least one sample is needed, not {count}.")
	layout = layout or layout_of(model)
	values = {str(value.name): value for value in model.graph().graph.inputs}
	usual = {}
	if profiles:
		profiles[0].check(model)
		usual = {name: shapes[1] for name, shapes in profiles[0].ranges.items()}
	shapes = _choose_shapes(model, layout, values, usual)
	size = sum(math.prod(shapes[spec.name]) * spec.dtype.itemsize for spec in model.inputs)
	count = max(1, min(count, _TOTAL_BYTES // max(size, 1)))
	rng = np.random.default_rng(seed)
	store = Store(layout)
	for _ in range(1 if layout.batched else count):
		feed = {}
		for spec in model.inputs:
			shape, value = shapes[spec.name], values[spec.name]
			example = (model.example or {}).get(spec.name)
			if spec.name in layout.batched:
				axis, sense = layout.batched[spec.name], layout.masks.get(spec.name)
				rows = (count, *shape[:axis], *shape[axis + 1 :])
				array = np.moveaxis(_draw(spec, rows, value, example, shapes, rng, sense), 0, axis)
			elif spec.name in layout.shape_tensors and spec.name in usual:
				array = np.reshape(usual[spec.name], shape)
			elif example is not None and (uses.shape_uses(value) or example.ndim == 0):
				array = example
			elif spec.name.lower() in _SAMPLE_RATES:
				array = np.full(shape, _AUDIO)
			elif uses.shape_uses(value):
				array = np.reshape(shape_values(value, shapes), shape)
			else:
				array = _draw(spec, shape, value, example, shapes, rng)
			feed[spec.name] = np.asarray(array).astype(spec.dtype)
		store.append(feed)
	store.close()
	note = (
		f"No data was given, so the {count} samples are synthetic. Errors on real data can be "
		"very different, above all for calibrated formats: pass `data=`."
	)
	return Samples(store, np.arange(store.count), layout, synthetic=True, notes=(note,))


def _choose_shapes(
	model: Model, layout: Layout, values: dict[str, ir.Value], usual: dict[str, Shape]
) -> dict[str, Shape]:
	"""The shape of each input, for one sample."""
	known = {name: array.shape for name, array in (model.example or {}).items()}
	given = {name: shape for name, shape in usual.items() if name not in layout.shape_tensors}
	lengths = conform.axis_lengths(model.inputs, known) | conform.axis_lengths(model.inputs, given)
	shapes = {}
	for spec in model.inputs:
		sizes = list((known | given).get(spec.name, (4, 4)) if spec.shape is None else ())
		for axis, size in enumerate(spec.shape or ()):
			if isinstance(size, str):
				size = lengths.setdefault(size, _usual_length(spec, axis, values[spec.name]))
			sizes.append(1 if axis == layout.batched.get(spec.name) else size)
		shapes[spec.name] = tuple(sizes)
		check_elements(shapes[spec.name], f"Input {spec.name!r} at")
	return shapes


def _usual_length(spec: TensorSpec, axis: int, value: ir.Value) -> int:
	declared = spec.shape or ()
	name, rank = str(declared[axis]).lower(), len(declared)
	for node, operand in uses.uses(value, {"Cast", "Identity"}):
		weight = node.inputs[1] if operand == 0 and len(node.inputs) > 1 else None
		if weight is None or weight.shape is None or not weight.shape.is_static():
			continue
		sizes = weight.shape.numpy()
		if node.op_type == "Conv" and axis == 1:
			return sizes[1] * uses.integer_attribute(node, "group", 1)
		if node.op_type == "Conv" and axis == 2 and declared[1:2] == (1,) and rank == 3:
			return _AUDIO
		if node.op_type in ("MatMul", "Gemm") and axis == rank - 1 and len(sizes) == 2:
			return sizes[uses.integer_attribute(node, "transB")]
	if "past" in name and "+" not in name:  # an empty cache suits any mask
		return 0
	if "batch" in name or axis == 0:
		return _TOKENS if rank == 1 else 4
	if "channel" in name:
		return 3
	if spec.name in ("input_values", "audio", "waveform"):
		return _AUDIO
	picture = rank == 4 and any(size in (1, 3) or "channel" in str(size) for size in (declared[1], declared[3]))
	return _PIXELS if picture and not is_mask(spec.name) else _TOKENS


def _draw(
	spec: TensorSpec,
	shape: Shape,
	value: ir.Value,
	example: np.ndarray | None,
	shapes: dict[str, Shape],
	rng: np.random.Generator,
	sense: str | None = None,
) -> np.ndarray:
	name = spec.name.lower()
	if example is not None and example.size == 0:
		example = None
	flags = example is None or np.isin(example, (0, 1)).all()
	if flags and sense != LENGTHS and (sense or is_mask(name)):
		return mask_values(sense or sense_by_name(name), _mask(shape, rng))
	if example is not None and (is_mask(name) or not np.isfinite(example).all()):
		return np.resize(example, shape)
	if spec.dtype.kind == "b":
		return rng.random(shape) < 0.5
	longest = next((one[1] for one in shapes.values() if len(one) > 1), 0)
	if longest and "length" in name and spec.dtype.kind in "iu" and len(shape) == 1:
		return np.full(shape, longest)  # a model may size its mask by the largest
	if spec.dtype.kind == "f" and (rows := known_table_length(value)):  # numbers, cast inside
		return rng.integers(0, rows, shape)
	if spec.dtype.kind in "iu":
		return _integers(spec, shape, value, example, shapes, rng)
	normal = rng.standard_normal(shape, np.float32)
	if example is not None and example.min() < example.max():
		real = example.astype(np.float64)
		return np.clip(normal * float(real.std()) + float(real.mean()), real.min(), real.max())
	if spec.shape in ((), (1,)):  # a scale, a threshold or a probability
		return rng.uniform(0.25, 0.75, shape)
	if any(node.op_type in _NEEDS_POSITIVE for node, _ in uses.uses(value, uses.MOVES)):
		return np.abs(normal) + 0.1
	return normal


def _mask(shape: Shape, rng: np.random.Generator) -> np.ndarray:
	"""Rows of at least half their length, padded at the end; the first is full."""
	if len(shape) != 2:
		return np.ones(shape, bool)
	lengths = rng.integers((shape[1] + 1) // 2, shape[1] + 1, shape[0])
	lengths[:1] = shape[1]
	return np.arange(shape[1]) < lengths[:, None]


def _integers(
	spec: TensorSpec,
	shape: Shape,
	value: ir.Value,
	example: np.ndarray | None,
	shapes: dict[str, Shape],
	rng: np.random.Generator,
) -> np.ndarray:
	name = spec.name.lower()
	limit = index_limit(value, shapes)
	if "token_type" in name or "segment" in name:
		return np.zeros(shape, int)
	if "position" in name and shape:
		return np.broadcast_to(np.arange(shape[-1]) % (limit or max(shape[-1], 1)), shape)
	if limit is not None:
		return rng.integers(0, min(limit, np.iinfo(spec.dtype).max), shape)
	if example is not None:
		return rng.choice(example.reshape(-1), shape)
	for node, operand in uses.uses(value, uses.MOVES):
		if node.op_type in ("LSTM", "GRU", "RNN", "ReverseSequence") and operand > 0:
			return np.ones(shape, int)
		if node.op_type in ("CumSum", "CumProd") and operand == 1:  # an axis
			return np.zeros(shape, int)
	if spec.dtype.itemsize == 1:
		return rng.integers(np.iinfo(spec.dtype).min, np.iinfo(spec.dtype).max + 1, shape)
	return rng.integers(1, 8, shape)  # small, and safe to divide by
