"""The user's own code travels by value, so that a copy is the code as it stands in this process.

Pickle would otherwise name it, and the reader would import whatever its disk or memory holds.
"""

import io
import pickle
import site
import sys
import sysconfig
import threading
import warnings
from enum import Enum
from functools import cache, lru_cache
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, TypeVar

import cloudpickle

from workbench.errors import StudyError

Value = TypeVar("Value")

UNPICKLABLE = (TypeError, ValueError, RuntimeError, AttributeError, pickle.PicklingError)
#: Libraries wherever they lie, as in an editable install.
_LIBRARIES = ("numpy", "torch", "transformers", "workbench")
_LOCKS = (type(threading.Lock()), type(threading.RLock()))
_CACHED: Any = type(cache(len))
# cloudpickle has one list of modules for the whole process.
_registry_lock = threading.RLock()


def is_own(module: ModuleType | None) -> bool:
	"""Whether a module is a file of the user's, and not part of Python or of a library."""
	found = getattr(module, "__dict__", {})
	package = str(found.get("__name__")).partition(".")[0]
	return package not in _LIBRARIES and not _is_installed(found.get("__file__") or "")


class Pickler(cloudpickle.Pickler):
	#: False leaves the user's files to be imported, for those that hold what cannot be copied.
	by_value = True

	def dump(self, value: Any) -> None:
		with _registry_lock:
			self.registered: list[ModuleType] = []
			try:
				super().dump(value)
			finally:
				for module in self.registered:
					cloudpickle.unregister_pickle_by_value(module)

	def reducer_override(self, value: Any) -> Any:
		if self.by_value and isinstance(value, FunctionType | type | ModuleType | _CACHED):
			self._register(value.__name__ if isinstance(value, ModuleType) else value.__module__)
		if isinstance(value, _CACHED) and (self._copies(value) or value.__module__ == "__main__"):
			return _with_cache, (value.__wrapped__, value.cache_parameters())
		reduced = super().reducer_override(value)
		if isinstance(value, type) and isinstance(reduced, tuple) and len(reduced) == 6:
			make, (*arguments, _, extra), state, _, _, fill = reduced
			members = {one.name: vars(one) for one in value} if issubclass(value, Enum) else {}
			# With its tracking id, loading the class here would overwrite the user's methods.
			return make, (*arguments, None, extra), (fill, state, members), None, None, _fill_class
		return reduced

	def _copies(self, value: Any) -> bool:
		return self.by_value and is_own(sys.modules.get(value.__module__))

	def _register(self, name: str) -> None:
		module = sys.modules.get(name)
		if module and is_own(module) and name not in cloudpickle.list_registry_pickle_by_value():
			cloudpickle.register_pickle_by_value(module)
			self.registered.append(module)


class _FunctionPickler(Pickler):
	"""A lock in a function's file guards nothing that its copy shares, so a new one will do."""

	def reducer_override(self, value: Any) -> Any:
		if isinstance(value, _LOCKS):
			return (threading.Lock if type(value) is _LOCKS[0] else threading.RLock), ()
		return super().reducer_override(value)


def dumps(value: Any) -> bytes:
	return _pickled(value)[0]


def frozen(function: Value) -> Value:
	"""A copy that later changes to the function's variables and modules do not reach."""
	content, problem = _pickled(function)
	if problem:
		name = getattr(function, "__name__", type(function).__name__)
		warnings.warn(
			f"{name} cannot be copied ({problem}), so its file is imported as it lies on disk, "
			"without the changes that were made in this process.",
			stacklevel=2,
		)
	return pickle.loads(content)


def _pickled(value: Any) -> tuple[bytes, str]:
	"""With the reason, if the user's files have to be imported after all."""
	problem = ""
	for by_value in (True, False):
		pickler = _FunctionPickler(content := io.BytesIO())
		pickler.by_value = by_value
		try:
			pickler.dump(value)
			if pickler.registered:  # a class's own hooks may refuse to be rebuilt
				pickle.loads(content.getvalue())
		except UNPICKLABLE as error:
			problem = str(error)
		else:
			return content.getvalue(), problem
	raise StudyError(
		f"A metric or hook cannot be sent to a worker process ({problem}). "
		"Let it refer only to plain data and functions."
	)


def _with_cache(function: Any, options: dict[str, Any]) -> Any:
	return lru_cache(**options)(function)


def _fill_class(made: type, parts: tuple[Any, Any, dict[str, dict[str, Any]]]) -> None:
	"""cloudpickle leaves out what an Enum's `__init__` gave its members."""
	fill, state, members = parts
	fill(made, state)
	for name, attributes in members.items():
		vars(getattr(made, name)).update(attributes)


@cache
def _is_installed(file: str) -> bool:
	folders = [sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()]
	path = Path(file)
	return path.suffix != ".py" or "site-packages" in path.parts or any(map(path.is_relative_to, folders))
