"""The user's own code travels by value, so that a copy is the code as it stands in this process.

Pickle would otherwise name it, and the reader would import whatever its disk or memory holds.
"""

import io
import pickle
import site
import sys
import sysconfig
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, TypeVar

import cloudpickle

from workbench.errors import StudyError

Value = TypeVar("Value")

UNPICKLABLE = (TypeError, ValueError, RuntimeError, AttributeError, pickle.PicklingError)
#: Libraries wherever they lie, as in an editable install.
_LIBRARIES = ("numpy", "torch", "transformers", "workbench")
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
            self._registered: list[ModuleType] = []
            try:
                super().dump(value)
            finally:
                for module in self._registered:
                    cloudpickle.unregister_pickle_by_value(module)

    def reducer_override(self, value: Any) -> Any:
        if self.by_value and isinstance(value, FunctionType | type | ModuleType):
            self._register(value.__name__ if isinstance(value, ModuleType) else value.__module__)
        reduced = super().reducer_override(value)
        if isinstance(value, type) and isinstance(reduced, tuple) and len(reduced) == 6:
            # With its tracking id, loading the class here would overwrite the user's methods.
            *arguments, _, extra = reduced[1]
            return reduced[0], (*arguments, None, extra), *reduced[2:]
        return reduced

    def _register(self, name: str) -> None:
        module = sys.modules.get(name)
        if module and is_own(module) and name not in cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(module)
            self._registered.append(module)


def dumps(value: Any) -> bytes:
    with suppress(*UNPICKLABLE):
        return _dumps(value, by_value=True)
    try:
        return _dumps(value, by_value=False)
    except UNPICKLABLE as error:
        raise StudyError(
            f"A metric or hook cannot be sent to a worker process ({error}). "
            "Let it refer only to plain data and functions."
        ) from error


def frozen(function: Value) -> Value:
    """A copy that later changes to the function's variables and modules do not reach."""
    return pickle.loads(dumps(function))


def _dumps(value: Any, by_value: bool) -> bytes:
    pickler = Pickler(content := io.BytesIO())
    pickler.by_value = by_value
    pickler.dump(value)
    return content.getvalue()


@cache
def _is_installed(file: str) -> bool:
    folders = [sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()]
    path = Path(file)
    return (
        path.suffix != ".py"
        or "site-packages" in path.parts
        or any(map(path.is_relative_to, folders))
    )
