"""A variant's graph, as the data that static/graph.js draws."""

import json
from collections import Counter, defaultdict
from html import escape
from typing import Any

import pandas as pd

from workbench.engines import Variant
from workbench.errors import StudyError
from workbench.precision.operators import PRODUCTS
from workbench.results.record import Record

from . import markup
from .graph_layout import Module, Wire, far_wires, lay_out
from .histogram import histogram
from .layers import propagation
from .picture import picture_html
from .style import number, static_file, styles
from .view import View

#: A node, an input, an output or a module. What it lacks is left out.
Item = dict[str, Any]

_UNITS = dict.fromkeys(("error", "own_error", "peak", "clipped"), "") | {"time_ms": "ms"}
_WORDS = ("op", "module", "precision", "engine_layer", "source_node", "diverges")


class GraphView(View):
	def to_html(self) -> str:
		script = f"<script>(() => {{{graph_script()}showGraphs();}})()</script>"
		return f"<style>{styles('theme', 'graph')}</style>{markup.block(self.content)}{script}"


def graph_script() -> str:
	return static_file("graph_layout.js") + static_file("graph.js")


def graph(record: Record, variant: str) -> GraphView:
	data: dict[str, Any] = graph_data(record, variant) | {"histograms": histograms(record, variant)}
	parts = (p if isinstance(p, str) else data["items"][p]["name"] for p in data["headline"])
	words, text = "".join(parts), json.dumps(data).replace("<", "\\u003c")
	try:  # what stays where no script runs
		still = picture_html(propagation(record, [variant]))
	except StudyError:
		still = ""
	script = f'<script type="application/json">{text}</script>'
	return GraphView(f'<div class="pwb-graph"><p>{escape(words)}</p>{still}{script}</div>', words)


def histograms(record: Record, variant: str) -> dict[str, str]:
	samples = record.layer_samples.get(variant, {}).items()
	return {n: picture_html(histogram(record, variant, s)) for n, s in samples if s.counts.any()}


def graph_data(record: Record, variant: str) -> dict[str, Any]:
	analysis, row = record.layers[variant], record.rows[variant]
	if analysis.edges is None:
		raise StudyError(
			f"The layers of {variant!r} were saved without the graph's edges. To draw it, run the comparison again."
		)
	items, wires = _nodes(analysis.table, analysis.edges)
	headline, units = _beginning(items, list(wires)), _UNITS | {"blame": ""}
	if (causes := record.blame.get(variant)) is not None:
		measure = "harm" if "harm" in causes and causes["harm"].gt(0).any() else "effect"
		units["blame"] = measure
		headline += _add_blame(items, causes, measure)
	far = far_wires(list(wires))
	modules = lay_out([one.get("module", "") for one in items], [w for w in wires if w not in far])
	data = {"variant": variant, "headline": headline, "units": units, "root": len(items)}
	_add_modules(items, modules, wires)
	for item in items:
		for key in item.keys() & units:
			item[key] = f"{item[key]:.3g}".replace("inf", "Infinity")  # which JSON lacks
	if row.variant and row.has_own_nodes:
		base = Variant.from_dict(row.variant)
		data |= {"code": repr(base.replace(keep=()))[:-1], "kept": list(base.recipe.kept.items())}
	return data | {"items": items, "wires": [[*w, mark, w in far] for w, mark in wires.items()]}


def _nodes(table: pd.DataFrame, edges: pd.DataFrame) -> tuple[list[Item], dict[Wire, str]]:
	"""Those that work on the data or have an error, and the mark on each wire between them."""
	rows = edges.to_dict("records")
	made = {edge["source"]: edge for edge in reversed(rows)}
	layers = table["engine_layer"]
	fused = set(layers[layers.duplicated()]) - {""}

	def ports(side: str, end: str) -> dict[Any, Item]:
		names = (e["tensor"] for e in rows if not e[end] and e["carries"] == "data")
		return {(side, name): {"name": name, "port": side} for name in names}

	items = ports("in", "source")
	for row in table.to_dict("records"):
		result = made.get(row["node"], {"carries": "constant"})
		if result["carries"] == "data" or (result["carries"] == "shape" and row["error"] > 0):
			item = {key: row.get(key) for key in _WORDS} | {"fused": row["engine_layer"] in fused}
			item |= {
				"name": row["node"],
				"shape": result["shape"],
				"converts": result["source_mark"],
			}
			if result["source_mark"]:  # it is named after a tensor, and not a module
				del item["module"]
			figures = {key: row[key] for key in _UNITS if row[key] >= 0}
			items[row["node"]] = {key: value for key, value in item.items() if value} | figures
	items |= ports("out", "target")
	position = {key: at for at, key in enumerate(items)}
	wires: dict[Wire, str] = {}
	for edge in rows:
		source = edge["source"] or ("in", edge["tensor"])
		target = edge["target"] or ("out", edge["tensor"])
		if source in items and target in items:
			wires.setdefault((position[source], position[target]), edge["mark"])
		elif target in items and edge["carries"] == "constant":
			if edge["mark"]:
				items[target].setdefault("tag", edge["mark"].split()[0])
			if items[target].get("op") in PRODUCTS:
				items[target].setdefault("weights", f"{edge['shape']} {edge['mark']}")
	return list(items.values()), wires


def _add_blame(items: list[Item], causes: pd.DataFrame, measure: str) -> list[str | int]:
	position = {item["name"]: at for at, item in enumerate(items) if "op" in item}
	for cause in causes[::-1].fillna({measure: 0}).to_dict("records"):
		for node in position.keys() & {cause["node"], *cause.get("nodes", ())}:
			words = cause["explanation"].replace("`", "")
			items[position[node]] |= {"blame": cause[measure], "cause": words}
	first = next((position[node] for node in causes["node"][:1] if node in position), None)
	return [] if first is None else [" Most to blame is ", first, "."]


def _beginning(items: list[Item], wires: list[Wire]) -> list[str | int]:
	"""Words, and the node that they name. An error that a later node absorbs does not count."""
	if parting := [at for at, item in enumerate(items) if "diverges" in item]:
		return ["The two models first part at ", parting[0], "."]
	arriving: dict[int, float] = defaultdict(float)
	for source, target in wires:
		arriving[target] = max(arriving[target], items[source].get("error", arriving[source]))
	reached = {at for at, item in enumerate(items) if item.get("port") == "out"}
	final = max((arriving[at] for at in reached), default=0)
	if final < 1e-5:
		return [f"The error that reaches the outputs is {number(final, 2)}."]
	floor = min(final, 1) / 10
	for source, target in reversed(wires):
		if target in reached and items[source].get("error", floor) >= floor:
			reached.add(source)
	course = f": from there on it stays at {number(floor, 2)} or more, to end at {number(final, 2)}."
	return ["The error begins at ", min(at for at in reached if "error" in items[at]), course]


def _add_modules(items: list[Item], modules: list[Module], wires: dict[Wire, str]) -> None:
	"""A module has the error that leaves it, its nodes' summed time, and their worst blame."""
	readers, first = defaultdict(list), len(items)
	for source, target in wires:
		readers[source].append(target)
	for module in modules:
		inside, nodes = set(module.nodes), [items[at] for at in module.nodes]
		leaving = [items[at] for at in inside if not inside.issuperset(readers[at])]
		formats = Counter(node["precision"] for node in nodes if "precision" in node)
		item: Item = {"name": ".".join(module.path), "count": len(nodes)}
		item |= {"slots": module.slots, "routes": module.routes}
		item["formats"] = sorted((name, n / formats.total()) for name, n in formats.items())
		for key in ("error", "own_error", "blame", "time_ms"):
			if found := [n[key] for n in (leaving if key == "error" else nodes) if key in n]:
				item[key] = sum(found) if key == "time_ms" else max(found)
		items.append(item)
	for parent, module in enumerate(modules, first):
		for child in (items[at] for at in module.children):
			path = child["name"] if "slots" in child else child.get("module", "")
			parts = path.split(".")[len(module.path) :]
			# The end of a long path is what tells it from its neighbours.
			label = ".".join(parts[-2:]) or child["name"].rpartition("/")[2]
			child |= {"parent": parent, "label": label}
