"""The disk cache: files keyed by content, checked when read, and bounded in size.

Entries appear by an atomic rename, so two kernels can share the folder. A damaged entry is a
miss, and a folder that cannot be written costs only time.
"""

import os
import shutil
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

import filelock
import xxhash

from workbench.errors import FileError
from workbench.files import WINDOWS, atomic_write, user_path

LIMIT_BYTES = 10 * 2**30
_SUFFIX = ".entry"
_DIGEST_BYTES = 16
_CHUNK_BYTES = 2**22
_POLL_S = 0.1


def folder() -> Path:
	usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "precision-workbench")
	return user_path(os.environ.get("WORKBENCH_CACHE") or usual)


def key(*parts: object) -> str:
	"""Hash bytes as they are, and anything else by its `repr`, together with our own code."""
	return xxhash.xxh3_128_hexdigest(f"{_code_digest()}{fingerprint(*parts)}".encode())


def fingerprint(*parts: object) -> str:
	"""Like `key`, but the same in every release: for what is saved, such as a model's identity."""
	digest = xxhash.xxh3_128()
	for part in parts:
		content = part if isinstance(part, bytes | memoryview) else repr(part).encode()
		digest.update(xxhash.xxh3_128_digest(content))
	return digest.hexdigest()


def read(kind: str, key: str) -> bytes | None:
	entry = _entry(kind, key)
	try:
		with entry.open("rb") as stored:
			digest, content = stored.read(_DIGEST_BYTES), stored.read()
	except OSError:
		return None
	_mark_used(entry)
	return content if xxhash.xxh3_128_digest(content) == digest else None


def write(kind: str, key: str, content: bytes | memoryview) -> None:
	def fill(partial: Path) -> None:
		with partial.open("wb") as stored:
			stored.write(xxhash.xxh3_128_digest(content))
			stored.write(content)

	_store(_entry(kind, key), len(content), fill)


def read_file(kind: str, key: str, destination: Path) -> bool:
	"""Copy an entry that is too large for memory to `destination`; False on a miss."""
	entry = _entry(kind, key)
	try:
		with entry.open("rb") as stored, destination.open("wb") as copy:
			digest = stored.read(_DIGEST_BYTES)
			shutil.copyfileobj(stored, copy, _CHUNK_BYTES)
	except OSError:
		return False
	_mark_used(entry)
	return file_digest(destination) == digest


def write_file(kind: str, key: str, source: Path) -> None:
	def fill(partial: Path) -> None:
		with source.open("rb") as original, partial.open("wb") as stored:
			stored.write(file_digest(source))
			shutil.copyfileobj(original, stored, _CHUNK_BYTES)

	_store(_entry(kind, key), source.stat().st_size, fill)


@contextmanager
def one_at_a_time(kind: str, key: str, while_waiting: Callable[[], None]) -> Iterator[None]:
	"""Keep other processes from working out the same entry. A crash frees the lock."""
	# Entries share a few lock files, as one that is in use cannot safely be deleted.
	lock = filelock.FileLock(folder() / kind / f"{key[:2]}.lock")
	with ExitStack() as held:
		while not lock.is_locked:
			try:
				held.enter_context(lock.acquire(timeout=_POLL_S))
			except filelock.Timeout:
				while_waiting()
			except (OSError, NotImplementedError):  # an unwritable folder, or one with no locks
				break
		yield


def room_bytes() -> int:
	"""How much can be written now, and be there when it is read a little later."""
	try:
		folder().mkdir(parents=True, exist_ok=True)
		with tempfile.TemporaryFile(dir=folder()):
			return min(LIMIT_BYTES, shutil.disk_usage(folder()).free) // 2
	except OSError:
		return 0


def file_digest(path: Path) -> bytes:
	digest = xxhash.xxh3_128()
	with path.open("rb") as content:
		while chunk := content.read(_CHUNK_BYTES):
			digest.update(chunk)
	return digest.digest()


def size_bytes() -> int:
	return sum(status.st_size for _, status in _entries())


def clear_cache() -> int:
	"""Delete every cache entry, and return the number of bytes freed."""
	return _shrink_to(0)


def _entry(kind: str, key: str) -> Path:
	return folder() / kind / f"{key}{_SUFFIX}"


def _store(entry: Path, size: int, fill: Callable[[Path], None]) -> None:
	if size > LIMIT_BYTES // 2:
		return
	_shrink_to(LIMIT_BYTES - size - _DIGEST_BYTES)
	try:
		with atomic_write(entry) as partial:
			fill(partial)
	except FileError as error:
		if WINDOWS and os.path.isfile(entry):  # noqa: PTH113
			return  # another process wrote it and is reading it, so Windows will not replace it
		reason = getattr(error.__cause__, "strerror", error)
		warnings.warn(
			f"The cache folder '{folder()}' cannot be written ({reason}), so work will be "
			"repeated. Set WORKBENCH_CACHE to another folder.",
			stacklevel=1,
		)


def _mark_used(entry: Path) -> None:
	with suppress(OSError):
		os.utime(entry)


def _entries() -> list[tuple[Path, os.stat_result]]:
	"""Our own files only, oldest first: the user may have chosen a folder that holds others."""
	found = []
	for pattern in (f"*/*{_SUFFIX}", "*/.*.partial"):
		for path in folder().glob(pattern):
			with suppress(OSError):  # another kernel has just removed it
				found.append((path, path.stat()))
	return sorted(found, key=lambda entry: entry[1].st_mtime)


def _shrink_to(limit: int) -> int:
	entries = _entries()
	excess = sum(status.st_size for _, status in entries) - limit
	freed = 0
	for path, status in entries:
		if freed >= excess:
			break
		with suppress(OSError):
			path.unlink()
			freed += status.st_size
	return freed


@cache
def _code_digest() -> str:
	"""A change to our code retires the results that the old code computed."""
	package = Path(__file__).parent
	parts = ("models", "data", "precision", "engines", "evaluation", "results", "study")
	sources = sorted(path for part in parts for path in (package / part).rglob("*.py"))
	return fingerprint(*(path.read_bytes() for path in sources))
