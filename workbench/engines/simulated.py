"""The simulation: any format's rounding on any CPU, with no claim about speed."""

import math
from typing import Any

import onnx_ir as ir
import onnxruntime

from workbench.files import Scratch
from workbench.models import Model
from workbench.precision import Target, lower_simulated, lower_typed
from workbench.precision.schemes import DYNAMIC

from . import effective
from .backend import PLAN_OPTIONS, Backend, Layer, Request, Route, Runner, Values
from .onnx_target import IntegerKernels, has_integer_kernels
from .session import Session, session_options, stored_graph, weight_bytes
from .session_runners import SessionRunner
from .tensorrt.target import TensorRTTarget
from .variant import Variant


class Simulation(Backend):
	name = "sim"
	aliases = ("simulated", "simulation")
	options = (*PLAN_OPTIONS, "accumulate")
	timed = False

	def library(self) -> str:
		return f"onnxruntime {onnxruntime.__version__}"

	def why_unavailable(self, variant: Variant, model: Model | None) -> str | None:
		if self.device(variant) != "cpu":
			return f"The simulation runs on the CPU. Leave out '@{variant.device}'."
		return None

	def target(self, variant: Variant) -> Target:
		"""TensorRT's, but ONNX Runtime's for what that runs: int8 with the rest in fp32."""
		is_int8 = variant.precision in ("int8", *DYNAMIC)
		as_in_onnx_runtime = is_int8 and has_integer_kernels(variant.recipe)
		return IntegerKernels() if as_in_onnx_runtime else TensorRTTarget()

	def build(self, request: Request) -> Runner:
		model, plan = request.model, request.plan()
		request.progress("converting", None)
		arithmetic = effective.of_plan(model, plan)
		source = model.graph()
		settings = {
			"effective": f"simulated {arithmetic.summary}",
			"notes": arithmetic.notes,
			"size_bytes": _exported_bytes(model, source, lower_typed(model, plan)),
			"nodes": [[node.name, node.op_type] for node in source.graph],
		}
		files = stored_graph(lower_simulated(model, plan))
		request.progress("building", None)
		return SimulatedRunner(files, settings)

	def read(self, files: Scratch, settings: dict[str, Any], device: str) -> Runner:
		return SimulatedRunner(files, settings)


class SimulatedRunner(SessionRunner):
	timed = False

	def __init__(self, files: Scratch, settings: dict[str, Any]) -> None:
		super().__init__(Session(files, session_options(optimise=False)))
		self.settings = settings
		self.effective = settings["effective"]
		self.notes = tuple(settings["notes"])
		self.size_bytes = settings["size_bytes"]

	@property
	def last_ms(self) -> None:
		return None

	def layers(self, feeds: Values, route: Route) -> list[Layer]:
		return [Layer(name, op, math.nan, (name,)) for name, op in self.settings["nodes"]]


def _exported_bytes(model: Model, source: ir.Model, typed: ir.Model) -> int:
	"""The size of the file that would be deployed, not of the fp32 graph that stands in for it."""
	return model.size_bytes - weight_bytes(source) + weight_bytes(typed)
