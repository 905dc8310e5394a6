"""Settle by experiment whether a tensor's rare outliers should be clipped.

No statistic of the tensor can tell: in one transformer, clipping the outliers after a GELU lowers
the error at the output, and clipping those after a LayerNorm ruins it.
"""

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from workbench.data import Batch
from workbench.data.distance import Distance
from workbench.models import Arrays, Model, release_memory
from workbench.precision.editor import Editor
from workbench.precision.formats import FORMATS
from workbench.precision.opsets import raise_opset
from workbench.precision.placement import Site
from workbench.precision.survey import survey
from workbench.progress import Progress

OpenGraph = Callable[[ir.Model], Callable[[Arrays], Arrays]]

#: A site is tried if clipping its outliers would make its steps this much finer.
_WORTH_TRYING = 1.5
_MOST_SITES = 12
#: Clipping is risky on samples not yet seen, so it must leave at most this share of the error.
_CLEAR_GAIN = 0.99
_OPSET = 13
_FLOAT = ir.DataType.FLOAT
_INT8 = FORMATS["int8"]


def try_clipping(
    model: Model,
    limits: dict[Site, tuple[float, float]],
    batch: Batch,
    open_graph: OpenGraph,
    progress: Progress,
) -> dict[Site, float]:
    """Given a wide and a narrow limit for each site, return those that do better than the wide."""
    gains = {site: wide / narrow for site, (wide, narrow) in limits.items() if narrow > 0}
    doubtful = sorted((s for s in gains if gains[s] > _WORTH_TRYING), key=lambda s: -gains[s])
    if not doubtful:
        return {}
    release_memory()
    reference = batch.read(open_graph(model.graph())(batch.feeds))
    release_memory()
    graph, inputs = _with_limits_as_inputs(model, list(gains))
    run = open_graph(graph)

    def error(chosen: dict[Site, float]) -> float:
        fed = {inputs[s]: np.array(chosen.get(s, limits[s][0]) / _INT8.max, "f") for s in gains}
        outputs = batch.read(run({**batch.feeds, **fed}))
        return max(
            _error(outputs[n], exact, batch.real(n, exact)) for n, exact in reference.items()
        )

    best: dict[Site, float] = {}
    least, tried = error(best), doubtful[:_MOST_SITES]
    for done, site in enumerate(tried):
        progress("trying clipping", done / len(tried))
        wide, narrow = limits[site]
        for limit in (float(np.sqrt(wide * narrow)), narrow):
            if (found := error({**best, site: limit})) < least * _CLEAR_GAIN:
                best[site], least = limit, found
    return best


def _with_limits_as_inputs(model: Model, sites: list[Site]) -> tuple[ir.Model, dict[Site, str]]:
    """The model with each layer's input rounded to INT8 at a scale that is fed with the data."""
    graph, layers = model.graph(), survey(model).layers
    editor = Editor(graph)
    inputs = {site: editor.unique(f"{site[0]}/step") for site in sites}
    raise_opset(graph, _OPSET, editor)
    zero = editor.constant(np.zeros((), np.int8), "zero")
    rounded: dict[Site, ir.Value] = {}
    for node in list(graph.graph):
        layer, data = layers.get(node.name or ""), node.inputs[0] if node.inputs else None
        if layer is None or layer.site not in inputs or data is None or data.dtype != _FLOAT:
            continue
        if layer.site not in rounded:
            step = ir.val(inputs[layer.site], _FLOAT, [])
            graph.graph.inputs.append(step)
            editor.write_before(node)
            codes = editor.node("QuantizeLinear", [data, step, zero], "codes", _INT8.dtype)
            rounded[layer.site] = editor.node("DequantizeLinear", [codes, step, zero], "x", _FLOAT)
        node.replace_input_with(0, rounded[layer.site])
    return graph, inputs


def _error(values: np.ndarray, reference: np.ndarray, real: np.ndarray | None) -> float:
    """The relative error of a float output, without padding. Other outputs do not count."""
    if reference.dtype.kind != "f" or values.shape != reference.shape:
        return 0.0
    return Distance.in_detail(values, reference, real)[0].error
