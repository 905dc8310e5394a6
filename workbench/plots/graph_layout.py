"""Nodes nested in their modules, with one layered layout for each module's children.

A layout gives rows and an order, and knows no sizes, so the page can open any module in place.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import groupby, pairwise, takewhile

import numpy as np
from scipy.optimize import linprog
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

Wire = tuple[int, int]
Path = tuple[str, ...]
#: All that lies outside a module, and a wire's bend.
OUTSIDE = BEND = -1
_NODE_PX, _BEND_PX = 184, 22
#: A value that is read this many steps later, by more than a few nodes, gets no lines to them.
_FAR, _FEW = 8, 3


@dataclass
class Module:
	path: Path
	nodes: list[int]
	#: Nodes are numbered first, and then the modules.
	children: list[int] = field(default_factory=list)
	#: Each is a child or a BEND, its x, and its row.
	slots: list[tuple[int, int, int]] = field(default_factory=list)
	#: By "source target": the slots of that wire's bends, if it has any.
	routes: dict[str, list[int]] = field(default_factory=dict)


def far_wires(wires: list[Wire]) -> set[Wire]:
	"""Such as a mask's, to every layer but the first. `wires` are in the order of their targets."""
	depth: dict[int, int] = defaultdict(int)
	for source, target in wires:
		depth[target] = max(depth[target], depth[source] + 1)
	far, first = defaultdict(list), dict(reversed(wires))
	for source, target in wires:
		if depth[target] - depth[source] > _FAR and target != first[source]:
			far[source].append((source, target))
	return {wire for found in far.values() if len(found) > _FEW for wire in found}


def lay_out(modules: list[str], wires: list[Wire]) -> list[Module]:
	"""`modules` has each node's, in graph order. The whole graph comes first in the result."""
	paths, count = _adopted(modules, wires), len(modules)
	found, reaching = [Module((), list(range(count)))], [wires]
	for module, touching in zip(found, reaching, strict=False):  # both grow
		owner: dict[int, int] = {}
		groups = _groups(module.nodes, paths, len(module.path))
		for nodes in _without_cycles(groups, touching):
			child = nodes[0]
			if len(nodes) > 1:
				child = count + len(found)
				found.append(Module(_shared([paths[node] for node in nodes]), nodes))
				reaching.append([])
			module.children.append(child)
			owner |= dict.fromkeys(nodes, child)
		links: dict[Wire, None] = {}
		for wire in touching:
			ends = owner.get(wire[0], OUTSIDE), owner.get(wire[1], OUTSIDE)
			links[ends] = None
			for child in set(ends):
				if child >= count:
					reaching[child - count].append(wire)
		_place(module, [(source, target) for source, target in links if source != target])
	return found


def _shared(paths: list[Path]) -> Path:
	pairs = zip(min(paths), max(paths), strict=False)
	return tuple(part for part, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))


def _adopted(modules: list[str], wires: list[Wire]) -> list[Path]:
	"""A node that an optimizer left with no module joins the one that lies all around it."""
	paths = [tuple(module.split(".")) if module else () for module in modules]
	sides = []
	for pairs in (wires, [wire[::-1] for wire in sorted(wires, reverse=True)]):
		seen: dict[int, Path] = {}
		for near, node in pairs:
			path = paths[near] or seen.get(near, ())
			seen[node] = _shared([path, seen.get(node, path)])
		sides.append(seen)
	return [path or _shared([side.get(at, ()) for side in sides]) for at, path in enumerate(paths)]


def _groups(nodes: list[int], paths: list[Path], depth: int) -> list[list[int]]:
	"""A list of modules, or a module that is most of the model, is no step of its own."""
	groups, inside = [], defaultdict(list)
	for node in nodes:
		path = paths[node]
		if len(path) == depth:
			groups.append([node])
		else:
			inside[path[: depth + 1 + "".join(path[depth + 1 : depth + 2]).isdigit()]].append(node)
	for path, members in inside.items():
		groups += _groups(members, paths, len(path)) if 2 * len(members) > len(paths) else [members]
	return groups


def _without_cycles(groups: list[list[int]], wires: list[Wire]) -> list[list[int]]:
	"""A module that runs twice, with other nodes between, is drawn twice."""
	owner = {node: at for at, group in enumerate(groups) for node in group}
	pairs = np.array([(owner[a], owner[b]) for a, b in wires if a in owner and b in owner], int)
	links = coo_array((np.ones(len(pairs)), tuple(pairs.reshape(-1, 2).T)), (len(groups),) * 2)
	cycle = connected_components(links, connection="strong")[1].tolist()
	ordered = sorted(owner, key=lambda node: (cycle[owner[node]], node))
	return sorted(list(run) for _, run in groupby(ordered, owner.get))


def _place(module: Module, links: list[Wire]) -> None:
	names = [OUTSIDE, *module.children, OUTSIDE]
	number = {child: at for at, child in enumerate(names)}
	edges = tuple((0 if start == OUTSIDE else number[start], number[end]) for start, end in links)
	slots = _layered(len(names), edges)
	module.slots = [(names[item] if item < len(names) else BEND, x, row) for x, row, item in slots]
	for at, (_, _, item) in enumerate(slots):
		if item >= len(names):
			module.routes.setdefault("{} {}".format(*links[item - len(names)]), []).append(at)


@lru_cache(256)  # a model repeats its blocks
def _layered(count: int, edges: tuple[Wire, ...]) -> list[tuple[int, int, int]]:
	"""Each slot's x, row and item. Items are the nodes, and then the edges, which run straight.

	The first and the last node stand for the outside, above and below, and get no slot.
	"""
	last = count - 1
	within = [pair for at in range(1, last) for pair in ((0, at), (at, last))]
	ranks = _closest(count, [*edges, (0, last)], dict.fromkeys([*edges, *within], 1))
	row = np.unique(ranks, return_inverse=True)[1] - 1
	spans = [range(at, at + 1) for at in row] + [range(row[a] + 1, row[b]) for a, b in edges]
	pulls, sources, rows = [], defaultdict(list), defaultdict(list)
	for at, (a, b) in sorted(enumerate(edges, count), key=lambda one: one[1]):
		pulls += [(a, at), (at, b)] if spans[at] else [(a, b)]
	for a, b in pulls:
		sources[b].append(a)
	# Left to right is depth first from the outputs, so branches that part and meet do not cross.
	waiting, seen = list(range(count)), {0}
	while waiting:
		if (item := waiting.pop()) not in seen:
			seen.add(item)
			waiting += sources[item]
			for at in spans[item] if item != last else ():
				rows[at].append(item)
	half = [_NODE_PX // 2] * count + [_BEND_PX // 2] * len(edges)
	gaps = {(a, b): half[a] + half[b] for items in rows.values() for a, b in pairwise(items)}
	x = _closest(len(half), pulls, gaps)
	return sorted((x[item], at, item) for at, items in rows.items() for item in items)


def _closest(count: int, pulls: list[Wire], gaps: dict[Wire, int]) -> list[int]:
	"""Places on a line that keep the `gaps`, with the least total distance within `pulls`."""
	if not (pairs := [*pulls, *gaps]):
		return [0] * count
	# They are the prices of a least-cost flow, which solves much faster than the problem itself.
	cells = np.ravel(pairs), np.arange(len(pairs)).repeat(2)
	ends = coo_array(([1, -1] * len(pairs), cells), (count, len(pairs)))
	costs = [0] * len(pulls) + [-gap for gap in gaps.values()]
	limits = [(-1, 1)] * len(pulls) + [(0, None)] * len(gaps)
	flow = linprog(costs, A_eq=ends, b_eq=np.zeros(count), bounds=limits)
	return flow.eqlin.marginals.round().astype(int).tolist()
