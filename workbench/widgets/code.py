"""The notebook's variables, and the Python that stands for what was clicked."""

import os
import types
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from IPython import get_ipython

import workbench as wb

_LINE = 88


@dataclass(frozen=True, eq=False)
class Chosen:
    """A value, and the code that gives it."""

    value: Any
    code: str


def literal(value: Any) -> Chosen:
    """For a value whose repr is code."""
    return Chosen(value, repr(value))


def given(value: Any, role: str) -> Chosen:
    """For an argument of `Workbench`: the name of the variable that holds it, if any does."""
    if isinstance(value, os.PathLike):
        return literal(os.fspath(value))
    if isinstance(value, str | bool | wb.ImageFolder):
        return literal(value)
    names = variables(lambda other: other is value)
    if not names and isinstance(value, wb.Task) and _repr_is_whole(value):
        return literal(value)
    return Chosen(value, next(iter(names), f"your_{role}"))


def _repr_is_whole(task: wb.Task) -> bool:
    return not (task.function or task.class_names or task.tokenizer)


def variable(name: str | None) -> Chosen | None:
    if name is None:
        return None
    held = variables(lambda value: True)
    if name not in held:
        raise wb.WorkbenchError(f"The notebook no longer has a variable `{name}`. Choose another.")
    return Chosen(held[name], name)


def variables(wanted: Callable[[Any], bool]) -> dict[str, Any]:
    shell = get_ipython()
    if shell is None:
        return {}
    return {
        name: value
        for name, value in list(shell.user_ns.items())
        if not name.startswith("_") and name not in shell.user_ns_hidden and wanted(value)
    }


def is_model(value: Any) -> bool:
    if isinstance(value, types.FunctionType):
        return value.__module__ == "__main__"
    return isinstance(value, wb.Model) or _is_one_of(
        value, "Module", "ExportedProgram", "ModelProto"
    )


def is_data(value: Any) -> bool:
    kinds = ("ndarray", "Tensor", "Mapping", "dict", "list", "tuple", "DataLoader", "Dataset")
    return _is_one_of(value, *kinds, "ImageFolder", "DataFrame", "Series")


def _is_one_of(value: Any, *class_names: str) -> bool:
    """By name, so that listing variables never imports torch."""
    return any(kind.__name__ in class_names for kind in type(value).__mro__)


def variant_code(variant: wb.Variant) -> str:
    plain = wb.Variant(variant.backend, variant.precision)
    return repr(variant.name if variant == plain else variant)


def call(function: str, *arguments: str, **keywords: Chosen) -> str:
    parts = [*arguments, *(f"{name}={chosen.code}" for name, chosen in keywords.items())]
    return wrapped(f"{function}(", parts, ")")


def wrapped(opening: str, parts: list[str], closing: str) -> str:
    line = f"{opening}{', '.join(parts)}{closing}"
    if len(line) <= _LINE:
        return line
    indented = (part.replace("\n", "\n    ") for part in parts)
    return opening + "".join(f"\n    {part}," for part in indented) + f"\n{closing}"


def values(keywords: dict[str, Chosen]) -> dict[str, Any]:
    return {name: chosen.value for name, chosen in keywords.items()}
