"""Nodes nested in their modules, with one layered layout for each module's children.

A layout gives rows and an order, and knows no sizes, so the page can open any module in place.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import groupby, takewhile
from typing import Any

import fast_sugiyama
import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

Wire = tuple[int, int]
Path = tuple[str, ...]
#: All that lies outside a module, and a wire's bend.
OUTSIDE = BEND = -1
_PITCH_PX = 184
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
	# One node above all and one below stand for the outside, and make the graph connected.
	# The library numbers its bends on from the count of the nodes, so none may be left unused.
	names = [OUTSIDE, *module.children, *{end for _, end in links} & {OUTSIDE}]
	number = {child: at for at, child in enumerate(names)}
	edges = [(0 if source == OUTSIDE else number[source], number[end]) for source, end in links]
	fed = {target for _, target in edges}
	edges += [(0, at) for at in range(1, len(names)) if at not in fed]
	layout: Any = fast_sugiyama.from_edges(edges, vertex_spacing=_PITCH_PX, dummy_size=0.12)
	((placed, _, _, steps),) = layout
	places = {at: place for at, place in placed if at >= len(names) or names[at] != OUTSIDE}
	rows = {y: row for row, y in enumerate(sorted({y for _, y in places.values()}, reverse=True))}
	order = sorted(places, key=places.__getitem__)
	slot = {at: position for position, at in enumerate(order)}
	module.slots = [
		(names[at] if at < len(names) else BEND, round(places[at][0]), rows[places[at][1]])
		for at in order
	]
	after = dict(steps)
	for source, target in steps:
		bends = []
		while source < len(names) <= target:
			bends.append(slot[target])
			target = after[target]
		if bends:
			module.routes[f"{names[source]} {names[target]}"] = bends
