"""Find the nodes that fp16 cannot hold, from the largest values that samples give them."""

from collections.abc import Mapping

import onnx_ir as ir

from workbench.models import Model

from .constants import MASKING, clamp_limit
from .editor import Editor
from .formats import FORMATS
from .operators import EXACT
from .survey import Role, constant_peaks, survey

#: A tensor counts as overflowing from this share of the limit, as new data may go higher.
HEADROOM = 0.5
LIMIT = HEADROOM * FORMATS["fp16"].max
#: A large constant of theirs is only a bound, and loses nothing by being clamped.
_BOUNDING = ("Clip", "Max", "Min")
_SOFTMAXES = ("Attention", "Softmax")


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
		# A node that only picks among measured values makes no larger one.
		if facts and facts.slots and name not in masked and not (facts.op_type in EXACT and facts.role is Role.FOLLOWS):
			editor.write_after(node)
			for output in node.outputs:
				probe(output, name)
	editor.write_at_end(graph.graph)
	for value in graph.graph.inputs:
		probe(value, str(value.name))
	return probes


def nodes_at_risk(model: Model, peaks: Mapping[str, float]) -> dict[str, float]:
	"""The nodes that read or write a value past `LIMIT`, and the largest such value of each."""
	carrying, masked, found = dict(peaks), _masked(model), {}
	for name, facts in survey(model).nodes.items():
		read = max((carrying.get(s.node or s.value, 0) for s in facts.sources), default=0)
		if read and facts.op_type in EXACT:
			carrying[name] = read
		loses = name not in masked and facts.op_type not in _BOUNDING
		sizes = (peak.size for peak in constant_peaks(model).get(name, ()) if loses)
		clamped = [size for size in sizes if size > FORMATS["fp16"].max]
		if peak := max(read, carrying.get(name, 0), *clamped):
			found[name] = peak
	return found


def _masked(model: Model) -> set[str]:
	"""The nodes that carry a huge constant to a softmax, which the lowering can safely clamp."""
	nodes, carrying, needed = survey(model).nodes, set[str](), set[str | None]()
	for name, facts in nodes.items():
		sizes = (peak.size for peak in constant_peaks(model).get(name, ()))
		has_mask = any(clamp_limit("fp16", s, facts.op_type) < FORMATS["fp16"].max for s in sizes)
		passes_on = facts.op_type in MASKING or facts.op_type in EXACT
		if has_mask or (passes_on and any(source.node in carrying for source in facts.sources)):
			carrying.add(name)
	for name, facts in reversed(nodes.items()):
		# A mask is also compared with, to find the rows that it hides altogether.
		if facts.op_type in _SOFTMAXES or (facts.slots and not facts.slots.outputs):
			needed.add(name)
		if name in needed:
			needed.update(source.node for source in facts.sources if source.node in carrying)
	return {name for name in carrying if name in needed}
