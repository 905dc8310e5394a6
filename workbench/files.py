"""Paths as users type them, writes that lose nothing, and folders that clean themselves up."""

import ctypes
import os
import shutil
import stat
import sys
import tempfile
import time
import uuid
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import ClassVar

from workbench.errors import FileError

PathLike = str | os.PathLike[str]

WINDOWS = sys.platform == "win32"
_REPLACE_WAITS_S = (0.01, 0.05, 0.2, 0.5) if WINDOWS else ()
_PREFIX, _DISCARDED = "workbench-", ".discarded"
_undeleted: set[Path] = set()


def user_path(path: PathLike) -> Path:
	"""Read a path that may hold `~`, or the quotes and spaces that come with pasting."""
	return Path(os.path.expanduser(os.fspath(path).strip().strip("\"'“”‘’")))  # noqa: PTH111, RUF001


@contextmanager
def atomic_write(path: PathLike) -> Iterator[Path]:
	"""Yield a temporary path that replaces `path` only once it is whole.

	A link is followed, and a file that is replaced keeps its permissions.
	"""
	given = user_path(path)
	target = Path(os.path.realpath(given))
	partial = target.parent / f".{uuid.uuid4().hex}.partial"
	try:
		target.parent.mkdir(parents=True, exist_ok=True)
		if replaces := target.exists():
			if not target.is_file():
				raise OSError("it is a folder" if target.is_dir() else "it is a pipe or a device")
			partial.touch(0o600)  # private until it takes the permissions of the earlier file
		yield partial
		with partial.open("rb+") as written:
			os.fsync(written.fileno())
		if replaces:
			_copy_permissions(target, partial)
		_replace(target, partial)
	except OSError as error:
		raise FileError(f"Cannot write '{given}': {error.strerror or error}. Any earlier file is unchanged.") from error
	finally:
		with suppress(OSError):
			partial.chmod(stat.S_IWRITE)  # Windows deletes no read-only file
		with suppress(OSError):
			partial.unlink()


def _replace(target: Path, partial: Path) -> None:
	"""Windows replaces no file that is open, as a new one briefly is in a virus scanner."""
	for wait in _REPLACE_WAITS_S:
		with suppress(PermissionError):
			partial.replace(target)
			return
		time.sleep(wait)
	try:
		partial.replace(target)
	except PermissionError as error:
		raise (OSError("it is read-only, or open in a program") if WINDOWS else error) from None


def _copy_permissions(source: Path, target: Path) -> None:
	# Only a member of the group may give a file to it, and Windows has no groups.
	with suppress(PermissionError, AttributeError):
		os.chown(target, -1, source.stat().st_gid)
	shutil.copymode(source, target)


class Scratch:
	"""A temporary folder that lives as long as this object does.

	It pickles by path, and the copy does not own the folder: a worker can read what is in it.
	"""

	#: A worker makes its folders in one that the kernel owns, as it may be killed at any time.
	parent: ClassVar[str | None] = None

	def __init__(self) -> None:
		parent = self.parent or _in_ascii(_swept(tempfile.gettempdir()))
		self.path = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
		weakref.finalize(self, _remove_if_owner, self.path, os.getpid())

	def __deepcopy__(self, memo: dict[int, object]) -> "Scratch":
		return self


def _remove_if_owner(path: Path, owner: int) -> None:
	# A forked child, such as a DataLoader's, inherits the finalizer.
	if os.getpid() == owner:
		discard(path)


def discard(folder: Path) -> None:
	"""Delete a scratch folder as soon as can be: Windows deletes no file that is open or mapped.

	One that stays is tried again with each later folder, and is marked for the next process.
	"""
	_undeleted.add(folder)
	for one in list(_undeleted):
		shutil.rmtree(one, ignore_errors=True)
		try:
			(one / _DISCARDED).touch()
		except OSError:
			_undeleted.discard(one)


@cache
def _swept(parent: str) -> str:
	with suppress(OSError):
		for folder in Path(parent).glob(f"{_PREFIX}*"):
			if os.path.exists(folder / _DISCARDED):  # noqa: PTH110 (never raises)
				discard(folder)
	return parent


def _in_ascii(folder: str) -> str:
	"""On Windows, C++ libraries read a path in the system's code page. A short name is ASCII."""
	if sys.platform == "win32" and not folder.isascii():
		short = ctypes.create_unicode_buffer(32_768)
		ctypes.windll.kernel32.GetShortPathNameW(folder, short, len(short))
		return short.value or folder
	return folder
