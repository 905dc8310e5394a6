"""A set of nodes as `keep` patterns that a person can read."""

import re
from collections.abc import Collection, Iterator, Mapping

import onnx_ir as ir

from workbench.models import module_path
from workbench.precision.recipe import select_each

#: A block's number in a path, as in "encoder.layer.3.attention" or "blocks.3/Add".
_INDEX = re.compile(r"(?<=\.)\d+(?=[./]|$)")
_GLOB_CHARACTERS = re.compile(r"[*?\[]")


def keep_patterns(graph: ir.Model, wanted: Mapping[str, str], chosen: Collection[str]) -> dict[str, str]:
	"""Patterns that give each `wanted` node its format, and match no other of the `chosen` nodes.

	A whole module is named by its path, and the same part of several blocks by one glob.
	"""
	nodes = [node for node in graph.graph.all_nodes() if node.name in wanted]
	candidates = list(dict.fromkeys(pattern for node in nodes for pattern in _candidates(node)))
	choosable = set(chosen)
	matches = [found & choosable for found in select_each(graph, candidates)]
	patterns: dict[str, str] = {}
	covered: set[str] = set()
	# Of two patterns that match as much, the plainer comes first.
	for pattern, found in sorted(
		zip(candidates, matches, strict=True), key=lambda pair: (-len(pair[1]), pair[0].count("*"))
	):
		formats = {wanted.get(name) for name in found}
		if len(formats) == 1 and None not in formats and not found <= covered:
			patterns[pattern] = str(formats.pop())
			covered |= found
	return _join_blocks(dict(sorted(patterns.items(), key=lambda p: candidates.index(p[0]))))


def _candidates(node: ir.Node) -> Iterator[str]:
	parts = module_path(node).split(".") if module_path(node) else []
	modules = ["module:" + ".".join(parts[: depth + 1]) for depth in range(len(parts))]
	for plain in (*modules, f"node:{node.name}"):
		yield plain
		if (first := _INDEX.search(plain)) and not _GLOB_CHARACTERS.search(plain):
			yield plain[: first.end()] + _INDEX.sub("*", plain[first.end() :])
			yield _INDEX.sub("*", plain)


def _join_blocks(patterns: dict[str, str]) -> dict[str, str]:
	"""Write "block.1.norm" and "block.3.norm" as "block.[13].norm"."""
	digits: dict[tuple[str, str, str], str] = {}
	for pattern, name in patterns.items():
		first = _INDEX.search(pattern)
		if first and len(first[0]) == 1 and not re.search(r"[?\[]", pattern):
			key, digit = (pattern[: first.start()], pattern[first.end() :], name), first[0]
		else:
			key, digit = (pattern, "", name), ""
		digits[key] = digits.get(key, "") + digit
	return {
		head + (f"[{''.join(sorted(found))}]" if len(found) > 1 else found) + tail: name
		for (head, tail, name), found in digits.items()
	}
