"""Find the nodes that fp16 cannot hold, from the largest values that samples give them."""

from collections.abc import Mapping

import onnx_ir as ir

from workbench.models import Model
from workbench.precision.constants import MASKING, clamp_limit
from workbench.precision.editor import Editor
from workbench.precision.formats import FORMATS
from workbench.precision.operators import EXACT
from workbench.precision.survey import Survey, constant_peaks, survey

#: Half of fp16's range, as new data may go higher than the samples did.
LIMIT = FORMATS["fp16"].max / 2
#: A large constant of theirs is only a bound, and loses nothing by being clamped.
_BOUNDING = ("Clip", "Max", "Min")


def add_probes(model: Model, graph: ir.Model) -> dict[str, str]:
    """Give `graph` the extremes of its tensors, as {new value: the node or input that it is of}."""
    known, masked, editor = survey(model), _masked(model), Editor(graph)
    probes: dict[str, str] = {}

    def probe(value: ir.Value, owner: str) -> None:
        if value.name and value.dtype == ir.DataType.FLOAT:
            for extreme in ("ReduceMax", "ReduceMin"):
                probes[str(editor.node(extreme, [value], "extreme", keepdims=0).name)] = owner

    for node in list(graph.graph):
        facts = known.nodes.get(name := str(node.name))
        if facts and facts.slots and facts.op_type not in EXACT and name not in masked:
            editor.write_after(node)
            for output in node.outputs:
                probe(output, name)
        elif facts and name not in masked and not facts.sources:  # it looks weights up
            editor.write_after(node)
            probe(node.outputs[0], name)
    editor.write_at_end(graph.graph)
    for value in graph.graph.inputs:
        probe(value, str(value.name))
    return probes


def nodes_at_risk(model: Model, peaks: Mapping[str, float]) -> dict[str, float]:
    """The nodes that read or write a value past `LIMIT`, and the largest such value of each."""
    known, found = survey(model), {}
    carrying = {owner: peak for owner, peak in peaks.items() if peak > LIMIT}
    for name, facts in known.nodes.items():
        read = max((carrying.get(s.node or s.value, 0) for s in facts.sources), default=0)
        if read and facts.op_type in EXACT:
            carrying[name] = read
        weights = (peak.size for peak in constant_peaks(model).get(name, ()))
        clamped = [size for size in weights if _is_lost(size, facts.op_type)]
        if peak := max(read, carrying.get(name, 0), *clamped):
            found[name] = peak
    return found


def _is_mask(size: float, op_type: str) -> bool:
    return clamp_limit("fp16", size, op_type) < FORMATS["fp16"].max


def _is_lost(size: float, op_type: str) -> bool:
    return size > FORMATS["fp16"].max and not _is_mask(size, op_type) and op_type not in _BOUNDING


def _masked(model: Model) -> set[str]:
    """The nodes that pass on a mask's huge constant, which the lowering clamps."""
    known: Survey = survey(model)
    found: set[str] = set()
    for name, facts in known.nodes.items():
        constants = constant_peaks(model).get(name, ())
        passes_on = facts.op_type in MASKING or facts.op_type in EXACT
        if any(_is_mask(peak.size, facts.op_type) for peak in constants) or (
            passes_on and any(source.node in found for source in facts.sources)
        ):
            found.add(name)
    return found
