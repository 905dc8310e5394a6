"""Ticks, and the mapping from a figure's axes to the pixels of its still picture."""

import base64
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from .style import number


def linear_ticks(low: float, high: float, most: int = 7) -> list[float]:
	rough = (high - low) / most
	power = 10 ** math.floor(math.log10(rough))
	step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
	return [step * at for at in range(math.ceil(low / step), math.floor(high / step) + 1)]


def log_ticks(low: float, high: float, most: int = 7) -> list[float]:
	decades = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
	if high / low < 8:
		return linear_ticks(low, high, most - 1)
	for factors in ((1, 2, 5), (1, 3), (1,)):
		ticks = [float(f"{factor}e{decade}") for decade in decades for factor in factors]
		ticks = [tick for tick in ticks if low <= tick <= high]
		if len(ticks) <= most:
			break
	return ticks[:: max(math.ceil(len(ticks) / most), 1)]


def values_of(data: Any) -> np.ndarray:
	"""A trace's array, which plotly may hold as a sequence or in its base64 form."""
	if isinstance(data, dict):
		flat = np.frombuffer(base64.b64decode(data["bdata"]), data["dtype"])
		return flat.reshape([int(size) for size in data.get("shape", "-1").split(",")])
	return np.asarray(() if data is None else data)


@dataclass
class Axis:
	spec: dict[str, Any]
	#: The pixels at which the range begins and ends.
	start: float
	end: float
	#: What the traces plot along it, for an axis that states no range or holds names.
	data: list[np.ndarray]

	def __post_init__(self) -> None:
		self.log = self.spec.get("type") == "log"
		words = (value for part in self.data if part.dtype.kind in "OU" for value in part.tolist())
		self.names = list(dict.fromkeys(word for word in words if isinstance(word, str)))
		ends: Any = self.spec.get("range") or self._fitted_range()
		self.low: float = ends[0]
		self.high: float = ends[1]

	def _fitted_range(self) -> tuple[float, float]:
		values = np.concatenate([np.empty(0), *map(self._linear, self.data)])
		values = values[np.isfinite(values)]
		low, high = (values.min(), values.max()) if values.size else (0, 1)
		margin = 0.5 if self.names else 0.05 * (high - low) or 0.5
		return low - margin, high + margin

	def _linear(self, values: Any) -> np.ndarray:
		if self.names:
			places = {name: at for at, name in enumerate(self.names)}
			values = [places.get(value, value) for value in np.ravel(values).tolist()]
		with np.errstate(divide="ignore", invalid="ignore"):
			return np.log10(np.asarray(values, float)) if self.log else np.asarray(values, float)

	def at_share(self, share: Any) -> Any:
		return self.start + share * (self.end - self.start)

	def at_linear(self, values: Any) -> Any:
		return self.at_share((values - self.low) / (self.high - self.low))

	def pixels(self, values: Any) -> np.ndarray:
		return self.at_linear(self._linear(values))

	@property
	def unit(self) -> float:
		"""Pixels to one unit."""
		return abs((self.end - self.start) / (self.high - self.low))

	def narrow_to(self, unit: float) -> None:
		half = (self.end - self.start) * unit / self.unit / 2
		middle = self.at_share(0.5)
		self.start, self.end = middle - half, middle + half

	def ticks(self) -> list[tuple[float, str]]:
		low, high = sorted((self.low, self.high))
		if "tickvals" in self.spec:
			values = values_of(self.spec["tickvals"]).tolist()
		elif self.names:
			most = self.spec.get("nticks") or max(abs(self.end - self.start) // 12, 1)
			values = self.names[:: math.ceil(len(self.names) / most)]
		elif self.log:
			values = log_ticks(10**low, 10**high)
		elif step := self.spec.get("dtick"):
			values = [step * at for at in range(math.ceil(low / step), math.floor(high / step) + 1)]
		else:
			values = linear_ticks(low, high, max(int(abs(self.end - self.start) / 45), 2))
		texts = self.spec.get("ticktext") or (values if self.names else [number(v, 4) for v in values])
		return list(zip(self.pixels(values).tolist(), texts, strict=False))
