"""The `torch` back end. Asking what it can do does not load PyTorch."""

from workbench.engines import machine
from workbench.engines.backend import Backend, Request, Runner
from workbench.engines.variant import Variant
from workbench.models import Model
from workbench.precision import FORMATS


class PyTorch(Backend):
    name = "torch"
    aliases = ("pytorch",)
    options = ("mode",)

    def default_device(self) -> str:
        return "cuda" if machine.gpus() and not machine.why_no_cuda_torch() else "cpu"

    def library(self) -> str:
        return f"torch {machine.installed_version('torch')}"

    def why_unavailable(self, variant: Variant, model: Model | None) -> str | None:
        precision, device = variant.precision, self.device(variant)
        if model is not None and model.torch_source is None:
            return (
                "This model is an ONNX graph, which PyTorch cannot run. "
                f"Load the PyTorch module instead, or use sim:{precision}."
            )
        if machine.installed_version("torch") is None:
            return 'PyTorch is not installed. Run `pip install "precision-workbench[torch]"`.'
        if FORMATS[precision].quantized:
            return f"The torch back end does not quantize. Use trt:{precision} or sim:{precision}."
        if device != "cpu":
            return machine.why_no_gpu(device, precision) or machine.why_no_cuda_torch()
        if precision == "tf32":
            return "TF32 needs an NVIDIA GPU. Use sim:tf32 to see the error that it would give."
        if variant.mode == "graph":
            return f"A CUDA graph needs an NVIDIA GPU. Use torch:{precision}+compile on the CPU."
        return None

    def build(self, request: Request) -> Runner:
        from workbench.engines.pytorch.runners import CpuRunner, GpuRunner, Module

        device = self.device(request.variant)
        request.progress("converting", None)
        module = Module(request.model, request.variant, device)
        return CpuRunner(module) if device == "cpu" else GpuRunner(module)
