"""Runs a benchmark's cases, and prints each claim with whether it holds."""

from collections.abc import Callable, Iterator, Mapping

#: Each is a statement, and whether it holds.
Claims = Iterator[tuple[str, bool]]


def all_hold(cases: Mapping[str, Callable[[], Claims]], names: list[str]) -> bool:
	"""Run the named cases, or all of them."""
	if unknown := [name for name in names if name not in cases]:
		raise SystemExit(f"There is no case {unknown[0]!r}. The cases are {', '.join(cases)}.")
	held = []
	for name in names or cases:
		print(f"\n{name}", flush=True)
		for statement, holds in cases[name]():
			print(f"{'ok    ' if holds else 'FAILED'} {statement}", flush=True)
			held.append(holds)
	return all(held)
