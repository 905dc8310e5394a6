"""The user's own TensorRT plugins: shared libraries, or Python files that register theirs."""

import ctypes
import os
import runpy
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from workbench import cache
from workbench.errors import BuildError, VariantError
from workbench.files import user_path

from . import library

#: By path: the digest of what was loaded, and what must stay alive while TensorRT uses it.
_loaded: dict[Path, tuple[str, object]] = {}


@dataclass(frozen=True)
class Plugin:
	"""A saved variant has no `path`, so a study from someone else cannot load code."""

	name: str
	digest: str
	path: Path | None = field(default=None, compare=False)

	def __repr__(self) -> str:
		return repr(str(self.path or self.name))


def as_plugins(files: Any) -> tuple[Plugin, ...]:
	listed = files if isinstance(files, list | tuple) else [files]
	return tuple(one if isinstance(one, Plugin) else _of_file(one) for one in listed if one)


def load_plugins(plugins: Iterable[Plugin]) -> None:
	"""Register them with TensorRT, for the life of this process."""
	for plugin in plugins:
		if plugin.path is None:
			raise VariantError(
				f"The plugin {plugin.name!r} was not saved with this variant. "
				f"Give it again: variant.replace(plugins=[{plugin.name!r}])."
			)
		if plugin.path not in _loaded:
			_loaded[plugin.path] = _of_file(plugin.path).digest, _register(plugin.path)
		if _loaded[plugin.path][0] != plugin.digest:
			raise BuildError(
				f"The plugin {plugin!r} has changed, and TensorRT cannot load it twice. "
				"Restart Python, and make the variant again."
			)


def _of_file(file: Any) -> Plugin:
	if not isinstance(file, str | os.PathLike) or not user_path(file).is_file():
		raise VariantError(f"There is no plugin file '{file}'. Give a .so, .dll or .py file.")
	path = user_path(file).resolve()
	return Plugin(path.name, cache.file_digest(path).hex(), path)


def _register(path: Path) -> object:
	lib = library.load()  # first, since a plugin links to it
	try:
		if path.suffix == ".py":
			return runpy.run_path(str(path))
		# A library either registers its plugins as it loads, or lists them when it is asked.
		opened = ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)
	except Exception as error:
		raise BuildError(f"Cannot load the plugin '{path}': {error}") from error
	if hasattr(opened, "getCreators") or hasattr(opened, "getPluginCreators"):
		lib.take_errors()
		if not lib.trt.get_plugin_registry().load_library(str(path)):
			raise BuildError(f"{lib.name} refuses the plugin '{path}'. {lib.take_errors()}")
	return opened
