"""Making arrays fit a model's inputs, or saying why they do not."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from workbench.errors import DataError, did_you_mean
from workbench.models import Arrays, TensorSpec
from workbench.models.shapes import Shape, ShapeLike, check_elements, parse_integers, parse_shape

from .graph_layout import is_mask
from .layout import Layout


def to_array(value: Any, what: str) -> np.ndarray:
	"""A view of `value` where one can be had, else a copy."""
	if hasattr(value, "detach"):
		value = value.detach().cpu()
		if value.is_floating_point() and str(value.dtype).startswith(("torch.b", "torch.float8")):
			value = value.float()
		value = value.to_dense().numpy(force=True)
	elif hasattr(value, "__cuda_array_interface__") and hasattr(value, "get"):
		value = value.get()
	try:
		return np.asarray(value)
	except ValueError as error:
		raise DataError(f"{what} has rows of different lengths. Pad them, or pass a list of batches.") from error


def shape_error(spec: TensorSpec, shape: Shape, free: TensorSpec | None = None) -> DataError:
	"""`free` is `spec` with any batch length allowed, where the caller allows that."""
	free = free or spec
	lead, rest = shape[:-3], shape[-3:]
	first = len(lead)
	hint = ""
	if len(shape) >= 3:
		filler = (1,) * (len(spec.shape or ()) - len(shape))
		for order, looks in (((2, 0, 1), "last"), ((1, 2, 0), "first")):
			if not hint and free.fits(filler + lead + tuple(rest[axis] for axis in order)):
				axes = (*range(first), *(first + axis for axis in order))
				hint = f" It looks channels-{looks}: pass `x.transpose{axes}`."
	if not hint and free.fits((*shape[:1], 1, *shape[1:])):
		hint = " It lacks the channel axis: pass `x[:, None]`."
	if not hint and len(shape) == 3 and free.fits((shape[0], shape[2], shape[1])):
		hint = " Its last two axes look swapped: pass `x.transpose(0, 2, 1)`."
	return DataError(f"Input {spec.name!r} has shape {shape}, but the model takes {spec.shape_text}.{hint}")


def axis_lengths(specs: tuple[TensorSpec, ...], shapes: Mapping[str, Shape]) -> dict[str, int]:
	"""The length of each named axis, which the inputs must agree on."""
	found: dict[str, tuple[int, str]] = {}
	for spec in specs:
		for axis, size in zip(spec.shape or (), shapes.get(spec.name, ()), strict=False):
			if isinstance(axis, str):
				earlier, owner = found.setdefault(axis, (size, spec.name))
				if earlier != size:
					raise DataError(
						f"The axis {axis!r} is {earlier} long in input {owner!r} and {size} long "
						f"in input {spec.name!r}. The model needs them equal."
					)
	return {axis: size for axis, (size, _) in found.items()}


def convert(spec: TensorSpec, array: np.ndarray, start: int | None) -> np.ndarray:
	"""`array` in the input's type, if no value is lost. `start` numbers its first sample."""

	def refuse(bad: np.ndarray, cause: str) -> None:
		if bad.any():
			at = np.unravel_index(np.argmax(bad), bad.shape)
			where = f" in sample {start + at[0]}" if start is not None else ""
			value = "NaN" if array[at] != array[at] else array[at]
			raise DataError(f"Input {spec.name!r} holds {value}{where}, {cause}.")

	if array.dtype.kind not in "biuf" and not np.can_cast(array.dtype, np.float64):
		if array.dtype == spec.dtype:
			return array
		held = "text: tokenize it first" if array.dtype.kind in "US" else f"{array.dtype} values"
		raise DataError(f"Input {spec.name!r} takes {spec.dtype} numbers, but holds {held}.")
	with np.errstate(all="ignore"):
		broken = ~np.isfinite(array)
		if is_mask(spec.name) or "bias" in spec.name:  # these are added before a softmax
			broken &= array != -np.inf
		refuse(broken, "which would hide every error. Remove or fill in such values")
		if array.dtype == spec.dtype:
			return array
		converted = array.astype(spec.dtype)
		lost = converted != array if spec.dtype.kind in "biu" else np.isinf(converted) & np.isfinite(array)
		refuse(lost, f"which its type, {spec.dtype}, cannot hold")
	return converted


def find_input(specs: tuple[TensorSpec, ...], name: str) -> TensorSpec:
	names = [spec.name for spec in specs]
	if name not in names:
		hint = did_you_mean(str(name), names)
		raise DataError(f"The model has no input {name!r}.{hint} Its inputs are {names}.")
	return specs[names.index(name)]


def resolve_shapes(
	layout: Layout,
	feeds: Arrays,
	batch: int | None,
	shapes: Mapping[str, ShapeLike] | ShapeLike | None,
) -> dict[str, Shape]:
	"""Every input's shape (a shape tensor's values): as asked, and otherwise as in `feeds`."""
	given = _given_shapes(layout, shapes)
	true_shapes = {name: s for name, s in given.items() if name not in layout.shape_tensors}
	lengths = axis_lengths(layout.inputs, true_shapes)
	asked = (true_shapes[name][at] for name, at in layout.batched.items() if name in true_shapes)
	rows = next(asked, batch)
	if rows is not None and not layout.batched and rows != 1:
		raise DataError(
			f"The model has no batch axis, so it cannot take a batch of {rows}. Give whole shapes with `shapes=`."
		)
	if rows is not None and layout.fixed_batch not in (None, rows):
		raise DataError(
			f"The model's batch is fixed at {layout.fixed_batch}, so it cannot take {rows}. "
			"Export it with a dynamic batch to try other sizes."
		)
	resolved = {}
	for spec in layout.inputs:
		held = feeds[spec.name]
		if spec.name in layout.shape_tensors:
			resolved[spec.name] = given.get(spec.name, tuple(held.reshape(-1).tolist()))
			continue
		axes = spec.shape or held.shape
		sizes = [lengths.get(str(axis), size) for axis, size in zip(axes, held.shape, strict=True)]
		if rows is not None and spec.name in layout.batched:
			sizes[layout.batched[spec.name]] = rows
		resolved[spec.name] = given.get(spec.name, tuple(sizes))
		check_elements(resolved[spec.name], f"Input {spec.name!r} at")
	return resolved


def check_values(spec: TensorSpec, values: Shape) -> None:
	"""A shape tensor is described by its values."""
	expected = spec.shape[0] if spec.shape else 1
	if len(values) != expected:
		raise DataError(f"Input {spec.name!r} is a shape tensor, so give its {expected} values, not {values}.")


def _given_shapes(layout: Layout, shapes: Mapping[str, ShapeLike] | ShapeLike | None) -> dict[str, Shape]:
	if shapes is None:
		return {}
	if not isinstance(shapes, Mapping):
		# One shape will do where all the inputs are alike, as tokens and their mask are.
		if len({spec.shape for spec in layout.inputs}) != 1:
			names = [spec.name for spec in layout.inputs]
			raise DataError(f"The model's inputs are {names}: give the shapes in a dict by name.")
		shapes = {layout.inputs[0].name: shapes}
	given = {}
	for name, typed in shapes.items():
		spec = find_input(layout.inputs, name)
		if name in layout.shape_tensors:
			given[name] = parse_integers(typed)
			check_values(spec, given[name])
		else:
			given[name] = parse_shape(typed)
			if not spec.fits(given[name]):
				raise shape_error(spec, given[name])
	return given
