"""What PyTorch's exporter gets wrong about recurrent layers."""

import onnx_ir as ir
import torch

from workbench.errors import ModelError


def prepare(module: torch.nn.Module) -> None:
	for name, layer in module.named_modules():
		if isinstance(layer, torch.nn.LSTM) and layer.proj_size:
			raise ModelError(
				f"ONNX's LSTM has no projection, so {name.rpartition('.')[2]!r} with proj_size="
				f"{layer.proj_size} cannot be exported. Write that layer as a loop over time."
			)
	# An export leaves the unrolled form in this cache, and the next one then fixes the length.
	for operator in (torch.ops.aten.lstm.input, torch.ops.aten.gru.input):
		getattr(operator, "_dispatch_cache", {}).clear()


def forget_lengths(graph: ir.Graph) -> None:
	"""What follows such a layer is declared at the example's length, so let ONNX infer it."""
	later: set[ir.Value] = set()
	for node in graph:
		if node.op_type in ("LSTM", "GRU", "RNN") or later.intersection(node.inputs):
			later.update(node.outputs)
	for value in later:
		value.shape = value.shape and ir.Shape([None] * len(value.shape))
