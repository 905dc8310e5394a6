"""Moving a module to a device and a 16-bit type, with some submodules kept in fp32."""

from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from workbench.errors import VariantError, did_you_mean
from workbench.precision import Recipe

# So that one `keep` list serves the ONNX back ends and this one.
_CLASSES_OF_OPERATOR = {
	"BatchNormalization": "*BatchNorm*",
	"InstanceNormalization": "InstanceNorm*",
	"LayerNormalization": "*LayerNorm",
	"GroupNormalization": "GroupNorm",
	"RMSNormalization": "*RMSNorm",
	"Conv": "Conv[123]d",
	"ConvTranspose": "ConvTranspose[123]d",
	"Gemm": "Linear",
	"MatMul": "Linear",
	"Gather": "Embedding",
	"Relu": "ReLU",
	"Gelu": "GELU",
}


def kept_modules(root: torch.nn.Module, recipe: Recipe) -> tuple[list[str], list[str]]:
	"""The paths of the submodules to hold in fp32, and of all that are not to be quantized."""
	possible = dict.fromkeys(["fp32", recipe.base])
	for name in set(recipe.kept.values()) - set(possible):
		raise VariantError(
			f"The torch back end keeps this variant's modules in {' or '.join(possible)} only, "
			f"and not in {name}. Pass keep= a list."
		)
	in_fp32 = [pattern for pattern, name in recipe.kept.items() if name == "fp32"]
	return select_modules(root, in_fp32), select_modules(root, recipe.kept)


def select_modules(root: torch.nn.Module, keep: Iterable[str]) -> list[str]:
	"""The paths of the outermost submodules that the patterns name."""
	classes = _class_names(root)
	chosen = set()
	for pattern in keep:
		scope, colon, glob = pattern.partition(":")
		if not colon or scope not in ("module", "op", "node"):
			scope, glob = "", pattern
		class_glob = _CLASSES_OF_OPERATOR.get(glob, glob)
		found = {
			path
			for path, kind in classes.items()
			if (scope in ("", "module") and fnmatchcase(path, glob))
			or (scope in ("", "op") and fnmatchcase(kind, class_glob))
		}
		if not found:
			raise VariantError(
				f"keep pattern {pattern!r} matches no module."
				f"{did_you_mean(glob, [*classes.values(), *classes])} The torch back end keeps "
				"whole modules, by path or by class, such as 'layer1.*' or 'BatchNorm2d'."
			)
		chosen |= found
	return sorted(path for path in chosen if not is_inside(path.rpartition(".")[0], chosen))


def convert(
	whole: torch.nn.Module,
	root: torch.nn.Module,
	device: str,
	dtype: torch.dtype | None,
	kept: list[str],
) -> None:
	"""Convert `whole` in place. `kept` holds paths from `root`, the user's module inside it."""
	originals = [
		(module, name, tensor.detach())
		for path, module in root.named_modules()
		if is_inside(path, kept)
		for name, tensor in _own_tensors(module)
	]
	whole.to(device, dtype)
	if isinstance(root, torch.fx.GraphModule):
		_convert_graph(root, device, dtype, kept)
	elif dtype is not None:
		for path, module in root.named_modules():
			if path in kept:
				_cast_around(module, path, dtype)
	# As new tensors, because one may be tied to a weight that is not kept.
	for module, name, tensor in originals:
		is_parameter = isinstance(getattr(module, name), torch.nn.Parameter)
		moved = tensor.to(device)
		setattr(module, name, torch.nn.Parameter(moved, False) if is_parameter else moved)


def _own_tensors(module: torch.nn.Module) -> list[tuple[str, torch.Tensor]]:
	plain = [(name, value) for name, value in vars(module).items() if torch.is_tensor(value)]
	return [*module.named_parameters(recurse=False), *module.named_buffers(recurse=False), *plain]


def cast_floats(values: Any, dtype: torch.dtype | None) -> Any:
	return tree_map_only(torch.Tensor, lambda t: t.to(dtype=dtype) if t.is_floating_point() else t, values)


def _cast_around(module: torch.nn.Module, path: str, dtype: torch.dtype) -> None:
	if not isinstance(module, torch.jit.ScriptModule):
		module.register_forward_pre_hook(
			lambda _, args, kwargs: cast_floats((args, kwargs), torch.float32), with_kwargs=True
		)
		module.register_forward_hook(lambda _, args, result: cast_floats(result, dtype))
	elif "BatchNorm" not in module.original_name:  # whose kernel takes half data with fp32 weights
		raise VariantError(
			f"In TorchScript only BatchNorm can be kept in fp32, and {path!r} is a "
			f"{module.original_name}. Load the nn.Module, or use a trt or sim variant."
		)


def _convert_graph(module: torch.fx.GraphModule, device: str, dtype: torch.dtype | None, kept: list[str]) -> None:
	"""An exported program has devices and types written into its graph, and no modules to hook."""

	def is_kept(node: torch.fx.Node) -> bool:
		return any(path in kept for path, _ in node.meta.get("nn_module_stack", {}).values())

	def retarget(value: Any, lower: bool) -> Any:
		if isinstance(value, torch.device):
			return torch.device(device)
		return dtype if lower and value is torch.float32 else value

	for part in module.modules():  # its constants are plain attributes, which `to` leaves behind
		for name, value in list(vars(part).items()):
			if torch.is_tensor(value):
				setattr(part, name, cast_floats(value, dtype).to(device))
	for node in list(module.graph.nodes):
		if node.op != "call_function":
			continue
		if "_assert_tensor_metadata" in str(node.target):
			module.graph.erase_node(node)
			continue
		lower = dtype is not None and not is_kept(node)
		node.args, node.kwargs = torch.fx.node.map_aggregate(
			(node.args, node.kwargs), lambda value, lower=lower: retarget(value, lower)
		)
		if dtype is not None and (not lower or any(map(is_kept, node.all_input_nodes))):
			node.target = _with_inputs_as(node.target, dtype if lower else torch.float32)
	module.recompile()


def _with_inputs_as(operator: Callable[..., Any], dtype: torch.dtype) -> Callable[..., Any]:
	def cast_and_call(*args: Any, **kwargs: Any) -> Any:
		return operator(*cast_floats(args, dtype), **cast_floats(kwargs, dtype))

	return cast_and_call


def _class_names(root: torch.nn.Module) -> dict[str, str]:
	if isinstance(root, torch.fx.GraphModule):
		stacks = (node.meta.get("nn_module_stack", {}).values() for node in root.graph.nodes)
		return {path: str(kind).split(".")[-1] for stack in stacks for path, kind in stack if path}
	modules = root.named_modules()
	return {path: getattr(m, "original_name", type(m).__name__) for path, m in modules if path}


def is_inside(path: str, outer: Sequence[str] | set[str]) -> bool:
	return any(path == one or path.startswith(f"{one}.") for one in outer)
