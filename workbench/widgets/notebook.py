"""The notebook that the widget is in, and its variables."""

import sys
import types
import weakref
from collections.abc import Callable
from typing import Any

from IPython import get_ipython

import workbench as wb


def is_colab() -> bool:
	return "google.colab" in sys.modules


def variables(wanted: Callable[[Any], bool] = lambda value: True) -> dict[str, Any]:
	shell = get_ipython()
	if shell is None:
		return {}
	return {
		name: value
		for name, value in list(shell.user_ns.items())
		if not name.startswith("_") and name not in shell.user_ns_hidden and wanted(value)
	}


def after_each_cell(method: Callable[[], None]) -> None:
	"""Call a bound method for as long as its object lives."""
	shell, alive = get_ipython(), weakref.WeakMethod(method)
	if shell is None:
		return

	def call(_: object) -> None:
		if found := alive():
			found()
		else:
			shell.events.unregister("post_run_cell", call)

	shell.events.register("post_run_cell", call)


def is_model(value: Any) -> bool:
	if isinstance(value, types.FunctionType):
		return value.__module__ == "__main__"
	return isinstance(value, wb.Model) or _is_one_of(value, "Module", "ExportedProgram", "ModelProto")


def is_data(value: Any) -> bool:
	kinds = ("ndarray", "Tensor", "Mapping", "dict", "list", "tuple", "DataLoader", "Dataset")
	return _is_one_of(value, *kinds, "ImageFolder", "DataFrame", "Series")


def _is_one_of(value: Any, *class_names: str) -> bool:
	"""By name, so that listing variables never imports torch."""
	return any(kind.__name__ in class_names for kind in type(value).__mro__)
