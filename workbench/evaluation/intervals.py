"""95% intervals whose unit is the sample: the tokens or pixels of one tend to change together."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

_TAIL = 0.025


class Estimate(NamedTuple):
	value: float
	low: float
	high: float

	def mapped(self, rising: Callable[[float], float]) -> "Estimate":
		return Estimate(*(float(rising(end)) for end in self))


NOTHING = Estimate(math.nan, math.nan, math.nan)


def share(changed: np.ndarray, counted: np.ndarray) -> Estimate:
	"""Σchanged / Σcounted, from each sample's two counts."""
	changed, counted = changed[counted > 0].astype(float), counted[counted > 0].astype(float)
	if not len(counted):
		return NOTHING
	value, variance = _ratio(changed, counted)
	found = bounded(float(value), float(variance), len(counted), counted.sum())
	if counted.max() <= 1 or not value:
		return found
	value, variance = _ratio(*_with_the_worst_twice(changed, counted))
	high = bounded(float(value), float(variance), len(counted), counted.sum()).high
	return found._replace(high=max(high, found.high))


def bounded(value: float, variance: float, samples: int, most: float) -> Estimate:
	"""Clopper and Pearson's interval, at as many trials as would give this variance.

	That number, Korn and Graubard's, lies between the `samples` and the `most` answers in them.
	"""
	from scipy.special import betaincinv

	trials = float(samples)
	if samples > 1 and 0 < value < 1:
		widening = (_student(samples) / _student(math.inf)) ** 2
		trials = value * (1 - value) / (variance * widening) if variance else most
		trials = min(max(trials, samples), max(most, samples))
	hits = value * trials
	low = betaincinv(hits, trials - hits + 1, _TAIL) if value > 0 else 0.0
	high = betaincinv(hits + 1, trials - hits, 1 - _TAIL) if value < 1 else 1.0
	return Estimate(value, float(low), float(high))


def after_no_change(samples: int) -> float:
	"""The largest share that may change, if none of this many samples did."""
	return 1 - _TAIL ** (1 / max(samples, 1))


def mean(totals: np.ndarray, counts: np.ndarray) -> Estimate:
	"""Σtotals / Σcounts of something positive and skewed; of several columns, the largest.

	It is Student's interval on the logarithm. A few samples usually miss the rare bad ones, so
	the upper end counts the worst of them twice.
	"""
	if not len(counts):
		return NOTHING
	totals, counts = (np.reshape(one, (len(one), -1)).astype(float) for one in (totals, counts))
	totals, counts = totals[counts.any(axis=1)], counts[counts.any(axis=1)]
	if not len(counts):
		return NOTHING
	with np.errstate(all="ignore"):
		values, variances = _ratio(totals, counts)
		value, worst = float(np.nanmax(values)), np.nanargmax(values)
		if math.isinf(value):
			return Estimate(value, value, value)
		if len(counts) < 2:
			return Estimate(value, 0.0, math.inf)
		width = _student(len(counts))
		spread = np.exp(width * np.sqrt(variances) / values)
		more, variances = _ratio(*_with_the_worst_twice(totals, counts))
		highs = np.fmax(values * spread, more * np.exp(width * np.sqrt(variances) / more))
	if not value:
		return Estimate(0.0, 0.0, 0.0)
	return Estimate(value, float(value / spread[worst]), float(np.nanmax(highs)))


def jackknife_variance(left_out: np.ndarray) -> float:
	"""From a figure's values with each sample left out in turn."""
	return float((len(left_out) - 1) * left_out.var())


def _ratio(totals: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
	"""The ratio of the sums, and its variance."""
	samples, count = len(counts), counts.sum(axis=0)
	value = totals.sum(axis=0) / count
	squares = np.square(totals - value * counts).sum(axis=0)
	return value, squares * samples / max(samples - 1, 1) / count**2


def _with_the_worst_twice(totals: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
	excess = totals - counts * totals.sum(axis=0) / counts.sum(axis=0)
	worst = np.nan_to_num(excess).argmax(axis=0, keepdims=True)
	totals, counts = (
		np.concatenate([one, np.take_along_axis(one, worst, axis=0)]) for one in np.broadcast_arrays(totals, counts)
	)
	return totals, counts


def _student(samples: float) -> float:
	from scipy.special import stdtrit

	return float(stdtrit(min(samples - 1, 1e9), 1 - _TAIL))
