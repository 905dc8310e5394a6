"""Run samples through a model once, and keep the statistics that quantizing it needs."""

import io
import json
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any

import numpy as np

from workbench import cache
from workbench.data import Batch, Samples
from workbench.errors import BuildError, EngineError
from workbench.models import Arrays, Model
from workbench.progress import Progress, ignore

from . import overflow
from .constants import THREADS, readers_by_name
from .formats import FORMATS
from .placement import Site, possible_sites
from .ranges import Histogram, tidy_factors
from .recipe import Recipe
from .rounding import Fit
from .schemes import CALIBRATED
from .survey import survey
from .trials import try_clipping
from .watching import OpenGraph, Watch

_TRIAL_BATCH = 16
#: A channel's range stretches this far past its peak, and to at least that share of the tensor's.
_CHANNEL_ROOM, _LEAST_SHARE = 1.5, 1 / 8


@dataclass(eq=False)
class Calibration:
	"""Statistics that serve any keep list, calibrator and smoothing of one model."""

	synthetic: bool
	histograms: dict[Site, Histogram] = field(default_factory=dict, repr=False)
	#: For each input channel of a site: the largest weight that reads it, and their summed squares.
	weights: dict[Site, np.ndarray] = field(default_factory=dict, repr=False)
	#: The largest magnitude that each node and input gave, where it comes near to fp16's limit.
	#: None if the samples have not run.
	peaks: dict[str, float] | None = field(default=None, repr=False)
	#: The INT8 limits that did better at the model's outputs than those with the least local error.
	clipped: dict[Site, float] = field(default_factory=dict, repr=False)
	#: By format, the strengths of smoothing that were found to help.
	strengths: dict[str, dict[Site, float]] = field(default_factory=dict, repr=False)
	#: The weights that were fitted, by `Plan.rounding_key`.
	fits: dict[tuple[object, ...], Fit] = field(default_factory=dict, repr=False)
	#: What has been worked out from these statistics, since a search asks for each many times.
	derived: dict[tuple[object, ...], Any] = field(default_factory=dict, repr=False)
	#: How many samples' activations fit in memory together.
	batch_size: int = 1

	def trial_batch(self, samples: Samples) -> Batch:
		return next(iter(samples.batches(min(self.batch_size, _TRIAL_BATCH))))

	def factors(self, site: Site, strength: float) -> np.ndarray:
		"""What to multiply each channel of an activation by; its weights are divided by the same.

		This is SmoothQuant (Xiao et al., 2023).
		"""
		activations, weights = self.histograms[site].peaks.astype(float), self.weights[site][0]
		live = (activations > 0) & (weights > 0)
		factors = np.ones(len(activations))
		if live.any():
			factors[live] = weights[live] ** (1 - strength) / activations[live] ** strength
			# The tensor keeps its peak, so smoothing cannot make it overflow.
			factors[live] *= activations[live].max() / (activations * factors)[live].max()
			factors[~live] = factors[live].min()
			factors[activations == 0] = factors[live].max()
		return tidy_factors(factors)

	def ends(
		self, site: Site, name: str, calibrator: str, factors: np.ndarray | None, asymmetric: bool
	) -> tuple[float, float]:
		"""The range that the format `name` is to cover, after any smoothing."""
		limit, histogram = (
			self.limit(site, name, calibrator, factors, asymmetric),
			self.histograms[site],
		)
		if not asymmetric:
			return -limit, limit
		low, high = histogram.extremes(np.ones(()) if factors is None else factors)
		# New data will pass the nearer end too, and the further the fewer rows were seen.
		room = 1 + 2 / max(histogram.rows, 1) ** 0.5
		return max(low * room, -limit), min(high * room, limit)

	def shares(self, site: Site, low: float, high: float) -> np.ndarray:
		"""The share of this range that each channel needs, as a power of two with room to spare."""
		histogram = self.histograms[site]
		used = np.maximum(histogram.lows / (low or -1), histogram.highs / (high or 1))
		return 2 ** np.ceil(np.log2(np.clip(_CHANNEL_ROOM * used, _LEAST_SHARE, 1)))

	def limit(
		self,
		site: Site,
		name: str,
		calibrator: str,
		factors: np.ndarray | None,
		asymmetric: bool = False,
	) -> float:
		"""The magnitude past which values are clipped."""
		key = site, name, calibrator, None if factors is None else factors.tobytes(), asymmetric
		if key not in self.derived:
			self.derived[key] = self._limit(site, name, calibrator, factors, asymmetric)
		return self.derived[key]

	def _limit(self, site: Site, name: str, calibrator: str, factors: np.ndarray | None, asymmetric: bool) -> float:
		if calibrator == "auto":
			if name != "int8" or site not in self.clipped:
				return self.limit(site, name, "mse", factors, asymmetric)
			if factors is None:
				return self.clipped[site]
			return self.limit(site, name, "percentile", factors)
		histogram = self.histograms[site]
		importance = np.ones(len(histogram.peaks))
		factors = importance if factors is None else factors
		if site in self.weights and self.weights[site][1].any():
			importance = self.weights[site][1] / factors**2
		return histogram.limit(calibrator, FORMATS[name], factors, importance, asymmetric)


def calibrate(
	model: Model,
	recipe: Recipe,
	samples: Samples,
	open_graph: OpenGraph,
	progress: Progress = ignore,
) -> Calibration:
	"""Gather the statistics of every activation that a plan for `model` may quantize or narrow."""
	result, known = Calibration(samples.synthetic), survey(model)
	sites = [] if recipe.formats.isdisjoint(CALIBRATED) else possible_sites(known)
	if not sites and (known.file_quantized or not recipe.guards_rest):
		return result
	key, peaks_key = (cache.key(model.fingerprint, samples.fingerprint, s) for s in (sites, []))
	with cache.one_at_a_time("calibration", peaks_key, lambda: progress("waiting for calibration", None)):
		if stored := cache.read("calibration", key):
			_unpack(stored, sites, result)
		else:
			try:
				measure(result, model, sites, samples, open_graph, progress)
			except (BuildError, EngineError):
				if sites:
					raise
				return result  # weights alone can do without: a plugin may run in TensorRT only
			cache.write("calibration", key, _pack(result, sites))
			cache.write("calibration", peaks_key, _pack(result, []))
		if sites and "int8" in recipe.formats:
			spared = {known.layers[head].site for head in known.heads if recipe.spares_heads}
			trial = partial(
				try_clipping,
				model,
				batch=result.trial_batch(samples),
				open_graph=open_graph,
				progress=progress,
				by_chances=bool(spared),
			)
			tried = [site for site in sites if site in result.weights and site not in spared]
			_clip(result, tried, cache.key(key, "clipped", tried), trial)
	return result


def _clip(calibration: Calibration, sites: list[Site], key: str, trial: Callable[..., dict[Site, float]]) -> None:
	if (stored := cache.read("calibration", key)) is None:
		limit = partial(calibration.limit, name="int8", factors=None)
		found = trial({site: (limit(site, calibrator="mse"), limit(site, calibrator="percentile")) for site in sites})
		stored = np.array([found.get(site, 0.0) for site in sites], float).tobytes()
		cache.write("calibration", key, stored)
	limits = zip(sites, np.frombuffer(stored).tolist(), strict=True)
	calibration.clipped.update((site, limit) for site, limit in limits if limit)


def _pack(calibration: Calibration, sites: list[Site]) -> memoryview:
	arrays: dict[str, Any] = {"rest": json.dumps([calibration.batch_size, calibration.peaks])}
	for index, site in enumerate(sites):
		arrays |= {f"{part}{index}": a for part, a in vars(calibration.histograms[site]).items()}
		if site in calibration.weights:
			arrays[f"weights{index}"] = calibration.weights[site]
	np.savez(buffer := io.BytesIO(), **arrays)
	return buffer.getbuffer()


def _unpack(stored: bytes, sites: list[Site], calibration: Calibration) -> None:
	arrays = dict(np.load(io.BytesIO(stored)))
	calibration.batch_size, calibration.peaks = json.loads(str(arrays["rest"]))
	for index, site in enumerate(sites):
		parts = (arrays[f"{part.name}{index}"] for part in fields(Histogram))
		calibration.histograms[site] = Histogram(*parts)
		if f"weights{index}" in arrays:
			calibration.weights[site] = arrays[f"weights{index}"]


def measure(
	result: Calibration,
	model: Model,
	sites: list[Site],
	samples: Samples,
	open_graph: OpenGraph,
	progress: Progress,
) -> None:
	stage, graph = "calibrating" if sites else "looking for overflow", model.graph()
	progress(stage, 0.0)
	probes = overflow.add_probes(model, graph)
	# Their sizes set that of a batch, even where they are not counted.
	sized = [*survey(model).outputs, *(name for name, _ in possible_sites(survey(model)))]
	weights = _weigh_channels(model) if sites else {}
	watch = Watch(graph, [*sorted(sized), *probes], samples, open_graph)
	result.batch_size, histograms, done = watch.batch_size, result.histograms, 0

	peaks: dict[str, float] = {}

	def count(batch: Batch, tensors: Arrays, site: Site) -> None:
		channels = watch.by_channel(batch, tensors, site)
		if site not in histograms:
			histograms[site] = Histogram.empty(channels.shape[1])
		histograms[site].add(channels)

	with ThreadPoolExecutor(THREADS) as pool:
		counting: Iterable[None] = ()
		for batch, tensors in watch:  # each runs while the one before it is counted
			list(counting)
			counting = pool.map(partial(count, batch, tensors), sites)
			for probe, owner in probes.items():
				if overflow.LIMIT < (peak := abs(float(tensors[probe]))) < np.inf:
					peaks[owner] = max(peak, peaks.get(owner, 0))
			done += batch.count
			progress(stage, done / len(samples))
		list(counting)
	result.weights, result.peaks = weights, peaks


def _weigh_channels(model: Model) -> dict[Site, np.ndarray]:
	read = readers_by_name(model.graph().graph)
	found: dict[Site, np.ndarray] = {}
	for layer in survey(model).layers.values():
		weight = read[layer.weight]().astype(np.float32, copy=False)
		grouped = layer.by_input(weight)
		peaks = np.maximum(grouped.max((1, 3)), -grouped.min((1, 3))).ravel()
		squares = np.einsum("goik,goik->gi", grouped, grouped).ravel()
		before = found.get(layer.site, np.zeros((2, 1)))
		merged = np.stack([np.maximum(before[0], peaks), before[1] + squares])
		found[layer.site] = np.nan_to_num(merged, nan=0, posinf=0)
	return found
