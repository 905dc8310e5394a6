"""The error of adding up a product's terms in fp16, without adding them up one by one."""

from collections.abc import Iterable
from functools import cache
from math import ceil, prod, sqrt

import numpy as np
import onnx_ir as ir

from workbench.precision.plan import Plan

#: A tensor core adds this many terms to the running sum, and then rounds it.
_TERMS_AT_ONCE = 16


def running_sums(plan: Plan, nodes: Iterable[ir.Node]) -> dict[str, int]:
    """The products that round their sums more than once, and how many terms each adds up."""
    narrow = set(plan.fp16_products if plan.sums_in_fp16 else ())
    terms = {str(node.name): _terms(node) for node in nodes if node.name in narrow}
    return {name: count for name, count in terms.items() if count > _TERMS_AT_ONCE}


@cache
def push_factor(terms: int) -> float:
    """How many times its own rounding error to push a sum by, before it is rounded.

    A sum's variance grows evenly with its terms, so n roundings on the way have (n + 1) / 2 times
    the variance of the last. The factor gives that, and leaves a sum that fp16 holds as it is.
    """
    wanted = (ceil(terms / _TERMS_AT_ONCE) + 1) / 2
    offsets = np.linspace(-0.5, 0.5, 1000)[:, None]  # from the nearest fp16 value, in steps
    factors = np.linspace(0, 2 * sqrt(wanted), 200)
    variances = (np.rint((1 + factors) * offsets) - offsets).var(0) / offsets.var()
    return float(np.interp(wanted, variances, factors))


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
