"""How the source is called, so that an engine can be called in the same way.

Arguments and results are described by trees of plain data, which survive JSON:

    {"kind": "tensor", "name": "x"}
    {"kind": "constant", "value": 2}              None, a number or text, fixed at export
    {"kind": "tuple" | "list", "items": [tree]}
    {"kind": "dict", "keys": [key], "items": [tree]}
    {"kind": "record", "type": "module:Class", "keys": [field], "items": [tree]}
"""

import dataclasses
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from workbench.errors import DataError, did_you_mean

Tree = dict[str, Any]


class Record(dict[str, Any]):
	"""Stands in for a result class that this process lacks: read it by key, attribute or index."""

	def __getattr__(self, name: str) -> Any:
		if name not in self:
			raise AttributeError(name)
		return self[name]

	def __missing__(self, key: Any) -> Any:
		if isinstance(key, int | slice):
			return tuple(self.values())[key]
		raise KeyError(key)


@dataclass(frozen=True)
class CallSignature:
	#: The source's arguments, in the order in which they may be passed by position.
	parameters: dict[str, Tree]
	result: Tree

	@classmethod
	def flat(cls, inputs: Sequence[str], outputs: Sequence[str]) -> "CallSignature":
		"""One argument for each input; the one output, or a tuple of them."""
		items = [{"kind": "tensor", "name": name} for name in outputs]
		return cls(
			{name: {"kind": "tensor", "name": name} for name in inputs},
			items[0] if len(items) == 1 else {"kind": "tuple", "items": items},
		)

	@property
	def input_names(self) -> list[str]:
		return [name for tree in self.parameters.values() for name in tensor_names(tree)]

	def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
		"""The values of a call by input name. One mapping by input name is also a call."""
		parameters = self.parameters
		if len(args) == 1 and isinstance(args[0], Mapping) and not self._is_first(args[0]):
			kwargs = {**args[0], **kwargs}
			args = ()
		if len(args) > len(parameters):
			raise DataError(
				f"Got {len(args)} positional inputs, but the model takes {len(parameters)}: {', '.join(parameters)}."
			)
		given = dict(zip(parameters, args, strict=False))
		for name, value in kwargs.items():
			if name in given:
				raise DataError(f"Input {name!r} was given twice: by position and by name.")
			given[name] = value
		bound: dict[str, Any] = {}
		for name, value in given.items():
			if name in parameters:
				_take(parameters[name], value, name, bound)
			elif value is not None:
				bound[name] = value
		names = self.input_names
		check_names(list(bound), names)
		return {name: bound[name] for name in names}

	def pack(self, outputs: Mapping[str, Any]) -> Any:
		"""Outputs by name, in the structure that the source returns."""
		return build(self.result, outputs)

	def to_dict(self) -> dict[str, Any]:
		return {"parameters": [list(p) for p in self.parameters.items()], "result": self.result}

	@classmethod
	def from_dict(cls, saved: Mapping[str, Any]) -> "CallSignature":
		return cls(dict(saved["parameters"]), saved["result"])

	def _is_first(self, mapping: Mapping[str, Any]) -> bool:
		"""Is this mapping the first argument, rather than all of them by name?"""
		keys = next(iter(self.parameters.values()), {}).get("keys", ())
		return any(key in mapping for key in keys)


def check_names(arrived: Sequence[str], expected: Sequence[str]) -> None:
	if set(arrived) == set(expected):
		return
	missing = [name for name in expected if name not in arrived]
	extra = [name for name in arrived if name not in expected]
	both = f"Got {list(arrived)}, and the model takes {list(expected)}."
	if extra:
		hint = did_you_mean(str(extra[0]), missing)
		raise DataError(f"The model has no input {extra[0]!r}.{hint} {both}")
	raise DataError(f"Input {missing[0]!r} is missing. {both}")


def tensor_names(tree: Tree) -> Iterator[str]:
	if tree["kind"] == "tensor":
		yield tree["name"]
	for item in tree.get("items", ()):
		yield from tensor_names(item)


def build(tree: Tree, tensors: Mapping[str, Any]) -> Any:
	"""The structure that `tree` describes, filled with `tensors`."""
	kind = tree["kind"]
	if kind == "tensor":
		return tensors[tree["name"]]
	if kind == "constant":
		return tree["value"]
	items = [build(item, tensors) for item in tree["items"]]
	if kind in ("tuple", "list"):
		return tuple(items) if kind == "tuple" else items
	fields = dict(zip(tree["keys"], items, strict=True))
	return fields if kind == "dict" else _record(tree["type"], fields)


def _record(type_name: str, fields: dict[str, Any]) -> Any:
	# The name may come from a file: nothing is imported for it, and no constructor of its is run.
	module, _, qualified = type_name.partition(":")
	found: Any = sys.modules.get(module)
	for part in qualified.split("."):
		found = getattr(found, "__dict__", {}).get(part)
	if not isinstance(found, type):
		return Record(fields)
	if issubclass(found, tuple) and getattr(found, "_fields", None) == tuple(fields):
		return tuple.__new__(found, fields.values())
	if not dataclasses.is_dataclass(found):
		return Record(fields)
	record: Any = dict.__new__(found) if issubclass(found, dict) else object.__new__(found)
	for name, value in fields.items():
		object.__setattr__(record, name, value)
		if isinstance(record, dict) and value is not None:  # as in transformers' ModelOutput
			record[name] = value
	return record


def _take(tree: Tree, value: Any, where: str, bound: dict[str, Any]) -> None:
	kind = tree["kind"]
	if kind == "tensor":
		bound[tree["name"]] = value
	elif kind == "constant":
		if hasattr(value, "shape") or value != tree["value"]:
			raise DataError(
				f"Argument {where!r} was fixed at {tree['value']!r} when the model was exported. "
				"Load the model again with the new value in `example`."
			)
	elif kind in ("tuple", "list"):
		if not isinstance(value, tuple | list) or len(value) != len(tree["items"]):
			raise DataError(f"Argument {where!r} must be a {kind} of {len(tree['items'])} items.")
		for index, (item, part) in enumerate(zip(tree["items"], value, strict=True)):
			_take(item, part, f"{where}[{index}]", bound)
	else:
		for key, item in zip(tree["keys"], tree["items"], strict=True):
			if isinstance(value, Mapping) and key in value:
				_take(item, value[key], f"{where}[{key!r}]", bound)
			elif kind == "record" and hasattr(value, key):
				_take(item, getattr(value, key), f"{where}.{key}", bound)
