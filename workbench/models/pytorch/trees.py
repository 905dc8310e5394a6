"""Between nested Python values and flat, named tensors. `signature` describes the trees."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from workbench.models.normalise import unique_name
from workbench.models.signature import Tree


class Describer:
	"""Makes trees, and collects their tensors under names that no two share."""

	def __init__(self) -> None:
		self.tensors: dict[str, torch.Tensor] = {}
		#: The class of each value that is neither a tensor nor plain data, by its name.
		self.skipped: dict[str, str] = {}
		self._taken: set[str] = set()

	def describe(self, value: Any, name: str, top: bool = False) -> Tree:
		"""At the `top` of a result, a key is name enough."""
		if isinstance(value, torch.Tensor):
			name = unique_name(name, self._taken)
			self.tensors[name] = value
			return {"kind": "tensor", "name": name}
		if value is None or isinstance(value, bool | int | float | str):
			return {"kind": "constant", "value": value}
		fields = _fields(value)
		if fields is not None:
			items = [self.describe(v, str(k) if top else f"{name}_{k}") for k, v in fields.items()]
			tree = {"kind": "dict", "keys": list(fields), "items": items}
			if dataclasses.is_dataclass(value) or isinstance(value, tuple):
				kind = type(value)
				tree |= {"kind": "record", "type": f"{kind.__module__}:{kind.__qualname__}"}
			return tree
		if isinstance(value, tuple | list):
			items = [self.describe(part, f"{name}_{at}") for at, part in enumerate(value)]
			return {"kind": "tuple" if isinstance(value, tuple) else "list", "items": items}
		self.skipped[name] = type(value).__name__
		return {"kind": "constant", "value": None}


def flatten(value: Any) -> Iterator[torch.Tensor]:
	"""The tensors in `value`, in the order in which `Describer` names them."""
	if isinstance(value, torch.Tensor):
		yield value
	elif (fields := _fields(value)) is not None:
		yield from flatten(list(fields.values()))
	elif isinstance(value, tuple | list):
		for part in value:
			yield from flatten(part)


def _fields(value: Any) -> dict[Any, Any] | None:
	if dataclasses.is_dataclass(value):
		return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
	if isinstance(value, Mapping):
		return dict(value)
	# A named tuple, or what `torch.topk` and its like return.
	names = getattr(value, "_fields", None) or getattr(value, "__match_args__", None)
	return dict(zip(names, value, strict=True)) if isinstance(value, tuple) and names else None
