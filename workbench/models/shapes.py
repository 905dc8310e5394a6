"""Shapes as people type them."""

import math
import operator
import re
from collections.abc import Iterable

from workbench.errors import DataError

Shape = tuple[int, ...]
ShapeLike = str | Iterable[int]

MAX_ELEMENTS = 2**30
MAX_RANK = 16
_MAX_TEXT = 400
_BRACKETED = re.compile(r"(?:torch\.size)?\((.*)\)|\[(.*)\]|\{(.*)\}|\"(.*)\"|'(.*)'", re.DOTALL)
#: What an East Asian keyboard types for the same keys.
_FULL_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}
_SEPARATOR = re.compile(r"[x×✕*,;]")


def parse_shape(text: ShapeLike) -> Shape:
	"""Read "1x3x224x224", "1,3,224,224", "(1 3 224 224)" and the like, or a sequence of sizes."""
	shape = parse_integers(text)
	if any(size < 0 for size in shape):
		raise DataError(f"The shape {shape} has a negative size. Give a length for every axis.")
	check_elements(shape)
	return shape


def check_elements(shape: Shape, what: str = "The shape") -> None:
	elements = math.prod(max(size, 1) for size in shape)
	if elements > MAX_ELEMENTS:
		raise DataError(f"{what} {shape} has {elements:,} elements; the limit is {MAX_ELEMENTS:,} a tensor.")


def parse_integers(text: ShapeLike) -> Shape:
	"""Like `parse_shape`, for the values of a shape tensor, which may be negative or huge."""
	try:
		numbers = _read(text) if isinstance(text, str) else tuple(map(operator.index, text))
	except TypeError as error:
		raise _unreadable(text, "it is not a sequence of whole numbers") from error
	if len(numbers) > MAX_RANK:
		raise _unreadable(text, f"it has {len(numbers)} axes, and the limit is {MAX_RANK}")
	return numbers


def _read(text: str) -> Shape:
	if len(text) > _MAX_TEXT:
		raise _unreadable(text, f"it is longer than {_MAX_TEXT} characters")
	body = text.translate(_FULL_WIDTH).strip().lower()
	if not body:
		raise _unreadable(text, "it is empty")
	while inner := _BRACKETED.fullmatch(body):
		body = inner[inner.lastindex or 0].strip()
	body = body.removesuffix(",")
	if len(set(_SEPARATOR.findall(body)) & {",", ";", "x", "×"}) > 1 and "," in body:
		raise _unreadable(text, "it mixes separators (leave commas out of large numbers)")
	parts = _SEPARATOR.split(body) if _SEPARATOR.search(body) else body.split()
	for part in map(str.strip, parts):
		# A leading zero is what "1,024" leaves behind.
		if not re.fullmatch(r"0|-?[1-9][0-9]*", part):
			raise _unreadable(text, f"{part!r} is not a size" if part else "a size is missing")
	return tuple(map(int, parts))


def _unreadable(text: object, cause: str) -> DataError:
	return DataError(f"Cannot read {text!r:.80} as a shape: {cause}. Write it like 1x3x224x224 or 1,3,224,224.")


def is_typed_shape(value: object) -> bool:
	"""Text, or a sequence of whole numbers, where an example input was expected."""
	if isinstance(value, tuple | list):
		return bool(value) and all(type(size) is int for size in value)
	return isinstance(value, str)
