"""The runtimes that can read an exported file, each opened as the file's user would open it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime

from workbench.data import Profile
from workbench.errors import EngineError
from workbench.files import Scratch
from workbench.models import Arrays, Model

from .backend import BACKENDS, Destination, Layer, Route, Runner, Values
from .building import build_from_graph, load_engine
from .engine import Engine, Interface
from .providers import CUDA, providers_for
from .session import FAITHFUL_KERNELS, Session, default_options
from .variant import Variant


@dataclass(frozen=True)
class Reader:
	library: str
	open: Callable[[], Engine]
	#: What its user must set, as code for a session's `options` or `providers`.
	settings: tuple[str, ...] = ()

	def __str__(self) -> str:
		return f"{self.library} with {' and '.join(self.settings) or 'default settings'}"


def engine_reader(file: Path, variant: Variant) -> Reader:
	backend = BACKENDS[variant.backend]
	return Reader(backend.library(), partial(load_engine, file, device=backend.device(variant)))


def tensorrt_reader(file: Path, variant: Variant, profiles: Sequence[Profile]) -> Reader:
	return Reader(BACKENDS["trt"].library(), lambda: build_from_graph(ir.load(file), variant, profiles))


def onnx_runtime_readers(files: Scratch, model: Model, device: str) -> Iterator[Reader]:
	"""A default session first, and then those that change the graph's arithmetic less."""

	def reader(options: onnxruntime.SessionOptions, *settings: str, **on_cuda: int) -> Reader:
		def start() -> Engine:
			return _engine(Session(files, options, providers_for(device, **on_cuda)).run, model)

		return Reader(BACKENDS["ort"].library(), start, settings)

	yield reader(default_options())
	if device != "cpu":
		yield reader(default_options(), f"providers={[(CUDA, {'use_tf32': 0})]}", use_tf32=0)
	for entry in FAITHFUL_KERNELS.items():
		options = default_options()
		options.add_session_config_entry(*entry)
		yield reader(options, f"options.add_session_config_entry{entry!r}")
	options = default_options()
	options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
	yield reader(
		options,
		"options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL",
	)


def reference_reader(file: Path, model: Model) -> Reader:
	"""ONNX's own definition of each operator. It computes in the file's types, and slowly."""

	def start() -> Engine:
		from onnx.reference import ReferenceEvaluator

		def run(feeds: Arrays) -> Arrays:
			try:
				with np.errstate(all="ignore"):
					evaluator = ReferenceEvaluator(str(file))
					results: Any = evaluator.run(None, feeds)
			except Exception as error:  # its operators raise whatever NumPy does
				raise EngineError(f"{type(error).__name__}: {error}") from error
			return dict(zip(evaluator.output_names, map(np.asarray, results), strict=True))

		return _engine(run, model)

	return Reader(f"onnx.reference {onnx.__version__}", start)


def _engine(run: Callable[[Arrays], Arrays], model: Model) -> Engine:
	return Engine("", _FunctionRunner(run), Interface(model.inputs, model.outputs), 0.0)


class _FunctionRunner(Runner):
	last_ms = None

	def __init__(self, run: Callable[[Arrays], Arrays]) -> None:
		self._run = run

	def run(self, feeds: Values, route: Route, destination: Destination) -> Values:
		return self._run(feeds)

	def layers(self, feeds: Values, route: Route) -> list[Layer]:
		return []

	def close(self) -> None:
		del self._run
