"""The variants of one precision throughout that a search starts from."""

from workbench import engines
from workbench.engines import Variant
from workbench.models import Model

_FP32_SUMS = Variant("trt", "fp16", accumulate="fp32")
# Each wave is built together and timed together. The likely winners come first, and those that take
# minutes to compile last, so that a time limit cuts off what matters least.
_ON_A_GPU = (
	("trt:fp16",),
	("trt:int8", "trt:fp8", "trt:bf16", "torch:fp16+graph@cuda", "ort:fp16@cuda"),
	("trt:int4", _FP32_SUMS, "trt:tf32", "trt:fp32", "torch:bf16+graph@cuda", "torch:fp16@cuda"),
	("torch:fp32@cuda", "ort:fp32@cuda", "ort:fp32"),
)
_COMPILED = ("torch:fp16+compile@cuda", "torch:bf16+compile@cuda", "torch:fp8+compile@cuda")
_ON_A_CPU = (
	("ort:fp32",),
	("ort:int8", "torch:fp32"),
	("ort:int8-dynamic", "ort:int4", "ort:fp16", "torch:bf16"),
)

Waves = list[list[Variant]]


def usual_waves(model: Model) -> tuple[Waves, list[Variant]]:
	"""What this machine offers: the waves, and the variants that are slow to compile."""

	def offered(wave: tuple[str | Variant, ...]) -> list[Variant]:
		variants = map(engines.parse_variant, wave)
		return [one for one in variants if not engines.why_unavailable(one, model)]

	has_gpu = offered(_ON_A_GPU[0] + _ON_A_GPU[1])
	waves = map(offered, _ON_A_GPU if has_gpu else _ON_A_CPU)
	return [wave for wave in waves if wave], offered(_COMPILED)


def unquantized(variant: Variant) -> Variant:
	"""The same back end and options, with every layer in the format of the rest."""
	unset = dict.fromkeys(("rest", "calibrator", "smooth", "weights", "block"))
	return variant.replace(precision=variant.recipe.rest, symmetric=False, **unset)


def settings(variant: Variant) -> Variant:
	"""Equal for two variants that differ only in their names, or in how they name one device."""
	return variant.replace(device=engines.BACKENDS[variant.backend].device(variant))
