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


def element_errors(values: np.ndarray, reference: np.ndarray, relative: bool) -> np.ndarray:
    """Infinite where either side has a NaN or an infinity that the other lacks."""
    values, reference = as_float(values), as_float(reference)
    with np.errstate(all="ignore"):
        errors = np.atleast_1d(np.abs(values - reference))
        if relative:
            sizes = np.abs(reference)
            floor = RELATIVE_FLOOR * sizes.max(initial=0, where=np.isfinite(sizes))
            errors /= np.maximum(sizes, floor or 1)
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


def pool_largest(plane: np.ndarray, steps: tuple[int, int]) -> np.ndarray:
    """The largest value of each block. A mean or a stride would hide the one bad element."""
    for axis in (1, 0):
        if steps[axis] > 1:
            plane = np.fmax.reduceat(plane, np.arange(0, plane.shape[axis], steps[axis]), axis)
    return plane


def pool_extreme(plane: np.ndarray, steps: tuple[int, int]) -> np.ndarray:
    """The value of each block that is furthest from zero."""
    highest, lowest = pool_largest(plane, steps), -pool_largest(-plane, steps)
    return np.where(highest >= -lowest, highest, lowest)


def as_picture(sample: np.ndarray, side: int) -> np.ndarray | None:
    """Grey or RGB pixels, if the sample looks like an image."""
    planes = channel_planes(sample)
    if sample.ndim != 3 or len(planes) not in (1, 3) or min(planes.shape[1:]) < 2:
        return None
    stride = math.ceil(max(planes.shape[1:]) / side)
    pixels = np.nan_to_num(as_float(planes[:, ::stride, ::stride]), posinf=0, neginf=0)
    pixels = 255 * ((pixels - pixels.min()) / (np.ptp(pixels) or 1))
    return np.moveaxis(np.broadcast_to(pixels, (3, *pixels.shape[1:])), 0, 2).astype(np.uint8)
