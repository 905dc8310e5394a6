"""Paths as users type them, writes that lose nothing, and folders that clean themselves up."""

import os
import shutil
import tempfile
import uuid
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from workbench.errors import FileError

PathLike = str | os.PathLike[str]


def user_path(path: PathLike) -> Path:
    """Read a path that may hold `~`, or the quotes and spaces that come with pasting."""
    return Path(os.path.expanduser(os.fspath(path).strip().strip("\"'“”‘’")))  # noqa: PTH111, RUF001


@contextmanager
def atomic_write(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` only once it is whole."""
    target = user_path(path)
    partial = target.parent / f".{uuid.uuid4().hex}.partial"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        partial.replace(target)
    except OSError as error:
        raise FileError(
            f"Cannot write '{target}': {error.strerror or error}. Any earlier file is unchanged."
        ) from error
    finally:
        with suppress(OSError):
            partial.unlink()


class Scratch:
    """A temporary folder that lives as long as this object does.

    It pickles by path, and the copy does not own the folder: a worker can read what is in it.
    """

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="workbench-"))
        weakref.finalize(self, _remove_if_owner, self.path, os.getpid())

    def __deepcopy__(self, memo: dict[int, object]) -> "Scratch":
        return self


def _remove_if_owner(path: Path, owner: int) -> None:
    # A forked child, such as a DataLoader's, inherits the finalizer.
    if os.getpid() == owner:
        shutil.rmtree(path, ignore_errors=True)
