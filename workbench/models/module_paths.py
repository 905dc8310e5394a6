"""Which module of the source each node came from."""

import ast
import re

import onnx_ir as ir

MODULE_KEY = "workbench.module"
_TORCH_SCOPES = "pkg.torch.onnx.name_scopes"
#: What PyTorch writes for a node that one of its own passes added.
_NO_SCOPE = "_empty_nn_module_stack_from_metadata_hook"
_WEIGHTED = ("Conv", "ConvTranspose", "Gemm", "MatMul")


def module_path(node: ir.Node) -> str:
	"""Such as "encoder.layer.0.attention"; "" for the top level, or where it is unknown."""
	return node.metadata_props.get(MODULE_KEY, "")


def label_modules(graph: ir.Graph) -> None:
	"""Record each node's module, from whatever its exporter left behind."""
	for node in graph.all_nodes():
		if MODULE_KEY not in node.metadata_props and (path := _find_path(node)):
			node.metadata_props[MODULE_KEY] = path


def _find_path(node: ir.Node) -> str:
	if _TORCH_SCOPES not in node.metadata_props:
		return _from_node_name(node.name or "") or _from_weight(node)
	# A convolution with a BatchNorm folded into it carries the BatchNorm's scope.
	folded = node.op_type in _WEIGHTED and "BatchNorm" in node.metadata_props.get("pkg.torch.onnx.class_hierarchy", "")
	return (folded and _from_weight(node)) or _from_scopes(node.metadata_props[_TORCH_SCOPES])


def _from_scopes(text: str) -> str:
	"""PyTorch lists the modules from the outside in, and last the operator."""
	try:
		return str(ast.literal_eval(text)[-2]).removeprefix(_NO_SCOPE)
	except (ValueError, SyntaxError, IndexError, TypeError, KeyError):
		return ""


def _from_node_name(name: str) -> str:
	"""Read "/layer1/layer1.0/conv1/Conv" (PyTorch) or "net/dense/MatMul" (TensorFlow)."""
	path: list[str] = []
	for scope in filter(None, name.split(";")[0].split("/")[:-1]):
		# The member of a Sequential repeats its container's name.
		if path and scope.startswith(f"{path[-1]}."):
			path.pop()
		path.append(scope)
	return ".".join(path)


def _from_weight(node: ir.Node) -> str:
	for value in node.inputs:
		named = value is not None and value.is_initializer() and value.name
		if named and (owner := re.fullmatch(r"(.+)\.(weight|bias)", named)):
			return owner[1]
	return ""
