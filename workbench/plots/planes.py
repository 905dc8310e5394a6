"""Tensors cut down to the flat, bounded arrays that a heatmap can show."""

import math
from collections.abc import Sequence

import numpy as np

#: A relative error is taken against at least this share of the reference's largest value, since
#: dividing by values near zero would light up the places that matter least.
RELATIVE_FLOOR = 1e-3


def as_float(values: np.ndarray) -> np.ndarray:
	wide = values.dtype == np.float64 or values.dtype.kind in "iu"
	return np.asarray(values, np.float64 if wide else np.float32)


def relative_floor(reference: np.ndarray, padding: np.ndarray) -> float:
	sizes = np.abs(as_float(reference))
	return RELATIVE_FLOOR * float(sizes.max(initial=0, where=np.isfinite(sizes) & ~padding)) or 1


def element_errors(values: np.ndarray, reference: np.ndarray, floor: float | None) -> np.ndarray:
	"""Relative with a `floor`. Infinite where only one side has a NaN or an infinity."""
	values, reference = as_float(values), as_float(reference)
	with np.errstate(all="ignore"):
		errors = np.atleast_1d(np.abs(values - reference))
		if floor:
			errors /= np.maximum(np.abs(reference), floor)
	if (odd := ~np.isfinite(errors)).any():
		same = (values == reference) | (np.isnan(values) & np.isnan(reference))
		errors[odd] = np.where(np.atleast_1d(same)[odd], 0, np.inf)
	return errors


def is_vector(sample: np.ndarray) -> bool:
	return sum(size > 1 for size in sample.shape) <= 1


def stacked(vectors: Sequence[np.ndarray]) -> np.ndarray:
	"""A row for each vector, the short ones filled with NaN."""
	width = max(max(vector.size for vector in vectors), 1)
	plane = np.full((len(vectors), width), np.nan, np.result_type(np.float32, vectors[0]))
	for row, vector in zip(plane, vectors, strict=True):
		row[: vector.size] = vector.ravel()
	return plane


def channel_planes(sample: np.ndarray) -> np.ndarray:
	"""One sample as (channel, row, column)."""
	if sample.size == 0:
		return np.full((1, 1, 1), np.nan, np.float32)
	sample = np.atleast_2d(sample)
	if sample.ndim == 3 and sample.shape[2] in (1, 3, 4) and min(sample.shape[:2]) > 4:
		return np.moveaxis(sample, 2, 0)
	return sample.reshape(-1, *sample.shape[-2:])


def pool_steps(shape: Sequence[int], most: Sequence[int]) -> tuple[int, int]:
	return math.ceil(shape[0] / most[0]), math.ceil(shape[1] / most[1])


def extreme_places(plane: np.ndarray, steps: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
	"""The row and the column of each block's value that is furthest from zero.

	A mean or a stride would hide the one bad element.
	"""
	(down, across), (rows, columns) = steps, pool_steps(plane.shape, steps)
	sizes = np.full((rows * down, columns * across), -2, plane.dtype)
	np.fmax(np.abs(plane), -1, out=sizes[: plane.shape[0], : plane.shape[1]])
	blocks = sizes.reshape(rows, down, columns, across).swapaxes(1, 2).reshape(rows, columns, -1)
	within, first = np.divmod(blocks.argmax(2), across), np.indices((rows, columns))
	return first[0] * down + within[0], first[1] * across + within[1]


def over_channels(planes: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
	"""The largest value at each place, and its channel if there are several."""
	if len(planes) == 1:
		return planes[0], None
	largest = np.fmax.reduce(planes)
	return largest, (planes == largest).argmax(0)


def as_picture(sample: np.ndarray, side: int) -> np.ndarray | None:
	"""Grey or RGB pixels, if the sample looks like an image."""
	planes = channel_planes(sample)
	if sample.ndim != 3 or len(planes) not in (1, 3) or min(planes.shape[1:]) < 2:
		return None
	stride = math.ceil(max(planes.shape[1:]) / side)
	pixels = np.nan_to_num(as_float(planes[:, ::stride, ::stride]), posinf=0, neginf=0)
	pixels = 255 * ((pixels - pixels.min()) / (np.ptp(pixels) or 1))
	return np.moveaxis(np.broadcast_to(pixels, (3, *pixels.shape[1:])), 0, 2).astype(np.uint8)
