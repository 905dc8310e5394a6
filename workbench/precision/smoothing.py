"""Choose for each matrix product how far to smooth its input, and hold the choice to a trial."""

import json
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np

from workbench import cache
from workbench.data import Samples
from workbench.precision.calibration import Calibration
from workbench.precision.constants import THREADS, readers_by_name
from workbench.precision.formats import FORMATS
from workbench.precision.lowering import lower_simulated
from workbench.precision.placement import Site
from workbench.precision.plan import Plan, make_plan
from workbench.precision.recipe import Recipe
from workbench.precision.schemes import SCHEMES
from workbench.precision.trials import Trial
from workbench.precision.watching import OpenGraph
from workbench.progress import Progress

#: The likeliest first.
STRENGTHS = (0.5, 0.8, 0.65, 0.35)
#: A layer is smoothed if that leaves this share of its squared error, and the model if it leaves
#: that share of the error at its outputs.
_LAYER_GAIN, _MODEL_GAIN = 0.7, 0.9
#: A floating grid is as fine for small values, until the channels' ranges differ this much.
_FLOAT_SPAN = 100
#: With fewer, the channels' peaks say too little of those that new data will have.
_FEWEST_ROWS = 128
#: So many rows of a weight show what smoothing costs it.
_MOST_ROWS = 256


def choose_smoothing(
    plan: Plan, name: str, samples: Samples, open_graph: OpenGraph, progress: Progress
) -> None:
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


def _choose(
    plan: Plan, name: str, samples: Samples, open_graph: OpenGraph, progress: Progress
) -> dict[Site, float]:
    calibration, model = plan.calibration, plan.model
    assert calibration is not None
    read = readers_by_name(model.graph().graph)
    weights: dict[Site, list[Callable[[], np.ndarray]]] = {}
    layers = plan.survey.layers
    uses = Counter(layer.weight for layer in layers.values())
    # Smoothing parts a convolution from the kernel before it, and copies a shared weight.
    costly = {x.site for x in layers.values() if x.is_convolution or uses[x.weight] > 1}
    for node, layer in layers.items():
        if layer.site not in costly and node not in plan.survey.heads:
            by_row = partial(_by_row, read[layer.weight], layer.output_axis)
            weights.setdefault(layer.site, []).append(by_row)
    with ThreadPoolExecutor(THREADS) as pool:
        found = pool.map(partial(_best_strength, calibration, name), weights, weights.values())
        chosen = {site: strength for site, strength in zip(weights, found, strict=True) if strength}
    if chosen:
        trial = Trial(model, calibration.trial_batch(samples), open_graph, by_chances=True)
        errors: list[float] = []
        for strengths in ({}, chosen):
            progress("trying smoothing", len(errors) / 2)
            tried = replace(calibration, strengths={name: strengths})
            graph = lower_simulated(model, make_plan(model, Recipe(name, rest="fp32"), tried))
            errors.append(trial.error(open_graph(graph)))
        chosen = chosen if errors[1] < _MODEL_GAIN * errors[0] else {}
    return chosen


def _by_row(read: Callable[[], np.ndarray], output_axis: int) -> np.ndarray:
    return read().T if output_axis else read()


def _best_strength(
    calibration: Calibration, name: str, site: Site, readers: list[Callable[[], np.ndarray]]
) -> float:
    """By the squared error that rounding the input and the weights adds to these layers."""
    scheme, histogram = SCHEMES[name], calibration.histograms[site]
    grid, peaks = scheme.grid, histogram.peaks
    is_even = grid.mantissa_bits and peaks.max() < _FLOAT_SPAN * np.median(peaks)
    if is_even or not peaks.any() or histogram.rows < _FEWEST_ROWS:
        return 0.0
    weights = [read() for read in readers]
    every = -(-sum(map(len, weights)) // _MOST_ROWS)
    rows = np.nan_to_num(np.concatenate([weight[::every] for weight in weights]).astype(np.float32))
    importance, energies = np.einsum("oi,oi->i", rows, rows, dtype=float), histogram.energies

    def error(strength: float) -> float:
        factors = calibration.factors(site, strength) if strength else np.ones(len(peaks), "f")
        smoothed = rows / factors
        steps = scheme.scales(np.abs(smoothed).max(1, keepdims=True), FORMATS["fp32"], 0).steps
        from_weights = ((grid.round(smoothed, steps) - smoothed) ** 2).sum(0) @ (
            energies * factors**2
        )
        return from_weights + histogram.least_error(grid, factors, importance / factors**2)

    errors = {strength: error(strength) for strength in STRENGTHS}
    best = min(errors, key=errors.__getitem__)
    return best if errors[best] < _LAYER_GAIN * error(0) else 0.0
