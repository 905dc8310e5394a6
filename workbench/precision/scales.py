"""The arithmetic of quantizing: scales for activations and weights, and outlier smoothing."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
import onnx_ir as ir

from workbench.precision.calibration import Calibration
from workbench.precision.constants import THREADS, row_blocks
from workbench.precision.formats import FORMATS, Format
from workbench.precision.layers import INT4_BLOCK, Layer
from workbench.precision.placement import Pair, Site
from workbench.precision.recipe import DEFAULT_CALIBRATOR, Recipe

#: Smoothing factors stay within this ratio of 1, so that fp16 holds them and their products.
_LARGEST_FACTOR = 2.0**10

Result = TypeVar("Result")


def smoothing_factors(calibration: Calibration, site: Site, strength: float) -> np.ndarray:
    """What to multiply each channel of an activation by; its weights are divided by the same.

    This is SmoothQuant (Xiao et al., 2023). The factors are exact in fp16 and in bf16.
    """
    activations = calibration.histograms[site].peaks.astype(np.float64)
    weights = calibration.weights[site][0]
    live = (activations > 0) & (weights > 0)
    factors = np.ones(len(activations))
    if live.any():
        factors[live] = weights[live] ** (1 - strength) / activations[live] ** strength
        # The tensor keeps its peak, so smoothing cannot make it overflow.
        factors[live] *= activations[live].max() / (activations * factors)[live].max()
        factors[~live] = factors[live].min()
        factors[activations == 0] = factors[live].max()
    return FORMATS["bf16"].round(np.clip(factors, 1 / _LARGEST_FACTOR, _LARGEST_FACTOR))


def activation_scale(calibration: Calibration, pair: Pair, recipe: Recipe) -> np.ndarray:
    factors = None
    if pair.smoothed and recipe.smooth:
        factors = smoothing_factors(calibration, pair.site, recipe.smooth)
    calibrator = recipe.calibrator or DEFAULT_CALIBRATOR
    limit = calibration.limit(pair.site, pair.format, calibrator, factors)
    return _scale_for(np.asarray(limit), FORMATS[pair.format], pair.within)


def mean_error(
    weight: np.ndarray,
    rounded: np.ndarray,
    layer: Layer,
    means: np.ndarray,
    factors: np.ndarray | None,
) -> np.ndarray:
    """What each output channel lacks on average because its weights were rounded."""

    def response(array: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        by_group = inputs.reshape(layer.groups, -1)
        return np.einsum("goik,gi->go", layer.by_input(array), by_group).ravel()

    return response(weight, means) - response(
        rounded, means if factors is None else means * factors
    )


def weight_scales(
    weight: np.ndarray, layer: Layer, name: str, rest: str, factors: np.ndarray | None
) -> np.ndarray:
    """One scale for each output channel, or in INT4 for each block of its inputs."""

    def peak(_: slice, block: np.ndarray) -> np.ndarray:
        sizes = np.abs(block)
        if name == "int4":
            split = list(sizes.shape)
            split[layer.input_axis : layer.input_axis + 1] = [-1, INT4_BLOCK]
            return sizes.reshape(split).max(layer.input_axis + 1)
        return sizes.max(tuple(a for a in range(sizes.ndim) if a != layer.output_axis))

    peaks = _each_block(peak, weight, layer, factors)
    stacked = name == "int4" or layer.output_axis == 0
    return _scale_for(np.concatenate(peaks) if stacked else np.max(peaks, 0), FORMATS[name], rest)


def quantize_weight(
    weight: np.ndarray,
    layer: Layer,
    name: str,
    rest: str,
    factors: np.ndarray | None,
    scales: np.ndarray,
    dtype: ir.DataType,
) -> np.ndarray:
    """Return a weight's codes in the format's own `dtype`, or as float32 what they stand for."""
    result = np.empty(weight.shape, dtype.numpy())

    def fill(rows: slice, block: np.ndarray) -> None:
        if name != "int4":
            along = scales[rows] if layer.output_axis == 0 else scales
            steps = along.reshape(-1, *(1,) * (weight.ndim - 1 - layer.output_axis))
        elif layer.input_axis == 0:
            blocks = slice(rows.start // INT4_BLOCK, rows.stop // INT4_BLOCK)
            steps = np.repeat(scales[blocks], INT4_BLOCK, 0)
        else:
            steps = np.repeat(scales[rows], INT4_BLOCK, 1)
        codes = FORMATS[name].codes(block / steps)
        if dtype == ir.DataType.FLOAT:
            codes = FORMATS[rest].round(codes.astype(np.float32) * steps)
        result[rows] = codes

    _each_block(fill, weight, layer, factors)
    return result


def _each_block(
    work: Callable[[slice, np.ndarray], Result],
    weight: np.ndarray,
    layer: Layer,
    factors: np.ndarray | None,
) -> list[Result]:
    divisors = None if factors is None else np.broadcast_to(layer.spread(factors), weight.shape)

    def smoothed(rows: slice) -> Result:
        block = weight[rows].astype(np.float32, copy=False)
        return work(rows, block if divisors is None else block / divisors[rows])

    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(smoothed, row_blocks(weight, INT4_BLOCK)))


def _scale_for(peaks: np.ndarray, number: Format, rest: str) -> np.ndarray:
    """Scales that are positive and finite in the format `rest`, and clip nothing under `peaks`."""
    holder = FORMATS[rest]
    live = np.isfinite(peaks) & (peaks > 0)
    # Any scale serves a channel of zeros, and one like its neighbours' keeps the scales close.
    wanted = np.where(live, peaks, peaks[live].min() if live.any() else number.max) / number.max
    # A larger scale costs a floating format almost nothing, so fp8 avoids subnormal ones.
    subnormal = rest == "fp16" and number.mantissa_bits is None
    least = holder.smallest if subnormal else holder.smallest_normal
    wanted = np.clip(wanted, least, holder.max).astype(np.float32)
    nearest = np.asarray(wanted).astype(holder.dtype.numpy())
    above = np.nextafter(nearest, np.asarray(holder.max, nearest.dtype))
    return np.where(nearest.astype(np.float32) < wanted, above, nearest).astype(np.float32)
