"""Rounding a layer's weight to a quantized format, a few rows at a time."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from .constants import THREADS, row_blocks
from .formats import Format
from .layers import Layer
from .schemes.scheme import Scales, Scheme

Result = TypeVar("Result")


class Fit(NamedTuple):
	"""What AWQ or GPTQ has made of a layer's weight."""

	scales: Scales
	#: What each channel of the input is multiplied by, and the weights that read it divided by.
	factors: np.ndarray | None
	#: None where the weights go to their nearest codes.
	read_codes: Callable[[], np.ndarray] | None


@dataclass(frozen=True, eq=False)
class Rounding:
	layer: Layer
	scheme: Scheme
	block: int | None
	#: The float format of the scales, and of the weight once it is widened again.
	within: Format
	factors: np.ndarray | None = None
	fit: Fit | None = None

	def scales(self, weight: np.ndarray) -> Scales:
		if self.fit:
			return self.fit.scales
		layer = self.layer

		def peak(rows: slice) -> np.ndarray:
			sizes = np.abs(self._smoothed(weight, rows))
			if self.block:
				split = list(sizes.shape)
				split[layer.input_axis : layer.input_axis + 1] = [-1, self.block]
				return sizes.reshape(split).max(layer.input_axis + 1)
			return sizes.max(tuple(a for a in range(sizes.ndim) if a != layer.output_axis))

		parts = self._each(peak, weight)
		peaks = np.concatenate(parts) if self.block or layer.output_axis == 0 else np.max(parts, 0)
		return self.scheme.scales(peaks, self.within, peaks.max(initial=0, where=peaks < np.inf))

	def codes(self, weight: np.ndarray, scales: Scales) -> np.ndarray:
		"""In the format's own type."""
		grid = self.scheme.grid
		if self.fit and self.fit.read_codes:
			return self.fit.read_codes().view(grid.dtype.numpy())
		result = np.empty(weight.shape, grid.dtype.numpy())

		def fill(rows: slice) -> None:
			result[rows] = grid.codes(self._smoothed(weight, rows) / self._steps(scales, rows))

		self._each(fill, weight)
		return result

	def values(self, weight: np.ndarray, scales: Scales) -> np.ndarray:
		"""What the codes stand for, as float32."""
		codes, result = self.codes(weight, scales), np.empty(weight.shape, np.float32)

		def fill(rows: slice) -> None:
			widened = self.scheme.grid.decode(codes[rows]) * self._steps(scales, rows)
			result[rows] = self.within.round(widened)

		self._each(fill, weight)
		return result

	def mean_error(self, weight: np.ndarray, means: np.ndarray) -> np.ndarray:
		"""What each output channel lacks on average, for inputs with these means."""

		def response(array: np.ndarray, inputs: np.ndarray) -> np.ndarray:
			by_group = inputs.reshape(self.layer.groups, -1)
			return np.einsum("goik,gi->go", self.layer.by_input(array), by_group).ravel()

		smoothed = means if self.factors is None else means * self.factors
		return response(weight, means) - response(self.values(weight, self.scales(weight)), smoothed)

	def _each(self, work: Callable[[slice], Result], weight: np.ndarray) -> list[Result]:
		with ThreadPoolExecutor(THREADS) as pool:
			return list(pool.map(work, row_blocks(weight, self.block or 1)))

	def _smoothed(self, weight: np.ndarray, rows: slice) -> np.ndarray:
		part = weight[rows].astype(np.float32, copy=False)
		if self.factors is None:
			return part
		return part / np.broadcast_to(self.layer.spread(self.factors), weight.shape)[rows]

	def _steps(self, scales: Scales, rows: slice) -> np.ndarray:
		"""Shaped to broadcast against those rows of the weight."""
		layer, steps, block = self.layer, scales.steps, self.block
		if not block:
			along = steps[rows] if layer.output_axis == 0 else steps
			return along.reshape(-1, *(1,) * (len(layer.shape) - 1 - layer.output_axis))
		if layer.input_axis == 0:
			return np.repeat(steps[rows.start // block : rows.stop // block], block, 0)
		return np.repeat(steps[rows], block, 1)
