"""From the user's `example` to the named arguments of one call."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from workbench.errors import ModelError, did_you_mean
from workbench.models.normalise import unique_name
from workbench.models.shapes import is_typed_shape, parse_shape

from .snapshot import Restored
from .trees import flatten

_Parameter = inspect.Parameter


def read_example(source: Restored, example: Any) -> tuple[dict[str, Any], int]:
	"""The arguments by name, and how many of them are passed by position."""
	if example is None and source.program is not None:
		example = source.program.example_inputs
	if example is None:
		raise ModelError(
			"A PyTorch model needs an example input to be exported: `wb.load(model, example=x)`. "
			"A tuple gives several inputs, a dict gives keywords, and a shape such as "
			'"1x3x224x224" will do.'
		)
	parameters = _parameters(source)
	args, kwargs = _split(_to_tensors(source, example), parameters)
	named = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
	taken = set(named) | set(kwargs)
	extra = len(args) - len(named)
	names = named + [
		unique_name(f"input_{at}" if len(args) > 1 else "input", taken) for at in range(len(named), len(named) + extra)
	]
	arguments = dict(zip(names, args, strict=False))
	if source.program is None:  # a program takes its keywords in the order that it was given them
		order = [p.name for p in parameters]
		kwargs = {name: kwargs[name] for name in [*order, *kwargs] if name in kwargs}
	elif source.program.example_inputs:
		order = list(source.program.example_inputs[1])
		kwargs = {name: kwargs[name] for name in [*order, *kwargs] if name in kwargs}
	_check_keywords(kwargs, arguments, parameters)
	return arguments | kwargs, len(args)


def _parameters(source: Restored) -> list[inspect.Parameter]:
	call = source.call
	if isinstance(call, torch.jit.ScriptModule):
		names = [argument.name for argument in call.forward.schema.arguments[1:]]
		return [_Parameter(name.partition(".")[0], _Parameter.POSITIONAL_OR_KEYWORD) for name in names]
	try:
		function = call.forward if isinstance(call, torch.nn.Module) else call
		return list(inspect.signature(function).parameters.values())
	except ValueError:  # a built-in, such as torch.relu
		return [_Parameter("args", _Parameter.VAR_POSITIONAL)]


def _split(example: Any, parameters: list[inspect.Parameter]) -> tuple[list[Any], dict[str, Any]]:
	names = {parameter.name for parameter in parameters}
	variadic = {p.kind for p in parameters} & {_Parameter.VAR_POSITIONAL, _Parameter.VAR_KEYWORD}
	takes_one = len(parameters) == 1 and not variadic
	required = [p for p in parameters if p.default is p.empty and p.kind not in variadic]

	def are_keywords(value: Any) -> bool:
		if not isinstance(value, Mapping):
			return False
		return bool(names & set(value)) or not value or (not required and len(variadic) > 0)

	if isinstance(example, Mapping):
		return ([], dict(example)) if are_keywords(example) or len(required) > 1 else ([example], {})
	if type(example) not in (tuple, list):
		return [example], {}
	if len(example) == 2 and type(example[0]) is tuple and are_keywords(example[1]):
		return list(example[0]), dict(example[1])
	if takes_one and len(example) > 1:
		return [example], {}
	if len(example) > 1 and are_keywords(example[-1]):
		return list(example[:-1]), dict(example[-1])
	return list(example), {}


def _check_keywords(kwargs: dict[str, Any], positional: dict[str, Any], parameters: list[inspect.Parameter]) -> None:
	names = [parameter.name for parameter in parameters]
	takes_any = any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters)
	for name in kwargs:
		if name in positional:
			raise ModelError(f"`example` gives {name!r} twice: by position and by name.")
		if name not in names and not takes_any:
			hint = did_you_mean(str(name), names)
			raise ModelError(f"The model has no argument {name!r}.{hint} It takes {names}.")


def _to_tensors(source: Restored, example: Any) -> Any:
	"""Copies on the CPU, in place of arrays, tensors, a tokenizer's lists and typed shapes."""
	networks = source.networks or [source.call]
	modules = [one for one in networks if isinstance(one, torch.nn.Module)]
	weights = [w for one in modules for w in one.parameters(True)]
	weights = weights or [w for one in modules for w in one.buffers(True) if w.dtype == torch.float64]
	floats = next((w.dtype for w in weights if w.is_floating_point()), torch.float32)

	def convert(value: Any) -> Any:
		if isinstance(value, np.ndarray | np.generic):
			value = torch.from_numpy(np.array(value))
			return value.to(floats) if value.dtype == torch.float64 else value
		if isinstance(value, torch.Tensor):
			value = value.detach().to("cpu", copy=True).contiguous()
			return value.to(floats) if value.dtype == torch.float64 and weights else value
		if type(value).__name__ in ("BatchEncoding", "BatchFeature"):
			return {name: convert(_from_lists(name, part)) for name, part in value.items()}
		if type(value) is dict:
			return {name: convert(part) for name, part in value.items()}
		return type(value)(map(convert, value)) if type(value) in (tuple, list) else value

	def draw(value: Any, name: str = "") -> Any:
		if is_typed_shape(value):
			return _random_input(parse_shape(value), name, networks, floats)
		if isinstance(value, Mapping):
			return {key: draw(part, key) for key, part in value.items()}
		return type(value)(map(draw, value)) if type(value) in (tuple, list) else value

	converted = convert(example)
	return converted if any(True for _ in flatten(converted)) else draw(converted)


def _from_lists(name: str, value: Any) -> Any:
	if not isinstance(value, list):
		return value
	try:
		return np.atleast_2d(value)
	except ValueError as error:
		raise ModelError(f"The rows of {name!r} differ in length. Call the tokenizer with `padding=True`.") from error


def _random_input(shape: tuple[int, ...], name: str, networks: list[Any], floats: torch.dtype) -> torch.Tensor:
	layers = [m for n in networks if isinstance(n, torch.nn.Module) for m in n.modules()]
	first = next((m for m in layers if any(True for _ in m.parameters(recurse=False))), None)
	embeds = getattr(first, "original_name", type(first).__name__).endswith("Embedding")
	if (embeds and len(shape) <= 2) or name.endswith(("_ids", "_mask")):
		return torch.ones(shape, dtype=torch.int64)
	return torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(floats)
