"""Which variants this machine can offer, and what each needs from its process."""

import os
import platform

from workbench.engines import machine
from workbench.engines.backend import BACKENDS
from workbench.engines.effective import TF32_SWITCH
from workbench.engines.variant import Variant, split_text
from workbench.errors import VariantError
from workbench.models import Model

# On the CPU, ONNX Runtime has kernels of its own for these, and computes the rest in fp32.
_NATIVE_IN_ORT = ("fp32", "int8", "int8-dynamic")


def parse_variant(variant: str | Variant, model: Model | None = None) -> Variant:
	"""Read `backend:precision[+option][@device]`, which also becomes the variant's name.

	A bare precision takes the best back end that really runs it here.
	"""
	if isinstance(variant, Variant):
		return variant
	if not isinstance(variant, str):
		raise VariantError(
			f"{variant!r} is not a variant. Give text such as 'trt:fp16', or a wb.Variant."
		)
	backend, precision, options = split_text(variant)
	backend = backend or _best_backend(precision, options, model)
	return Variant(backend, precision, name=variant, **options)


def why_unavailable(variant: str | Variant, model: Model | None = None) -> str | None:
	"""Say why this machine or model cannot offer a variant, and the way out; None if it can."""
	variant = parse_variant(variant, model)
	return BACKENDS[variant.backend].why_unavailable(variant, model)


def default_variants(model: Model) -> list[Variant]:
	"""What is worth comparing here. The reference already stands for the source in fp32."""
	on_gpu = ["trt:fp32", "trt:fp16", "trt:bf16", "trt:int8", "trt:fp8", "torch:fp16@cuda"]
	chosen = [text for text in on_gpu if _worth_choosing(parse_variant(text), model)]
	if "trt:fp16" not in chosen:
		chosen += ["ort:fp32"] * (model.torch_source is not None)
		chosen += ["ort:int8", "sim:fp16", "sim:bf16", "sim:fp8"]
	elif "trt:int8" not in chosen:
		chosen.append("sim:int8")
	return [parse_variant(text) for text in chosen]


def reference_variant(model: Model) -> Variant:
	"""The source model in strict fp32, in the library that it came from."""
	return Variant("ort" if model.torch_source is None else "torch", "fp32", name="reference")


def worker_environment(variant: Variant) -> dict[str, str]:
	"""What to add to the environment of the process that runs this variant.

	TensorRT-RTX has true fp32 only with TF32 switched off before it loads, and a plan that is built
	so loads nowhere else. Every other variant therefore runs as it will in the user's own process.
	"""
	return {TF32_SWITCH: "0"} if (variant.backend, variant.precision) == ("trt", "fp32") else {}


def runtime_identity(variant: Variant) -> str:
	"""The library and hardware that a variant's results depend on, for cache keys."""
	backend = BACKENDS[variant.backend]
	device = backend.device(variant)
	switch = (os.environ | worker_environment(variant)).get(TF32_SWITCH)
	tf32 = ", TF32 off" if device != "cpu" and switch == "0" else ""
	return f"{backend.library()} on {machine.hardware(device)}{tf32}"


def describe_machine() -> dict[str, str]:
	found = {
		"system": platform.platform(),
		"cpu": f"{machine.cpu_name()}, {machine.usable_cores()} cores",
		"gpu": "; ".join(map(str, machine.gpus())) or "none",
		"python": platform.python_version(),
	}
	for name in ("precision-workbench", "numpy", "onnx", "torch"):
		found[name] = machine.installed_version(name) or "not installed"
	for backend in ("ort", "trt") if machine.gpus() else ("ort",):
		library, _, version = BACKENDS[backend].library().partition(" ")
		if version[:1].isdigit():
			found[library] = version
	return found


def _worth_choosing(variant: Variant, model: Model | None) -> bool:
	if why_unavailable(variant, model):
		return False
	return model is None or not BACKENDS[variant.backend].likely_refuses(variant, model)


def _best_backend(precision: str, options: dict[str, object], model: Model | None) -> str:
	if "mode" in options:
		return "torch"
	if "fallback" in options:
		return "trt"
	device = str(options.get("device", "cuda"))
	on_gpu = ["trt"] + ["torch"] * (
		model is not None and model.torch_source is not None and "weights" not in options
	)
	for backend in on_gpu + ["ort"] * ("device" in options) if device != "cpu" else []:
		if _worth_choosing(Variant(backend, precision, device=device), model):
			return backend
	if device != "cpu" and "device" in options:
		return "trt"  # its row will say what is missing
	return "ort" if precision in _NATIVE_IN_ORT else "sim"
