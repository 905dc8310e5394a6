"""Which cards and drivers the installed TensorRT runs on, and in which formats."""

from typing import Any

from workbench.engines import effective, machine
from workbench.engines.machine import TURING, Gpu
from workbench.engines.variant import Variant
from workbench.models import Model

from . import library

STANDARD = "the standard TensorRT (`pip install tensorrt`)"
_FIRST_WITH_PACKED_WEIGHTS = (8, 0)
#: From this release, TensorRT-RTX loads no engine on a card that it does not list.
_ONLY_LISTED_FROM = (1, 7)
_INT8_CONVOLUTIONS_FROM = _CHECKS_TURING_FROM = (1, 7)


def gpu_of(variant: Variant) -> Gpu | None:
	return machine.gpu_at(variant.device or "cuda")


def listed_as(gpu: Gpu) -> Any:
	"""TensorRT-RTX's name for this kind of card, if it has one."""
	names = getattr(library.load().trt, "ComputeCapability", None)
	return getattr(names, "SM" + "".join(map(str, gpu.capability)), None)


def lacks_int8_convolutions(gpu: Gpu | None) -> str | None:
	lib = library.load()
	if not lib.compiles_at_run_time:
		return None
	if gpu and gpu.capability == TURING:
		return "TensorRT-RTX has no native int8 convolution on a Turing card."
	if lib.version < _INT8_CONVOLUTIONS_FROM:
		return "TensorRT-RTX has no int8 convolution before release 1.7; it has fp8 ones."
	return None


def overlooks_fp32_products(gpu: Gpu | None) -> bool:
	lib, is_turing = library.load(), gpu is not None and gpu.capability == TURING
	return is_turing and lib.compiles_at_run_time and lib.version < _CHECKS_TURING_FROM


def why_not_on(gpu: Gpu, variant: Variant, model: Model | None) -> str | None:
	if gpu.capability < TURING:
		return (
			f"This GPU ({gpu}) is too old for TensorRT, which needs compute capability 7.5 "
			"(GTX 16 or RTX 20). The sim back end shows the errors without it."
		)
	lib = library.load()
	if reason := machine.why_cuda_fails(lib.name, lib.cuda, gpu, lib.for_cuda_12):
		return reason
	rtx = lib.compiles_at_run_time
	if rtx and lib.version >= _ONLY_LISTED_FROM and listed_as(gpu) is None:
		return (
			f"{lib.name} does not run on this GPU ({gpu}). Install {STANDARD}, or on Hopper "
			'`pip install "tensorrt-rtx-cu13<1.7"`.'
		)
	if gpu.capability >= _FIRST_WITH_PACKED_WEIGHTS:
		return None
	for name in sorted(variant.recipe.formats & ({"int4", "w8"} if rtx else {"int4"})):
		return f"{lib.name} has no {name} on this GPU ({gpu}). Use sim:{name} to see its error."
	multiplies = model and any("Conv" not in op for op in effective.PRODUCTS & set(model.operators))
	if rtx and multiplies and variant.recipe.formats == {"fp32"} and not variant.model:
		return f"TensorRT-RTX has no fp32 matrix product on this GPU ({gpu}). Use trt:fp16, or install {STANDARD}."
	return None
