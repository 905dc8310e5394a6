"""Run samples through a model once, and keep the statistics that quantizing it needs."""

import io
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from workbench import cache
from workbench.data import Batch, Samples
from workbench.errors import DataError
from workbench.models import Arrays, Model
from workbench.precision.constants import THREADS, find_constants
from workbench.precision.formats import FORMATS
from workbench.precision.placement import Site, possible_sites
from workbench.precision.ranges import Histogram
from workbench.precision.recipe import Recipe
from workbench.precision.survey import survey
from workbench.precision.trials import OpenGraph, try_clipping
from workbench.progress import Progress, ignore

#: A batch is as many samples as have this many bytes of watched activations.
_BATCH_BYTES = 64 * 2**20
_LARGEST_BATCH = 32
_TRIAL_BATCH = 16


@dataclass(frozen=True, eq=False)
class Calibration:
    """Statistics that serve any keep list, calibrator and smoothing of one model."""

    synthetic: bool
    histograms: dict[Site, Histogram] = field(repr=False)
    #: For each input channel of a site: the largest weight that reads it, and their summed squares.
    weights: dict[Site, np.ndarray] = field(repr=False)
    #: The INT8 limits that did better at the model's outputs than those with the least local error.
    clipped: dict[Site, float] = field(default_factory=dict, repr=False)
    #: What has been worked out from these statistics, since a search asks for each many times.
    derived: dict[tuple[object, ...], Any] = field(default_factory=dict, repr=False)

    def limit(self, site: Site, name: str, calibrator: str, factors: np.ndarray | None) -> float:
        """The magnitude that the end of the format `name` stands for, after any smoothing."""
        key = site, name, calibrator, None if factors is None else factors.tobytes()
        if key not in self.derived:
            self.derived[key] = self._limit(site, name, calibrator, factors)
        return self.derived[key]

    def _limit(self, site: Site, name: str, calibrator: str, factors: np.ndarray | None) -> float:
        if calibrator == "auto":
            if name != "int8" or site not in self.clipped:
                return self.limit(site, name, "mse", factors)
            if factors is None:
                return self.clipped[site]
            return self.limit(site, name, "percentile", factors)
        histogram = self.histograms[site]
        importance = np.ones(len(histogram.peaks))
        factors = importance if factors is None else factors
        if site in self.weights and self.weights[site][1].any():
            importance = self.weights[site][1] / factors**2
        return histogram.limit(calibrator, FORMATS[name], factors, importance)


def calibrate(
    model: Model,
    recipe: Recipe,
    samples: Samples,
    open_graph: OpenGraph,
    progress: Progress = ignore,
) -> Calibration:
    """Gather the statistics of every activation that a plan for `model` may quantize."""
    sites = possible_sites(survey(model)) if recipe.calibrates else []
    identity = model.fingerprint, samples.fingerprint, sites
    result = Calibration(samples.synthetic, {}, {})
    if not sites:
        return result
    key = cache.key(*identity)
    with cache.one_at_a_time("calibration", key, lambda: progress("waiting for calibration", None)):
        if stored := cache.read("calibration", key):
            size = _unpack(stored, sites, result)
        else:
            size = _measure(result, model, sites, samples, open_graph, progress)
            cache.write("calibration", key, _pack(result, sites, size))
        if "int8" in recipe.formats:
            batch = next(iter(samples.batches(min(size, _TRIAL_BATCH))))
            trial = partial(
                try_clipping, model, batch=batch, open_graph=open_graph, progress=progress
            )
            _clip(result, sites, cache.key(key, "clipped"), trial)
    return result


def _clip(
    calibration: Calibration, sites: list[Site], key: str, trial: Callable[..., dict[Site, float]]
) -> None:
    if (stored := cache.read("calibration", key)) is None:
        limit = partial(calibration.limit, name="int8", factors=None)
        found = trial(
            {
                site: (limit(site, calibrator="mse"), limit(site, calibrator="percentile"))
                for site in calibration.weights
            }
        )
        stored = np.array([found.get(site, 0.0) for site in sites], float).tobytes()
        cache.write("calibration", key, stored)
    limits = zip(sites, np.frombuffer(stored).tolist(), strict=True)
    calibration.clipped.update((site, limit) for site, limit in limits if limit)


def _pack(calibration: Calibration, sites: list[Site], batch_size: int) -> memoryview:
    arrays: dict[str, Any] = {"batch_size": batch_size}
    for index, site in enumerate(sites):
        arrays |= {f"{part}{index}": a for part, a in vars(calibration.histograms[site]).items()}
        if site in calibration.weights:
            arrays[f"weights{index}"] = calibration.weights[site]
    np.savez(buffer := io.BytesIO(), **arrays)
    return buffer.getbuffer()


def _unpack(stored: bytes, sites: list[Site], calibration: Calibration) -> int:
    """Fill in the statistics, and return how many samples fit in a batch."""
    arrays = dict(np.load(io.BytesIO(stored)))
    for index, site in enumerate(sites):
        parts = (arrays[f"{part.name}{index}"] for part in fields(Histogram))
        calibration.histograms[site] = Histogram(*parts)
        if f"weights{index}" in arrays:
            calibration.weights[site] = arrays[f"weights{index}"]
    return int(arrays["batch_size"])


def _measure(
    result: Calibration,
    model: Model,
    sites: list[Site],
    samples: Samples,
    open_graph: OpenGraph,
    progress: Progress,
) -> int:
    """Fill in the statistics, and return how many samples fit in a batch."""
    if not len(samples):
        raise DataError("The calibration data holds no samples. Give at least one.")
    progress("calibrating", 0.0)
    graph = model.graph()
    values = ir.convenience.create_value_mapping(graph.graph)
    watched = dict.fromkeys(values[name] for name, _ in sites)
    graph.graph.outputs.extend(
        value for value in watched if not value.is_graph_output() and not value.is_graph_input()
    )
    run = open_graph(graph)
    one_sample = run(next(iter(samples.batches(1))).feeds)
    size = _BATCH_BYTES // max(1, sum(getattr(a, "nbytes", 0) for a in one_sample.values()))
    size, histograms, done = int(np.clip(size, 1, _LARGEST_BATCH)), result.histograms, 0

    def count(batch: Batch, tensors: Arrays, site: Site) -> None:
        channels = _by_channel(tensors[site[0]], site[1], batch, values[site[0]].shape)
        if site not in histograms:
            histograms[site] = Histogram.empty(channels.shape[1])
        histograms[site].add(channels)

    with ThreadPoolExecutor(THREADS) as pool:
        weights = pool.submit(_weigh_channels, model, graph.graph, values)
        counting: Iterable[None] = ()
        for batch in samples.batches(size):  # each runs while the one before it is counted
            tensors = {**batch.feeds, **run(batch.feeds)}
            list(counting)
            counting = pool.map(partial(count, batch, tensors), sites)
            done += batch.count
            progress("calibrating", done / len(samples))
        list(counting)
        result.weights.update(weights.result())
    return size


def _by_channel(
    tensor: np.ndarray, axis: int | None, batch: Batch, declared: ir.Shape | None
) -> np.ndarray:
    """The values that are not padding, as (rows, channels, positions)."""
    tensor = np.asarray(tensor, np.float32)
    valid = batch.valid(tensor, None if declared is None else declared.dims)
    if axis is None:
        kept = tensor if valid is None else tensor[np.broadcast_to(valid, tensor.shape)]
        return kept.reshape(-1, 1, 1)
    channels = tensor.shape[axis]
    if valid is not None:
        # A mask that varies along the channels has matched an axis of that length by chance.
        rows = np.moveaxis(np.broadcast_to(valid, tensor.shape), axis, -1).any(-1)
        return np.moveaxis(tensor, axis, -1)[rows].reshape(-1, channels, 1)
    return tensor.reshape(int(np.prod(tensor.shape[:axis])), channels, -1 if tensor.size else 1)


def _weigh_channels(
    model: Model, graph: ir.Graph, values: dict[str, ir.Value]
) -> dict[Site, np.ndarray]:
    constants = find_constants(graph)
    found: dict[Site, np.ndarray] = {}
    for layer in survey(model).layers.values():
        weight = constants[values[layer.weight]].read().astype(np.float32, copy=False)
        grouped = layer.by_input(weight)
        peaks = np.maximum(grouped.max((1, 3)), -grouped.min((1, 3))).ravel()
        squares = np.einsum("goik,goik->gi", grouped, grouped).ravel()
        before = found.get(layer.site, np.zeros((2, 1)))
        merged = np.stack([np.maximum(before[0], peaks), before[1] + squares])
        found[layer.site] = np.nan_to_num(merged, nan=0, posinf=0)
    return found
