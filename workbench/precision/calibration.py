"""Run samples through a model once, and keep the statistics that quantizing it needs."""

import io
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from workbench import cache
from workbench.data import Batch, Samples
from workbench.errors import DataError
from workbench.models import Model
from workbench.precision.constants import find_constants
from workbench.precision.placement import Site, possible_sites
from workbench.precision.ranges import Histogram
from workbench.precision.recipe import Recipe
from workbench.precision.survey import survey
from workbench.progress import Progress, ignore

Arrays = dict[str, np.ndarray]
OpenGraph = Callable[[ir.Model], Callable[[Arrays], Arrays]]

#: A batch is as many samples as have this many bytes of watched activations.
_BATCH_BYTES = 64 * 2**20
_LARGEST_BATCH = 32


@dataclass(frozen=True, eq=False)
class Calibration:
    """Statistics that serve any keep list, calibrator and smoothing of one model."""

    fingerprint: str
    synthetic: bool
    histograms: dict[Site, Histogram] = field(repr=False)
    #: For each input channel of a site: the largest weight that reads it, and their summed squares.
    weights: dict[Site, np.ndarray] = field(repr=False)
    #: Ranges already chosen from these statistics, since a search asks for each many times.
    limits: dict[tuple[object, ...], float] = field(default_factory=dict, repr=False)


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
    if not sites:
        return Calibration(cache.fingerprint(*identity), samples.synthetic, {}, {})
    key = cache.key(*identity)
    if stored := cache.read("calibration", key):
        arrays = dict(np.load(io.BytesIO(stored)))
    else:
        arrays = _measure(model, sites, samples, open_graph, progress)
        np.savez(buffer := io.BytesIO(), allow_pickle=False, **arrays)
        cache.write("calibration", key, buffer.getbuffer())
    histograms = {
        site: Histogram(*(arrays[f"{part}{index}"] for part in ("peaks", "sums", "counts")))
        for index, site in enumerate(sites)
    }
    weights = {s: arrays[f"weights{i}"] for i, s in enumerate(sites) if f"weights{i}" in arrays}
    return Calibration(cache.fingerprint(*identity), samples.synthetic, histograms, weights)


def _measure(
    model: Model, sites: list[Site], samples: Samples, open_graph: OpenGraph, progress: Progress
) -> Arrays:
    if not len(samples):
        raise DataError("The calibration data holds no samples. Give at least one.")
    progress("calibrating", 0.0)
    graph = model.graph()
    values = ir.convenience.create_value_mapping(graph.graph)
    weights = _weigh_channels(model, graph.graph, values)
    watched = dict.fromkeys(values[name] for name, _ in sites)
    graph.graph.outputs.extend(
        value for value in watched if not value.is_graph_output() and not value.is_graph_input()
    )
    run = open_graph(graph)

    one_sample = run(next(iter(samples.batches(1))).feeds)
    size = _BATCH_BYTES // max(1, sum(getattr(a, "nbytes", 0) for a in one_sample.values()))
    histograms: dict[Site, Histogram] = {}
    done = 0
    for batch in samples.batches(int(np.clip(size, 1, _LARGEST_BATCH))):
        tensors = {**batch.feeds, **run(batch.feeds)}
        for site in sites:
            channels = _by_channel(tensors[site[0]], site[1], batch, values[site[0]].shape)
            if site not in histograms:
                histograms[site] = Histogram.empty(channels.shape[1])
            histograms[site].add(channels)
        done += batch.count
        progress("calibrating", done / len(samples))

    arrays = {f"weights{i}": weights[site] for i, site in enumerate(sites) if site in weights}
    for index, site in enumerate(sites):
        arrays.update({f"{part}{index}": a for part, a in vars(histograms[site]).items()})
    return arrays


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
