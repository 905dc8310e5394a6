"""A name that is not taken yet, and a list of names cut short."""

from collections.abc import Collection, Iterable


def unused_name(wanted: str, taken: Collection[str], suffix: str = " {}") -> str:
	"""`wanted`, or else with the first free number.

	>>> unused_name("a", []), unused_name("a", ["a"]), unused_name("a", ["a", "a_2"], "_{}")
	('a', 'a 2', 'a_3')
	"""
	numbered = (wanted + suffix.format(number) for number in range(2, len(taken) + 2))
	return next(name for name in (wanted, *numbered) if name not in taken)


def some_of(names: Iterable[str], shown: int = 3) -> str:
	"""Such as "a, b, c and 2 more"."""
	listed = list(names)
	hidden = len(listed) - shown
	return ", ".join(listed[:shown]) + (f" and {hidden} more" if hidden > 0 else "")
