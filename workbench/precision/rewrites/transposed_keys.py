"""Transpose attention's keys with one node."""

from typing import Any

import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass
from onnxscript import rewriter


class _Rule(rewriter.RewriteRuleClassBase):
	"""PyTorch exports fused attention with its keys flattened, transposed and reshaped back.

	TensorRT-RTX then copies them twice more than it needs to.
	"""

	def pattern(self, op: Any, keys: Any) -> Any:
		flat = op.Reshape(keys, rewriter.pattern.ANY_VALUE, _outputs=["flat"])
		turned = op.Transpose(flat, perm=[0, 2, 1])
		return op.Reshape(turned, rewriter.pattern.ANY_VALUE, _outputs=["result"])

	def check(self, context: Any, keys: ir.Value, flat: ir.Value, result: ir.Value) -> bool:
		before, between, after = (_named_sizes(value) for value in (keys, flat, result))
		if len(before) < 2 or between[1:] != before[-2:]:
			return False
		return after == [*before[:-2], before[-1], before[-2]]

	def rewrite(self, op: Any, keys: ir.Value, flat: ir.Value, result: ir.Value) -> ir.Value:
		order = list(range(len(_named_sizes(keys))))
		turned = op.Transpose(keys, perm=[*order[:-2], order[-1], order[-2]])
		turned.producer().name = flat.consumers()[0].name
		return turned


_RULES = rewriter.RewriteRuleSet([_Rule.rule()])


def _named_sizes(value: ir.Value) -> list[object]:
	"""A size that has no name equals no other."""
	sizes = value.shape or ()
	return [size if isinstance(size, int) else size.value or object() for size in sizes]


class TransposedKeys(ir.passes.InPlacePass):
	def call(self, model: ir.Model) -> ir.passes.PassResult:
		if modified := bool(_RULES.apply_to_model(model)):
			RemoveUnusedNodesPass()(model)  # those that worked out the shapes
		return ir.passes.PassResult(model, modified)
