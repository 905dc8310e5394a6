"""A walk over all that a module or function can reach: weights, settings, code and closures."""

import copyreg
import dis
import logging
import sys
import types
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import torch
import xxhash

from workbench import usercode

_PLAIN = (type(None), bool, int, float, complex, str, bytes, type(...), torch.dtype, torch.device)
#: What Python itself keeps in a class or a module, and which does not change what it computes.
_BOOKKEEPING = frozenset(
	{"__builtins__", "__dict__", "__loader__", "__slotnames__", "__spec__", "__weakref__"}
	| {"__annotations__", "__dataclass_fields__", "__firstlineno__", "_abc_impl"}
)


class Contents:
	"""`digest` changes with anything that could change the result; None if that is not certain."""

	def __init__(self, source: Any) -> None:
		self.networks: list[torch.nn.Module] = []
		self.tensors: list[torch.Tensor] = []
		self._hash = xxhash.xxh3_128()
		self._certain = True
		# Holding each object keeps its id from being used again.
		seen: dict[int, tuple[int, Any]] = {}
		waiting = [source]
		while waiting:
			value = waiting.pop()
			if type(value) in _PLAIN:
				self._hash.update(repr(value).encode() + b"\0")
			elif id(value) in seen:
				waiting.append(seen[id(value)][0])
			else:
				if type(value) not in (tuple, frozenset):
					seen[id(value)] = len(seen), value
				parts = list(self._parts(value))
				waiting += [*reversed(parts), len(parts), type(value).__name__]
		self.digest = self._hash.hexdigest() if self._certain else None

	def _parts(self, value: Any) -> Iterator[Any]:
		if isinstance(value, torch.Tensor):
			self.tensors.append(value)
			yield from (value.dtype, *value.shape, self._tensor_digest(value))
		elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
			yield from (str(value.dtype), *value.shape, xxhash.xxh3_128_digest(value.tobytes()))
		elif type(value) in (list, tuple):
			yield from value
		elif type(value) in (set, frozenset):
			yield from sorted(value, key=repr)
		elif type(value) in (dict, types.MappingProxyType):
			yield from value.items()
		elif isinstance(value, types.CodeType):
			yield from (value.co_code, value.co_consts, value.co_names, value.co_varnames)
		elif isinstance(value, types.FunctionType):
			yield from self._function_parts(value)
		elif isinstance(value, type | types.ModuleType):
			yield from self._namespace_parts(value)
		elif isinstance(value, types.MethodType):
			yield from (value.__func__, value.__self__)
		elif isinstance(value, staticmethod | classmethod):
			yield value.__func__
		elif isinstance(value, property):
			yield value.fget
		elif type(value).__name__ == "GenerationConfig" and hasattr(value, "_original_object_hash"):
			yield vars(value) | {"_original_object_hash": 0}  # which differs in each process
		elif not isinstance(value, logging.Logger):
			yield from self._object_parts(value)

	def _tensor_digest(self, tensor: torch.Tensor) -> bytes:
		try:
			flat = tensor.detach().cpu().contiguous().reshape(-1)
			return xxhash.xxh3_128_digest(flat.view(torch.uint8).numpy().data)
		except (RuntimeError, TypeError, ValueError):  # sparse, quantized or without data
			self._certain = False
			return b""

	def _function_parts(self, function: types.FunctionType) -> Iterator[Any]:
		yield from (function.__module__, function.__qualname__)
		if _is_own(function.__globals__.get("__name__")):
			yield from (function.__code__, function.__defaults__, function.__kwdefaults__)
			for name in sorted(_global_names(function.__code__) & set(function.__globals__)):
				yield name, function.__globals__[name]
		else:
			yield _version(function.__module__), function.__code__.co_firstlineno
			yield getattr(function, "__wrapped__", None)
			if "<locals>" not in function.__qualname__:
				return
		for cell in function.__closure__ or ():
			with suppress(ValueError):  # not yet assigned
				yield cell.cell_contents

	def _namespace_parts(self, space: type | types.ModuleType) -> Iterator[Any]:
		module = space.__module__ if isinstance(space, type) else space.__name__
		yield from (module, getattr(space, "__qualname__", ""))
		if _is_own(module):
			yield getattr(space, "__bases__", ())
			yield {name: part for name, part in vars(space).items() if name not in _BOOKKEEPING}
		else:
			yield _version(module)

	def _object_parts(self, value: Any) -> Iterator[Any]:
		if isinstance(value, torch.nn.Module):
			self.networks.append(value)
			yield getattr(type(value), "forward", None)  # it may have been patched
		if isinstance(value, torch.jit.ScriptModule | torch.jit.ScriptFunction):
			self._certain = False
		elif isinstance(value, torch.nn.Module):
			# A hook's key counts the hooks that the whole process has made.
			state = {k: v for k, v in vars(value).items() if k != "training"}
			hooks = [k for k, v in state.items() if "_hooks" in k and isinstance(v, dict)]
			yield type(value), state | {name: list(state[name].values()) for name in hooks}
		else:
			try:
				reduced = copyreg.dispatch_table.get(type(value), _reduce)(value)
			except Exception:  # a lock, an open file, a handle into native code
				self._certain = False
				return
			if isinstance(reduced, str):
				yield from (reduced, getattr(value, "__wrapped__", None))
			else:
				yield from (list(part) if isinstance(part, Iterator) else part for part in reduced)


def _is_own(name: str | None) -> bool:
	module = sys.modules.get(name or "")
	return module is None or name == "__main__" or usercode.is_own(module)


def _reduce(value: Any) -> Any:
	return value.__reduce_ex__(4)


def _global_names(code: types.CodeType) -> set[str]:
	names = {step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"}
	inner = [part for part in code.co_consts if isinstance(part, types.CodeType)]
	return names.union(*map(_global_names, inner))


def _version(module: str | None) -> str:
	package = sys.modules.get((module or "").partition(".")[0])
	return str(getattr(package, "__version__", ""))
