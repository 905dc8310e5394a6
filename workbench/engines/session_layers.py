"""The layers that an ONNX Runtime session really runs, from its profiler."""

import json
import math
import re
import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import onnx_ir as ir

from workbench.models import Arrays

from .backend import Layer
from .session import Session

#: Runs some work, and gives a time in ms for each span of the host's ns that the work returns.
Clock = Callable[[Callable[[], Sequence[range]]], list[float]]
_PROFILED_CALLS = 5
#: A normalisation, a sum and an activation.
_MOST_FUSED = 3
_KERNEL_EVENT = "_kernel_time"
#: What it adds to a name when it fuses a node, or computes an fp16 value in fp32.
_MARKS = re.compile(
	r"^fused |/MatMulAdd.*|/\w+Fusion/$|(_nhwc)?(_token_\d+)+$|_nhwc$"
	r"|^InsertedPrecisionFreeCast_(?=.*_nchwc)"
)


def host_clock(work: Callable[[], Sequence[range]]) -> list[float]:
	return [len(span) / 1e6 for span in work()]


def no_clock(work: Callable[[], Sequence[range]]) -> list[float]:
	return [math.nan] * len(work())


def profiled_layers(session: Session, feeds: Arrays, clock: Clock) -> list[Layer]:
	"""`session` was opened with profiling on, which this ends."""
	called: list[tuple[str, str]] = []

	def work() -> list[range]:
		for _ in range(_PROFILED_CALLS):
			session.run(feeds)
		spans, zero = [], session.native.get_profiling_start_time_ns()
		for event in json.loads(Path(session.native.end_profiling()).read_bytes()):
			if event["cat"] == "Node" and event["name"].endswith(_KERNEL_EVENT):
				called.append((event["name"].removesuffix(_KERNEL_EVENT), event["args"]["op_name"]))
				start = zero + event["ts"] * 1000
				spans.append(range(start, start + event["dur"] * 1000))
		return spans

	times = defaultdict(list)
	for ms, layer in zip(clock(work), called, strict=True):
		times[layer].append(ms)
	# A fused layer is named after one of its nodes, or after that node's output.
	nodes = list(ir.load(session.path).graph.all_nodes())
	named = {f"{value.name}_nchwc": node for node in nodes for value in node.outputs}
	named |= {str(node.name): node for node in nodes}
	layers = []
	for (name, operator), calls in times.items():
		inside = _fused_up_to(named.get(name, named.get(_MARKS.sub("", name))), operator)
		layers.append(Layer(name, operator, statistics.median(calls), inside))
	return layers


def _fused_up_to(node: ir.Node | None, operator: str) -> tuple[str, ...]:
	"""A convolution's kernel may bear the name of the sum or the activation that it took in."""
	paths = [] if node is None else [[node]]
	for path in paths if "Conv" in operator else ():
		if path[0].op_type.startswith("Conv"):
			return tuple(str(one.name) for one in path)
		if len(path) <= _MOST_FUSED:
			paths += [[earlier, *path] for earlier in path[0].predecessors()]
	return () if node is None else (str(node.name),)
