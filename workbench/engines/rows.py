"""Whether each row of a batch depends on that row alone, so that a batch can run in slices.

Two tests must agree. The graph is read for operators that work along the batch axis, which
finds mixing that only some data would show. Then the source model is run whole and in pieces,
which finds mixing behind reshapes and shape arithmetic.
"""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from workbench.data import Profile, batch_inputs, synthetic_samples
from workbench.errors import WorkbenchError
from workbench.models import Model

from .session import open_graph

# Operators with one `axis`, and its default.
_ALONG_AXIS = {"ArgMax": 0, "ArgMin": 0, "Softmax": -1, "LogSoftmax": -1, "TopK": -1}
_PROBE_ROWS = 5
_PIECES = (slice(0, 2), slice(2, _PROBE_ROWS))
_TOLERANCE = 1e-4


def why_rows_mix(model: Model, profiles: Sequence[Profile]) -> str | None:
	"""Return None if rows are independent, and otherwise the reason to think that they are not."""
	if reason := why_graph_mixes_rows(model):
		return reason
	batched = batch_inputs(model)
	try:
		feeds = synthetic_samples(model, _PROBE_ROWS, profiles=profiles).feeds_at(_PROBE_ROWS)
		run = open_graph(model.graph())
		whole = run(feeds)
		pieces = [run(feeds | {name: feeds[name][rows] for name in batched}) for rows in _PIECES]
	except WorkbenchError as error:
		return f"its rows could not be shown to be independent ({error})"
	for name, expected in whole.items():
		if np.shape(expected)[:1] != (_PROBE_ROWS,):
			return f"output {name!r} does not have a row for each input row"
		if not all(_same(p[name], expected[rows]) for p, rows in zip(pieces, _PIECES, strict=True)):
			return f"a row of output {name!r} changes with the rest of the batch"
	return None


def why_graph_mixes_rows(model: Model) -> str | None:
	"""The first test alone, which runs nothing."""
	batched = batch_inputs(model)
	symbols = {spec.shape[0] for spec in model.inputs if spec.name in batched and spec.shape}
	for node in model.graph().graph.all_nodes():
		if symbols & _axes_worked_along(node):
			return f"node {node.name!r} ({node.op_type}) works across the rows"
	return None


def _axes_worked_along(node: ir.Node) -> set[object]:
	"""The names of the dynamic axes that a node reduces, ranks or accumulates along."""
	data = node.inputs[0] if node.inputs else None
	if data is None or not data.shape:
		return set()
	if node.op_type in _ALONG_AXIS:
		axes = [node.attributes.get_int("axis", _ALONG_AXIS[node.op_type])]
	elif node.op_type.startswith("Reduce") or node.op_type == "CumSum":
		axes = list(node.attributes.get_ints("axes", ()))
		if len(node.inputs) > 1 and node.inputs[1] is not None:
			constant = ir.convenience.get_const_tensor(node.inputs[1])
			if constant is None:
				return set()
			axes = constant.numpy().ravel().tolist()
		if not axes and not node.attributes.get_int("noop_with_empty_axes", 0):
			axes = list(range(len(data.shape)))
	else:
		return set()
	return {getattr(data.shape[axis], "value", None) for axis in axes}


def _same(piece: np.ndarray, expected: np.ndarray) -> bool:
	if piece.shape != expected.shape:
		return False
	if expected.dtype.kind != "f":
		return np.array_equal(piece, expected)
	peak = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
	tolerance = max(_TOLERANCE, 4 * float(np.finfo(expected.dtype).eps))
	return np.allclose(piece, expected, rtol=0, atol=tolerance * peak, equal_nan=True)
