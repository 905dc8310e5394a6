"""Which variants this machine can offer, and what each needs from its process."""

import os
import platform
from typing import Any

from workbench.errors import VariantError
from workbench.models import Model

from . import machine
from .backend import BACKENDS
from .effective import TF32_SWITCH
from .other_model import BuiltEngine, OtherModel, is_a_model, names_a_model
from .variant import Variant, split_text

# On the CPU, ONNX Runtime has kernels of its own for these, and computes the rest in fp32.
_NATIVE_IN_ORT = ("fp32", "int8", "int8-dynamic")


def parse_variant(variant: Any, model: Model | None = None) -> Variant:
	"""Read `backend:precision[+option][@device]`, which also becomes the variant's name.

	A bare precision takes the best back end that really runs it here. Another model or engine
	runs as it is. With the study's `model`, a snapshot is taken of it.
	"""
	if isinstance(variant, Variant):
		return _with_snapshot(variant, model) if variant.model and model else variant
	if isinstance(variant, str):
		try:
			backend, precision, options = split_text(variant)
			backend = backend or _best_backend(precision, options, model)
			return Variant(backend, precision, name=variant, **options)
		except VariantError:
			if not names_a_model(variant):
				raise
	elif not is_a_model(variant):
		raise VariantError(
			f"{variant!r:.200} is not a variant. Give text such as 'trt:fp16', a wb.Variant, or another model."
		)
	return as_it_is(variant, model)


def as_it_is(source: Any, model: Model | None) -> Variant:
	"""Another model in its own precisions, on the back end that it came from."""
	other = OtherModel.of(source)
	other = other.snapshot(model) if model else other
	held, backend, device = other.held, "ort", None
	if isinstance(held, BuiltEngine):
		backend = held.backend
		device = None if held.device == BACKENDS[backend].default_device() else held.device
	elif held:
		backend = reference_variant(held).backend
	return Variant(backend, "fp32", device=device, model=other, name=other.name)


def _with_snapshot(variant: Variant, model: Model) -> Variant:
	other = variant.model.snapshot(model)
	held = other.held
	if isinstance(held, BuiltEngine) and not (variant.as_it_is and variant.backend == held.backend):
		raise VariantError(
			f"{other.name!r} is already built, so it runs only as it is. List it by itself among the variants."
		)
	return variant.replace(model=other, name=variant.name)


def why_unavailable(variant: str | Variant, model: Model | None = None) -> str | None:
	"""Say why this machine or model cannot offer a variant, and the way out; None if it can."""
	variant = parse_variant(variant, model)
	return BACKENDS[variant.backend].why_unavailable(variant, model and variant.runs(model))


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
	strict = (variant.backend, variant.precision) == ("trt", "fp32")
	added = {TF32_SWITCH: "0"} if strict and not (variant.model and variant.model.is_built) else {}
	if variant.plugins:  # they stay registered, so no other row may share their process
		added["WORKBENCH_PLUGINS"] = " ".join(one.digest for one in variant.plugins)
	return added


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
	if machine.gpus():
		found["driver"] = f"for CUDA {machine.dotted(machine.gpus()[0].driver_cuda)}"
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
	on_gpu = ["trt"] + ["torch"] * (model is not None and model.torch_source is not None and "weights" not in options)
	for backend in on_gpu + ["ort"] * ("device" in options) if device != "cpu" else []:
		if _worth_choosing(Variant(backend, precision, device=device), model):
			return backend
	if device != "cpu" and "device" in options:
		return "trt"  # its row will say what is missing
	return "ort" if precision in _NATIVE_IN_ORT else "sim"
