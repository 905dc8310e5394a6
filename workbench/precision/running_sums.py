"""The error of adding up a product's terms in fp16, without adding them up one by one."""

from collections.abc import Iterable
from functools import cache
from math import ceil, prod, sqrt

import numpy as np
import onnx_ir as ir

from .plan import Plan

#: A tensor core adds this many terms to the running sum, and then rounds it.
TERMS_AT_ONCE = 16
#: Fused attention adds up blocks of about this many terms in fp16, and the blocks in fp32.
_ATTENTION_BLOCK = 256


def running_sums(plan: Plan, nodes: Iterable[ir.Node]) -> dict[str, int]:
	"""The products that round their sums more than once, and how many terms each adds up."""
	narrow, found = set(plan.fp16_products if plan.sums_in_fp16 else ()), {}
	for node in (node for node in nodes if node.name in narrow and not _ends_in_fp32(node)):
		name, terms = str(node.name), _terms(node)
		if terms > TERMS_AT_ONCE:
			found[name] = terms if name in plan.survey.layers else min(terms, _ATTENTION_BLOCK)
	return found


@cache
def push_factor(terms: int) -> float:
	"""How many times its own rounding error to push a sum by, before it is rounded.

	A sum's variance grows evenly with its terms, so n roundings on the way have (n + 1) / 2 times
	the variance of the last. The factor gives that, and leaves a sum that fp16 holds as it is.
	"""
	wanted = (ceil(terms / TERMS_AT_ONCE) + 1) / 2
	offsets = np.linspace(-0.5, 0.5, 1000)[:, None]  # from the nearest fp16 value, in steps
	factors = np.linspace(0, 2 * sqrt(wanted), 200)
	variances = (np.rint((1 + factors) * offsets) - offsets).var(0) / offsets.var()
	return float(np.interp(wanted, variances, factors))


def _ends_in_fp32(node: ir.Node) -> bool:
	"""TensorRT folds the cast to an fp32 output into a matrix product that has no bias."""
	is_bare = node.op_type in ("Gemm", "MatMul") and len(node.inputs) == 2
	result, readers = node.outputs[0], node.outputs[0].consumers()
	if [reader.op_type for reader in readers] == ["Cast"]:
		result = readers[0].outputs[0]
	return is_bare and result.is_graph_output() and result.dtype == ir.DataType.FLOAT


def _terms(node: ir.Node) -> int:
	"""0 where the graph does not say."""
	left, right = (_sizes(value) for value in node.inputs[:2]) if node.inputs[1:] else ([], [])
	if node.op_type == "Conv":
		return prod(right[1:])
	if node.op_type == "Gemm" and right:
		return right[node.attributes.get_int("transB", 0)]
	if node.op_type == "MatMul":
		return max([0, *left[-1:], *right[-2:][:1]])
	return 0


def _sizes(value: ir.Value | None) -> list[int]:
	return [size if isinstance(size, int) else 0 for size in (value and value.shape) or ()]
