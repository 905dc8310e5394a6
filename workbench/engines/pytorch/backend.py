"""The `torch` back end. Asking what it can do does not load PyTorch."""

from workbench.engines import machine
from workbench.engines.backend import Backend, Request, Runner
from workbench.engines.variant import Variant
from workbench.models import Model
from workbench.precision import FORMATS


class PyTorch(Backend):
	name = "torch"
	aliases = ("pytorch",)
	options = ("mode", "rest")
	# With fp16, torchao's int8 sums overflow, and its fp8 has one scale for a whole batch.
	rest = "bf16"
	has_graph = False

	def default_device(self) -> str:
		return "cuda" if machine.gpus() and not machine.why_no_cuda_torch() else "cpu"

	def library(self) -> str:
		versions = {name: machine.installed_version(name) for name in ("torch", "torchao")}
		return ", ".join(f"{name} {version}" for name, version in versions.items() if version)

	def why_unavailable(self, variant: Variant, model: Model | None) -> str | None:
		precision, device = variant.precision, self.device(variant)
		if model is not None and model.torch_source is None:
			return (
				"This model is an ONNX graph, which PyTorch cannot run. "
				f"Load the PyTorch module instead, or use sim:{precision}."
			)
		if machine.installed_version("torch") is None:
			return "PyTorch is not installed. Run `pip install torch`."
		if FORMATS[precision].quantized and (reason := _why_not_quantized(precision, model)):
			return reason
		if device != "cpu":
			lacking = (machine.why_no_gpu(device, one) for one in (precision, variant.recipe.base))
			return next(filter(None, lacking), None) or machine.why_no_cuda_torch()
		if precision in ("tf32", "fp8"):
			return (
				f"PyTorch needs an NVIDIA GPU for {precision}. Use sim:{precision} to see the error that it would give."
			)
		if variant.mode == "graph":
			return f"A CUDA graph needs an NVIDIA GPU. Use torch:{precision}+compile on the CPU."
		return None

	def likely_refuses(self, variant: Variant, model: Model) -> bool:
		"""torchao leaves convolutions alone, and is slow unless it is compiled."""
		return FORMATS[variant.precision].quantized

	def build(self, request: Request) -> Runner:
		from .runners import CpuRunner, GpuRunner, Module

		device = self.device(request.variant)
		request.progress("converting", None)
		module = Module(request.model, request.variant, device)
		return CpuRunner(module) if device == "cpu" else GpuRunner(module)


def _why_not_quantized(precision: str, model: Model | None) -> str | None:
	instead = f"trt:{precision} or sim:{precision}"
	if precision not in ("int8", "fp8"):
		return f"The torch back end quantizes to int8 and fp8 only. Use sim:{precision}."
	if machine.installed_version("torchao") is None:
		return "PyTorch quantizes through torchao, which is not installed. Run `pip install torchao`."
	if model and model.torch_source and model.torch_source.kind != "python":
		return (
			"TorchScript and exported programs have no nn.Linear for torchao to quantize. "
			f"Load the nn.Module, or use {instead}."
		)
	return None
