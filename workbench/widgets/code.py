"""Arguments that know how they are written, so that a call and its Show code cannot differ."""

import os
from dataclasses import dataclass
from typing import Any

import workbench as wb

from . import notebook

_LINE = 88


@dataclass(frozen=True, eq=False)
class Argument:
	"""A value, and the code that gives it."""

	value: Any
	code: str


Arguments = dict[str, Argument]


class Passed:
	"""Arguments of `Workbench`. They stay those objects, whichever variable holds them later."""

	def __init__(self, **given: Any) -> None:
		self._given = {name: value for name, value in given.items() if value is not None}

	def __bool__(self) -> bool:
		return bool(self._given)

	def arguments(self) -> Arguments:
		return {name: _given(value, name) for name, value in self._given.items()}


NOTHING_PASSED = Passed()


def literal(value: Any) -> Argument:
	"""For a value whose repr is code."""
	return Argument(value, repr(value))


def variable(name: str) -> Argument:
	"""What the variable holds now."""
	held = notebook.variables()
	if name not in held:
		raise wb.WorkbenchError(f"The notebook no longer has a variable `{name}`. Choose another.")
	return Argument(held[name], name)


def _given(value: Any, role: str) -> Argument:
	if isinstance(value, os.PathLike):
		return literal(os.fspath(value))
	if isinstance(value, str | bool | wb.ImageFolder):
		return literal(value)
	names = notebook.variables(lambda other: other is value)
	if not names and isinstance(value, wb.Task) and _repr_is_whole(value):
		return literal(value)
	return Argument(value, next(iter(names), f"your_{role}"))


def _repr_is_whole(task: wb.Task) -> bool:
	return not (task.function or task.class_names or task.tokenizer)


def variant_list(variants: list[wb.Variant]) -> str:
	def written(variant: wb.Variant) -> str:
		plain = wb.Variant(variant.backend, variant.precision)
		typed = variant == plain or (variant.as_it_is and variant.name == variant.model.name)
		return repr(variant.name if typed else variant)

	return _wrapped("[", list(map(written, variants)), "]")


def call(function: str, /, *arguments: str, **keywords: Argument) -> str:
	parts = [*arguments, *(f"{name}={argument.code}" for name, argument in keywords.items())]
	return _wrapped(f"{function}(", parts, ")")


def _wrapped(opening: str, parts: list[str], closing: str) -> str:
	line = f"{opening}{', '.join(parts)}{closing}"
	if len(line) <= _LINE:
		return line
	indented = (part.replace("\n", "\n    ") for part in parts)
	return opening + "".join(f"\n    {part}," for part in indented) + f"\n{closing}"


def values(arguments: Arguments) -> dict[str, Any]:
	return {name: argument.value for name, argument in arguments.items()}
