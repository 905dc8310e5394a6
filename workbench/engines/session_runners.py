"""Running an ONNX Runtime session on inputs and outputs in host memory."""

import time
from pathlib import Path

import onnx_ir as ir
import onnxruntime

from workbench.files import Scratch

from . import effective, providers
from .backend import Destination, Layer, Route, Runner, Values
from .session import GRAPH_FILE, Session, session_options
from .session_layers import Clock, host_clock, no_clock, profiled_layers
from .values import as_array, deliver


class SessionRunner(Runner):
	"""Runs the graph in `files`, and saves itself as those files."""

	def __init__(self, session: Session) -> None:
		self.session = session
		self._last_ms: float | None = None
		self.size_bytes = sum(file.stat().st_size for file in session.files.path.iterdir())

	def run(self, feeds: Values, route: Route, destination: Destination) -> Values:
		arrays = {name: as_array(value) for name, value in feeds.items()}
		start = time.perf_counter()
		outputs = self.session.run(arrays)
		self._last_ms = (time.perf_counter() - start) * 1e3
		return {name: deliver(value, destination) for name, value in outputs.items()}

	@property
	def last_ms(self) -> float | None:
		return self._last_ms

	def files(self) -> dict[str, Path]:
		return {file.name: file for file in self.session.files.path.iterdir()}

	def close(self) -> None:
		del self.session


class OptimisedRunner(SessionRunner):
	"""`stream` is the CUDA stream to compute on, where it is not ONNX Runtime's own."""

	def __init__(self, files: Scratch, arithmetic: effective.Arithmetic, device: str, stream: int = 0) -> None:
		self.device = device
		self.settings = {"arithmetic": arithmetic}
		self._has_fp8 = "fp8" in arithmetic.formats
		if device == "cpu":
			self._providers = providers.providers_for(device)
			super().__init__(Session(files, self._options(), self._providers))
			self.effective, self.notes = _what_runs_on_the_cpu(arithmetic)
			return
		graph = ir.load(files.path / GRAPH_FILE).graph
		tf32 = providers.choose_tf32(graph, arithmetic)
		on_stream = {"user_compute_stream": stream} if stream else {}
		self._providers = providers.providers_for(device, use_tf32=int(tf32.allowed), **on_stream)
		super().__init__(Session(files, self._options(), self._providers))
		providers.require_cuda(self.session)
		self.assignment = providers.assignment(self.session, graph)
		self.effective, notes = providers.describe(self.assignment, arithmetic)
		self.notes = (*notes, *tf32.notes)

	def layers(self, feeds: Values, route: Route) -> list[Layer]:
		# On CUDA, the host's clock sees only the launches.
		return self.layers_timed_by(host_clock if self.device == "cpu" else no_clock, feeds)

	def layers_timed_by(self, clock: Clock, feeds: Values) -> list[Layer]:
		log, options = Scratch(), self._options()
		options.enable_profiling = True
		options.profile_file_prefix = str(log.path / "profile")
		session = Session(self.session.files, options, self._providers)
		arrays = {name: as_array(value) for name, value in feeds.items()}
		return profiled_layers(session, arrays, clock)

	def _options(self) -> onnxruntime.SessionOptions:
		options = session_options(optimise=True)
		if self._has_fp8:
			# Its optimisers take fp8 for an integer type, and drop the Relu before a quantizer.
			options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
		if self.device != "cpu":
			options.add_session_config_entry(*providers.RECORD_ASSIGNMENT)
		return options


def _what_runs_on_the_cpu(arithmetic: effective.Arithmetic) -> tuple[str, tuple[str, ...]]:
	summary, notes = arithmetic.summary, arithmetic.notes
	if "fp16" in arithmetic.formats:
		note = (
			"On the CPU, ONNX Runtime stores fp16 but computes most operators in fp32, which hides "
			"overflow. Use sim:fp16 to see the error of true fp16."
		)
		return f"{summary}, {effective.WIDENED}", (*notes, note)
	if "fp8" in arithmetic.formats:
		note = "On the CPU, ONNX Runtime rounds to fp8 and then computes in fp32, so it is no faster."
		return f"{summary}, {effective.WIDENED}", (*notes, note)
	return summary, notes
