"""ONNX Runtime, as it would be deployed: the typed graph, with the optimisers on."""

from collections.abc import Sequence
from typing import Any

import onnx_ir as ir
import onnxruntime

from workbench.data import Profile
from workbench.errors import UnavailableError
from workbench.files import Scratch
from workbench.models import Model
from workbench.precision import FORMATS, Target, lower_typed
from workbench.precision.schemes import IN_BLOCKS

from . import effective, machine, providers
from .backend import PLAN_OPTIONS, Backend, Request, Runner
from .onnx_target import IntegerKernels, has_integer_kernels
from .session import GRAPH_FILE, stored_graph
from .session_runners import OptimisedRunner
from .variant import Variant

_GET_CUDA = (
	"Run `pip uninstall onnxruntime onnxruntime-gpu`, which share a folder, and then "
	'`pip install "onnxruntime-gpu[cuda,cudnn]"`. Set WORKBENCH_ONNXRUNTIME=onnxruntime-gpu '
	"whenever you install the workbench, or pip brings the other back."
)


class OnnxRuntime(Backend):
	name = "ort"
	aliases = ("onnxruntime", "onnx-runtime", "onnx")
	options = (*PLAN_OPTIONS, "symmetric")
	rest = "fp32"

	def library(self) -> str:
		return f"onnxruntime {onnxruntime.__version__}"

	def why_unavailable(self, variant: Variant, model: Model | None) -> str | None:
		for name in sorted(variant.recipe.formats.intersection(IN_BLOCKS)):
			return f"ONNX Runtime has no {name}. Use sim:{name} to see the error that it would give."
		if self.device(variant) != "cpu":
			return _why_no_cuda(self.device(variant), variant.precision)
		for precision in {variant.precision, variant.rest} & {"tf32", "bf16"}:
			return (
				f"ONNX Runtime has no {precision} on the CPU. "
				f"Use sim:{variant.precision} to see the error that it would give."
			)
		return None

	def target(self, variant: Variant) -> Target:
		return IntegerKernels(asymmetric=True) if has_integer_kernels(variant.recipe) else Target()

	def likely_refuses(self, variant: Variant, model: Model) -> bool:
		"""On CUDA it only rounds to the quantized formats, and computes in floats."""
		return self.device(variant) != "cpu" and FORMATS[variant.precision].quantized

	def build(self, request: Request) -> Runner:
		plan = request.plan()
		request.progress("converting", None)
		graph = lower_typed(request.model, plan)
		request.progress("building", None)
		return self._open(graph, request.variant, effective.of_plan(request.model, plan))

	def build_graph(self, graph: ir.Model, variant: Variant, profiles: Sequence[Profile]) -> Runner:
		return self._open(graph, variant, effective.of_graph(graph))

	def read(self, files: Scratch, settings: dict[str, Any], device: str) -> Runner:
		if device != "cpu" and (reason := _why_no_cuda(device, "fp32")):
			raise UnavailableError(reason)
		arithmetic = effective.Arithmetic.from_json(settings["arithmetic"])
		return _runner(files, arithmetic, device)

	def _open(self, graph: ir.Model, variant: Variant, arithmetic: effective.Arithmetic) -> Runner:
		graph = graph.clone()
		_unshare_int8_constants(graph)
		return _runner(stored_graph(graph), arithmetic, self.device(variant))


def _runner(files: Scratch, arithmetic: effective.Arithmetic, device: str) -> Runner:
	if device == "cpu":
		return OptimisedRunner(files, arithmetic, device)
	graph = ir.load(files.path / GRAPH_FILE).graph
	has_text = any(value.dtype == ir.DataType.STRING for value in (*graph.inputs, *graph.outputs))
	if not (has_text or machine.why_no_cuda_torch()):
		from .cuda.bound_session import BoundSessionRunner

		return BoundSessionRunner(files, arithmetic, device)
	runner = OptimisedRunner(files, arithmetic, device)
	why = "Text cannot lie on a GPU" if has_text else "PyTorch cannot use this GPU"
	runner.notes += (f"{why}, so this time includes copies to and from the host.",)
	return runner


def _unshare_int8_constants(graph: ir.Model) -> None:
	"""ONNX Runtime's guard against int8 saturation cannot convert a constant twice."""
	for part in graph.graphs():
		for value in list(part.initializers.values()):
			uses = [use for use in value.uses() if use.node.op_type == "DequantizeLinear"]
			if value.dtype != ir.DataType.INT8 or value.const_value is None:
				continue
			for number, (node, slot) in enumerate(uses[1:]):
				name = f"{value.name}/copy_{number}"
				copy = ir.val(name, const_value=ir.tensor(value.const_value.numpy(), name=name))
				part.register_initializer(copy)
				node.replace_input_with(slot, copy)


def _why_no_cuda(device: str, precision: str) -> str | None:
	if reason := machine.why_no_gpu(device, precision):
		return reason
	if providers.CUDA not in onnxruntime.get_available_providers():
		return clash() or f"This ONNX Runtime has no CUDA. {_GET_CUDA}"
	gpu, cuda = machine.gpu_at(device), getattr(onnxruntime, "cuda_version", None)
	older = "its build for CUDA 12 (onnxruntime.ai/docs/install)"
	return gpu and machine.why_cuda_fails("onnxruntime-gpu", machine.release(cuda), gpu, older)


def clash() -> str | None:
	if all(map(machine.installed_version, ("onnxruntime", "onnxruntime-gpu"))):
		return f"onnxruntime and onnxruntime-gpu have overwritten each other's files. {_GET_CUDA}"
	return None
