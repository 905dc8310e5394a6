"""Why a quantized layer does harm: its weights, or the range or the grid of its input."""

import numpy as np

from workbench.precision import FORMATS

from .findings import DECISIVE, MOSTLY, Finding, figure
from .program import Change
from .statistics import Spread
from .suspects import Bench, Suspect

#: Values are outliers from this many times the median size. A normal sample reaches about 7.
_OUTLIER_RATIO = 16.0
#: Or once this share of the values rounds to zero.
_LOST_SHARE = 0.25
_UNEVEN_CHANNELS = 30.0


def examine_layer(bench: Bench, suspect: Suspect, overflows: bool) -> Finding:
	"""`overflows` says that its float result leaves its range, which is a finding of its own."""
	layer, effect = _Layer(bench, suspect.positions[0]), suspect.effect
	quantizer, label = layer.quantizer, bench.subject.label(layer.at)
	name = quantizer.format
	if overflows:
		effect = layer.effect(quantizer.read, rounded_weights=True)
	from_weights = layer.effect(quantizer.smooth, rounded_weights=True)
	from_input = layer.effect(quantizer.read) if quantizer.rounds else 0.0
	if max(from_weights, from_input) * DECISIVE < effect:
		cause = "activation rounding"
		text = f"The result of {label}, or the skip that is added to it, is rounded to {name}."
	elif from_weights >= from_input:
		cause = "weight rounding"
		levels = 2 ** FORMATS[name].bits
		text = f"The weights of {label} are rounded to the {levels} levels of {name}."
	else:
		cause, text = layer.explain_input(from_input)
	return Finding(layer.at, (layer.at,), cause, effect, text)


class _Layer:
	def __init__(self, bench: Bench, at: int) -> None:
		self._bench, self._subject, self.at = bench, bench.subject, at
		self._plan = bench.subject.mixer.plan
		self._name = bench.subject.program.layers[at].name
		quantizer = bench.subject.mixer.quantizer(at)
		assert quantizer is not None
		self.quantizer = quantizer

	def effect(self, read: Change, rounded_weights: bool = False) -> float:
		steps = list(self._subject.exact)
		steps[self.at] = self._subject.mixer.in_fp32(self.at, read, rounded_weights)
		return self._bench.effect(steps)

	def explain_input(self, effect: float) -> tuple[str, str]:
		quantizer, label = self.quantizer, self._subject.label(self.at)
		name, limit = quantizer.format, quantizer.limit
		if quantizer.scale is None:
			return "activation rounding", (
				f"The input of {label} is rounded to {name}, with scales that each call takes from its largest values."
			)
		spread, nonzero, median = self._measure_input()
		if self.effect(lambda x: np.clip(quantizer.smooth(x), *quantizer.ends)) > MOSTLY * effect:
			ends = " and ".join(map(figure, quantizer.ends if quantizer.step.zero else [limit]))
			return "clipping", (
				f"{name} clips the input of {label}: values reach {figure(spread.peak)}, and "
				f"calibration ended the range at {ends}."
			)
		lost = spread.below / max(spread.count, 1)
		step = f"one step is {figure(quantizer.smallest)}"
		if lost > _LOST_SHARE or (name == "int8" and limit > _OUTLIER_RATIO * median):
			return "outliers", (
				f"Outliers waste the {name} range in {label}: its input, from {self._origin()}, "
				f"reaches {figure(spread.peak)} while half the nonzero values are under "
				f"{figure(median)}. So {step}, and {spread.below / max(nonzero, 1):.0%} of them "
				f"round to zero.{self._channels()}"
			)
		grid = step if name == "int8" else f"{name} keeps about 1 digit"
		return "activation rounding", (
			f"The input of {label} is rounded to {name}: its values are about {figure(median)}, and {grid}."
		)

	def _measure_input(self) -> tuple[Spread, int, float]:
		"""Its range, and the count and the median size of the values that are not zero."""
		trials, spread, nonzero, medians = self._bench.trials, Spread(), 0, []
		for batch, values in zip(trials.batches, trials.before(self.at), strict=True):
			array = self._subject.quantized_input(self.at, batch, values)
			assert array is not None
			spread += self.quantizer.spread(array)
			sizes = np.abs(array[np.isfinite(array) & (array != 0)])
			nonzero += sizes.size
			medians += [np.median(sizes)] if sizes.size else []
		return spread, nonzero, float(np.median(medians or [0]))

	def _channels(self) -> str:
		assert self._plan.calibration is not None
		peaks = self._plan.calibration.histograms[self._plan.survey.layers[self._name].site].peaks
		if self.quantizer.factors is not None or not peaks.any():
			return ""
		span = peaks.max() / np.quantile(peaks[peaks > 0], 0.05, method="lower")
		if span < _UNEVEN_CHANNELS:
			return ""
		return f" Its channels' ranges span {span:,.0f}×, which smooth= can even out."

	def _origin(self) -> str:
		"""The nearest node before it that has weights or joins two tensors, or else the input."""
		subject = self._subject
		name = subject.exact[self.at].inputs[0]
		while (maker := subject.program.producer.get(name)) is not None:
			step = subject.exact[maker]
			if len(step.inputs) != 1 or any(weight.size > 1 for weight in step.weights):
				return subject.label(maker)
			name = step.inputs[0]
		return f"input `{name}`"
