"""What TensorRT has learnt about kernels: a timing cache, or TensorRT-RTX's runtime cache."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from workbench import cache
from workbench.engines.effective import TF32_SWITCH
from workbench.engines.machine import gpus
from workbench.errors import BuildError
from workbench.files import PathLike, atomic_write

from . import library

_KIND = "kernels"


class KernelCache:
	"""Kept in the user's own file if there is one, and otherwise in our cache folder."""

	def __init__(self, file: PathLike | None, subject: object) -> None:
		self._file = Path(file) if file else None
		self._key = cache.fingerprint(setting(), subject)
		self._stored_bytes = 0

	def load(self, accept: Callable[[bytes], Any]) -> Any:
		"""Offer the content to `accept`, which returns a native cache, or None to refuse it."""
		content = self._read()
		native = accept(content)
		if native is not None:
			self._stored_bytes = len(content)
			return native
		if self._file is None:
			return accept(b"")
		raise BuildError(
			f"'{self._file}' is not a cache of {library.load().name} on this GPU, and was left as "
			"it is. Delete it, or give cache_file= another path."
		)

	def refresh(self, native: Any) -> None:
		"""Add to a runtime cache what other processes have stored since."""
		if len(content := self._read()) not in (0, self._stored_bytes) and native.deserialize(content):
			self._stored_bytes = len(content)

	def merge(self, native: Any) -> None:
		"""Store a runtime cache, and lose nothing that another process stores meanwhile."""
		with cache.one_at_a_time(f"{_KIND}-writing", self._key, lambda: None):
			self.refresh(native)
			self.store(native.serialize())

	def store(self, serialized: Any) -> None:
		content = memoryview(serialized)
		if content.nbytes == self._stored_bytes:
			return
		self._stored_bytes = content.nbytes
		if self._file is None:
			cache.write(_KIND, self._key, bytes(content))
			return
		with atomic_write(self._file) as partial:
			partial.write_bytes(content)

	def _read(self) -> bytes:
		if self._file is None:
			return cache.read(_KIND, self._key) or b""
		try:
			return self._file.read_bytes()
		except FileNotFoundError:
			return b""
		except OSError as error:
			raise BuildError(f"Cannot read cache_file '{self._file}': {error.strerror}.") from error


def setting() -> tuple[object, ...]:
	"""Everything outside the graph and the options that decides which kernels TensorRT picks."""
	return library.load().name, gpus(), os.environ.get(TF32_SWITCH)
