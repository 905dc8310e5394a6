"""int8 and fp8 in a module's `nn.Linear` layers, through torchao."""

import logging
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from workbench.errors import BuildError, UnavailableError
from workbench.models import Model, module_path
from workbench.names import some_of
from workbench.precision.survey import survey

from .casting import is_inside

#: What a GPU's kernels need both of a layer's sizes to be a multiple of.
_MULTIPLE = {"int8": 8, "fp8": 16}
#: cuBLAS has no int8 product for 16 rows or fewer.
_FEWEST_INT8_ROWS = 24
#: Without a floor, a row of zeros gets the scale 0 and turns into NaN.
_SMALLEST_PEAK = 1e-12
_KEPT = "named in keep="


class QuantizedLinear(torch.nn.Linear):
	fewest_rows = 0
	product: Callable[..., torch.Tensor]

	def forward(self, input: torch.Tensor) -> torch.Tensor:
		rows = input.reshape(-1, self.in_features).contiguous()
		count = rows.shape[0]
		if count < self.fewest_rows:  # each row has a scale of its own, so this changes none
			rows = torch.nn.functional.pad(rows, (0, 0, 0, self.fewest_rows - count))
		result = self.product(rows, self.weight, self.bias)
		return result[:count].reshape(*input.shape[:-1], self.out_features)


def _int8_linear(rows: torch.Tensor, weight: Any, bias: torch.Tensor | None) -> torch.Tensor:
	"""torchao's int8 product, as it is once compiled.

	Uncompiled, its own reads the input on the host, which no CUDA graph can, and quietly
	multiplies in fp32 for some shapes.
	"""
	rounded = type(weight).from_hp(rows, weight.act_quant_kwargs.granularity)
	sums = torch._int_mm(rounded.qdata, weight.qdata.t())
	result = (sums * rounded.scale.float()).to(rows.dtype) * weight.scale.flatten()
	return (result if bias is None else result + bias).to(rows.dtype)


def quantize(
	root: torch.nn.Module,
	model: Model,
	precision: str,
	rest: str,
	kept: Sequence[str],
	*,
	compiled: bool,
) -> tuple[str, tuple[str, ...]]:
	"""Quantize `root` in place, and return a summary and notes."""
	chosen, left = _choose(root, model, precision, kept)
	reasons = [f"{some_of(map(repr, dict.fromkeys(names)))} ({reason})" for reason, names in left.items()]
	if not chosen:
		why = f"It leaves {'; '.join(reasons)}" if left else "The model has no layer with a weight"
		raise BuildError(
			f"torchao has no layer to quantize to {precision} in this model. {why}. "
			f"Use trt:{precision} or sim:{precision}, which quantize the graph's layers."
		)
	per_row = precision == "int8" or rest == "bf16"  # torchao's fp8 has no other choice
	product = _int8_linear if precision == "int8" and not compiled else torch.nn.functional.linear
	with _quietly():
		torchao = _torchao()
		config = _config(torchao, precision, per_row)
		for module in chosen:
			torchao.quantize_(module, config)
			module.__class__ = QuantizedLinear  # in place, since a closure may hold it
			module.fewest_rows = _FEWEST_INT8_ROWS * (precision == "int8")
			module.product = product
	# The compiler's advice on torchao's own code, which comes in the first call.
	warnings.filterwarnings("ignore", ".* does not implement _stable_hash_for_caching")
	scaled = "each row of a layer's input" if per_row else "a layer's whole input, batch and all,"
	notes = [
		f"torchao scales {scaled} anew in every call, and needs no calibration. "
		f"trt:{precision} and sim:{precision} use fixed scales, so their errors differ from this."
	]
	if reasons:
		notes.append(f"Not quantized: {'; '.join(reasons)}.")
	if (precision, rest) == ("int8", "fp16"):
		notes.append(
			"torchao stores each int8 sum in fp16 before it applies the weight's scale, "
			"which can overflow where fp16 alone does not. rest='bf16' cannot."
		)
	if not compiled:
		notes.append("Only +compile fuses the scaling with other work, so expect this to be slow.")
	count = chosen.total()
	summary = f"{precision} ({count} of {count + sum(map(len, left.values()))} layers), rest {rest}"
	return summary, tuple(notes)


def _choose(
	root: torch.nn.Module, model: Model, precision: str, kept: Sequence[str]
) -> tuple[Counter[Any], dict[str, list[str]]]:
	"""The modules to quantize with their calls, and the other layers by what stands in their way.

	The layers are the graph's, as on every back end. So a module that is never called does not
	count, nor does one that only lends its weight, as those inside `nn.MultiheadAttention` do.
	"""
	modules, layers = dict(root.named_modules(remove_duplicate=False)), survey(model).layers
	spared = {module for path, module in modules.items() if is_inside(path, kept)}
	chosen: Counter[Any] = Counter()
	left = defaultdict(list)
	for node in model.graph().graph.all_nodes():
		if node.name in layers:
			module = modules.get(path := module_path(node))
			if reason := _KEPT if module in spared else _obstacle(module, precision):
				left[reason].append(path or str(node.name))
			else:
				chosen[module] += 1
	return chosen, left


def _obstacle(module: Any, precision: str) -> str | None:
	if type(module) is not torch.nn.Linear or "weight" not in dict(module.named_parameters()):
		return "not a plain nn.Linear"
	if any(size % _MULTIPLE[precision] for size in module.weight.shape):
		return f"a size is no multiple of {_MULTIPLE[precision]}"
	if precision == "fp8" and not module.weight.any(dim=1).all():
		return "a row of the weight is all zeros, which has no fp8 scale"
	return None


@contextmanager
def _quietly() -> Iterator[None]:
	"""torchao warns of each optional kernel library that does not load, and of its own defaults."""
	before = logging.root.manager.disable
	logging.disable(max(before, logging.WARNING))
	try:
		with warnings.catch_warnings(action="ignore"):
			yield
	finally:
		logging.disable(before)


def _torchao() -> Any:
	try:
		from torchao import quantization
	except Exception as error:  # a release for another PyTorch fails in any way
		raise UnavailableError(
			f"torchao does not import ({type(error).__name__}: {error}). "
			f"Install the release that is meant for PyTorch {torch.__version__}."
		) from error
	return quantization


def _config(torchao: Any, precision: str, per_row: bool) -> Any:
	# By default, torchao changes the compiler's settings and allows TF32 in the whole process.
	shared = {"set_inductor_config": False, "version": 2}
	if precision == "int8":
		return torchao.Int8DynamicActivationInt8WeightConfig(**shared)
	return torchao.Float8DynamicActivationFloat8WeightConfig(
		granularity=torchao.PerRow() if per_row else torchao.PerTensor(),
		activation_value_lb=_SMALLEST_PEAK,
		**shared,
	)
