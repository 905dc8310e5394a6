"""Reading what was typed into a box."""

import re

from workbench.errors import WorkbenchError
from workbench.files import user_path

#: The source of whatever came as an argument of `Workbench`.
PASSED = "As passed in"


def path(typed: str) -> str:
	"""Without the quotes and spaces that come with pasting."""
	return str(user_path(typed)) if typed.strip() else ""


def words(typed: str) -> list[str]:
	return re.findall(r"[^\s,;()\[\]]+", typed)


def numbers(typed: str, what: str, default: float) -> float | list[float]:
	try:
		found = [float(word) for word in words(typed)] or [default]
	except ValueError as error:
		raise WorkbenchError(f"{what} is {typed!r}. Type one number, or one for each channel.") from error
	return found if len(found) > 1 else found[0]


def size(typed: str, what: str, least: int) -> int:
	if not re.fullmatch(r"[0-9]{1,12}", typed.strip()) or int(typed) < least:
		raise WorkbenchError(f"{what} is {typed!r}, but must be a whole number from {least} up.")
	return int(typed)


def share(typed: str, *, in_percent: bool = False) -> float:
	"""A budget, typed as 0.01 or as 1%."""
	text = typed.strip()
	try:
		value = float(text.removesuffix("%"))
	except ValueError as error:
		raise WorkbenchError(f"The budget is {text!r}. Type a number, such as 0.01 or 1%.") from error
	# Without the rounding, 0.7% would be 0.006999999999999999 in Show code.
	return float(f"{value / 100:.12g}") if in_percent or text.endswith("%") else value
