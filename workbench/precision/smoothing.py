"""Choose for each matrix product how far to smooth its input, and hold the choice to a trial."""

import json
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from workbench import cache
from workbench.data import Samples
from workbench.progress import Progress

from .calibration import Calibration, measure
from .constants import THREADS, readers_by_name
from .formats import FORMATS
from .lowering import lower_simulated
from .placement import Site
from .plan import Plan, make_plan
from .ranges import Histogram
from .recipe import Recipe
from .schemes import SCHEMES
from .trials import Trial
from .watching import OpenGraph

#: The likeliest first.
STRENGTHS = (0.5, 0.8, 0.65, 0.35)
#: A layer is smoothed if that leaves this share of its squared error, and the model if it leaves
#: that share of the error at its outputs.
_LAYER_GAIN, _MODEL_GAIN = 0.7, 0.9
#: A floating grid is as fine for small values, until the channels' ranges differ this much.
_FLOAT_SPAN = 100
#: With fewer, the channels' peaks say too little of those that new data will have.
_FEWEST_ROWS = 128
#: One sample in so many judges the scales that the others set.
_PARTS = 4
#: So many rows of a weight show what smoothing costs it.
_MOST_ROWS = 256


def choose_smoothing(plan: Plan, name: str, samples: Samples, open_graph: OpenGraph, progress: Progress) -> None:
	"""Leave in the plan's calibration the strengths for the format `name`."""
	calibration, model = plan.calibration, plan.model
	assert calibration is not None
	key = cache.key(model.fingerprint, samples.fingerprint, name, "smoothing")
	with cache.one_at_a_time("calibration", key, lambda: progress("waiting for calibration", None)):
		if not (stored := cache.read("calibration", key)):
			chosen = _choose(plan, name, samples, open_graph, progress)
			stored = json.dumps([(*site, strength) for site, strength in chosen.items()]).encode()
			cache.write("calibration", key, stored)
	calibration.strengths[name] = {(value, axis): s for value, axis, s in json.loads(stored)}


def _choose(plan: Plan, name: str, samples: Samples, open_graph: OpenGraph, progress: Progress) -> dict[Site, float]:
	"""A channel that seldom fires is enlarged and then clips, which only other samples can show."""
	whole, model, layers = plan.calibration, plan.model, plan.survey.layers
	assert whole is not None
	uses, read = Counter(x.weight for x in layers.values()), readers_by_name(model.graph().graph)
	# Smoothing parts a convolution from the kernel before it, and copies a shared weight.
	costly = {x.site for x in layers.values() if x.is_convolution or uses[x.weight] > 1}
	weights: dict[Site, list[Callable[[], np.ndarray]]] = {}
	for node, layer in layers.items():
		worth = layer.site not in costly and _may_gain(whole.histograms[layer.site], name)
		if worth and node not in plan.survey.heads:
			by_row = partial(_by_row, read[layer.weight], layer.output_axis)
			weights.setdefault(layer.site, []).append(by_row)
	if not weights or len(samples) < _PARTS:
		return {}
	apart = samples.take(slice(0, None, _PARTS))
	others = samples.take(at for at in range(len(samples)) if at % _PARTS)
	seen, new = (Calibration(whole.synthetic, clipped=whole.clipped) for _ in range(2))
	for part, into in ((others, seen), (apart, new)):
		measure(into, model, list(whole.histograms), part, open_graph, partial(_trying, progress))
	with ThreadPoolExecutor(THREADS) as pool:
		found = pool.map(partial(_best_strength, seen, new, name), weights, weights.values())
		chosen = {site: strength for site, strength in zip(weights, found, strict=True) if strength}
	if not chosen:
		return {}
	trial = Trial(model, whole.trial_batch(apart), open_graph, by_chances=True)

	def error(strengths: dict[Site, float]) -> float:
		_trying(progress, "", None)
		seen.strengths[name] = strengths
		tried = make_plan(model, Recipe(name, rest="fp32"), seen)
		return trial.error(open_graph(lower_simulated(model, tried)))

	return chosen if error(chosen) < _MODEL_GAIN * error({}) else {}


def _trying(progress: Progress, stage: str, fraction: float | None) -> None:
	progress("trying smoothing", fraction)


def _may_gain(histogram: Histogram, name: str) -> bool:
	peaks = histogram.peaks
	is_even = FORMATS[name].mantissa_bits and peaks.max() < _FLOAT_SPAN * np.median(peaks)
	return not is_even and histogram.rows >= _FEWEST_ROWS


def _by_row(read: Callable[[], np.ndarray], output_axis: int) -> np.ndarray:
	return read().T if output_axis else read()


def _best_strength(
	seen: Calibration,
	new: Calibration,
	name: str,
	site: Site,
	readers: list[Callable[[], np.ndarray]],
) -> float:
	"""By the squared error that rounding adds to these layers on new samples."""
	scheme, histogram = SCHEMES[name], new.histograms[site]
	if not seen.histograms[site].peaks.any():
		return 0.0
	weights = [read() for read in readers]
	every = -(-sum(map(len, weights)) // _MOST_ROWS)
	rows = np.nan_to_num(np.concatenate([weight[::every] for weight in weights]).astype(np.float32))
	importance, energies = np.einsum("oi,oi->i", rows, rows, dtype=float), histogram.energies

	def error(strength: float) -> float:
		factors = seen.factors(site, strength) if strength else np.ones(len(energies), "f")
		smoothed, limit = rows / factors, seen.limit(site, name, "mse", factors)
		steps = scheme.scales(np.abs(smoothed).max(1, keepdims=True), FORMATS["fp32"], 0).steps
		lost = ((scheme.grid.round(smoothed, steps) - smoothed) ** 2).sum(0)
		from_input = histogram.error_at(limit, scheme.grid, factors, importance / factors**2)
		return lost @ (energies * factors**2) + from_input

	errors = {strength: error(strength) for strength in STRENGTHS}
	best = min(errors, key=errors.__getitem__)
	return best if errors[best] < _LAYER_GAIN * error(0) else 0.0
