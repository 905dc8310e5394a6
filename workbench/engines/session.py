"""ONNX Runtime sessions on graphs of any size."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx_ir as ir
import onnxruntime

from workbench.errors import BuildError, EngineError
from workbench.files import Scratch
from workbench.models import Arrays, TensorSpec, release_memory
from workbench.models.storage import tensors

GRAPH_FILE = "graph.onnx"
# Protobuf ends at 2 GiB, and well before that a file costs less memory than three copies do.
_INLINE_LIMIT_BYTES = 2**26
_FATAL_ONLY = 4
_UNPLACED = re.compile(r"Provider type for (?P<operator>\w+) node with name '(?P<name>.*?)' is not")
#: Settings without which the optimised kernels compute something else than the graph says.
FAITHFUL_KERNELS = {
	# int8 kernels would saturate on x86 processors that lack VNNI.
	"session.x64quantprecision": "1",
	# Products with int4 weights would also quantize their activations.
	"session.qdq_matmulnbits_accuracy_level": "1",
}


def open_graph(graph: ir.Model) -> Callable[[Arrays], Arrays]:
	"""Return a function that runs `graph` on the CPU exactly as written, with no optimiser."""
	return Session(stored_graph(graph), session_options(optimise=False)).run


def default_options() -> onnxruntime.SessionOptions:
	options = onnxruntime.SessionOptions()
	options.log_severity_level = _FATAL_ONLY
	return options


def session_options(*, optimise: bool) -> onnxruntime.SessionOptions:
	options = default_options()
	if optimise:
		# Idle threads may spin during a run, but not after it, where they would slow a rival.
		options.add_session_config_entry("session.force_spinning_stop", "1")
		for entry in FAITHFUL_KERNELS.items():
			options.add_session_config_entry(*entry)
	else:
		options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
		options.add_session_config_entry("session.intra_op.allow_spinning", "0")
		# In the graph's own order. Its usual one leaves side outputs, and their tensors, till last.
		options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
	return options


def weight_bytes(graph: ir.Model) -> int:
	return sum(tensor.nbytes for tensor in tensors(graph) if tensor.dtype != ir.DataType.STRING)


class Session:
	"""A session on the graph that `stored_graph` put in `files`."""

	def __init__(
		self,
		files: Scratch,
		options: onnxruntime.SessionOptions,
		providers: Sequence[Any] = ("CPUExecutionProvider",),
	) -> None:
		self.files = files
		self.path = files.path / GRAPH_FILE
		release_memory()  # the session takes its own copy of the weights that were just written
		try:
			self.native = onnxruntime.InferenceSession(self.path, options, providers, enable_fallback=False)
		except Exception as error:  # its errors share no base class
			reason = str(error).replace(f"Load model from {self.path} failed:", "")
			if node := _UNPLACED.search(reason):
				reason = (
					f"it has no kernel for {node['name']!r} ({node['operator']}) in this type, on "
					f"CUDA or on the CPU. Pass keep=['op:{node['operator']}'] to run it in fp32."
				)
			raise BuildError(f"ONNX Runtime cannot load the graph: {reason}") from error
		self._inputs = [spec.name for spec in self.native.get_inputs()]
		self._outputs = [spec.name for spec in self.native.get_outputs()]

	def run(self, feeds: Arrays) -> Arrays:
		needed = {name: np.asarray(feeds[name]) for name in self._inputs if name in feeds}
		with run_errors():
			results = self.native.run(None, needed)
		return dict(zip(self._outputs, results, strict=True))


@contextmanager
def run_errors() -> Iterator[None]:
	try:
		yield
	except Exception as error:
		raise EngineError(f"ONNX Runtime cannot run the graph: {error}") from error


def stored_graph(graph: ir.Model) -> Scratch:
	"""Write the graph to a new folder, with its weights in a file beside it if they are large."""
	files = Scratch()
	path = files.path / GRAPH_FILE
	try:
		if weight_bytes(graph) > _INLINE_LIMIT_BYTES:
			ir.save(graph, path, external_data=f"{GRAPH_FILE}.data", size_threshold_bytes=1024)
		else:
			ir.save(ir.external_data.load_to_model(graph.clone()), path)
	except OSError as error:
		raise BuildError(
			f"Cannot write the graph to '{files.path.parent}': {error.strerror or error}. "
			"Free some space, or set TMPDIR to another folder."
		) from error
	return files


def graph_specs(values: Iterable[ir.Value]) -> tuple[TensorSpec, ...]:
	return tuple(
		TensorSpec(
			str(value.name),
			np.dtype((value.dtype or ir.DataType.FLOAT).numpy()),
			None
			if value.shape is None
			else tuple(size if isinstance(size, int) else str(size) for size in value.shape),
		)
		for value in values
		if not value.is_initializer() or value.is_graph_output()
	)
