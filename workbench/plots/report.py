"""A study as one HTML file that works offline."""

import base64
import hashlib
from collections.abc import Callable
from html import escape
from pathlib import Path
from typing import Any

from workbench.errors import StudyError
from workbench.files import PathLike, atomic_write, user_path
from workbench.results.record import REFERENCE, Port, Record
from workbench.results.verdict import verdict

from . import judged, markup, summary
from .figure import Figure, figure_json, packed_plotly
from .generations import generation_html
from .graph import graph, graph_script
from .latency import timed_rows
from .optimization import conclusion_html, measurements_html
from .picture import picture_html
from .slowness import slowness_html
from .study_plots import StudyPlots
from .style import static_file, styles

_MOST_OUTPUTS = 6


def write_report(record: Record, path: PathLike) -> Path:
	page = _page(record)
	with atomic_write(path) as partial:
		partial.write_text(page, "utf-8")
	return user_path(path)


def _page(record: Record) -> str:
	script = static_file("page.js") + graph_script() + static_file("report.js")
	digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
	policy = (
		f"default-src 'none'; script-src 'sha256-{digest}' blob:; style-src 'unsafe-inline'; "
		"img-src data: blob:; connect-src data:"
	)
	sections = "".join(f"<h2>{title}</h2>{content}" for title, content in _sections(record).items() if content)
	title = f"{escape(record.model.name)}: precision study"
	sheets = styles("report", "theme", "changes", "graph")
	return (
		'<!doctype html><html lang="en"><head><meta charset="utf-8">'
		f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
		'<meta name="viewport" content="width=device-width, initial-scale=1">'
		f"<title>{title}</title><style>{sheets}</style></head><body>"
		+ markup.block(f"<h1>{title}</h1>{sections}", "pwb-sortable")
		+ f'<script type="text/plain" id="plotly">{packed_plotly()}</script>'
		f'<script type="module">{script}</script></body></html>'
	)


def _sections(record: Record) -> dict[str, str]:
	plot = StudyPlots(record)
	outputs = list(record.rows[REFERENCE].outputs)[:_MOST_OUTPUTS] if record.rows else []
	ranked = [row.name for row in summary.worst_first(record)]
	error = _figure(plot.tradeoff, "rel_error") if record.task else ""
	layers = [_figure(plot.layers), _figure(plot.propagation)]
	for name, analysis in record.layers.items():
		notes = (f"<b>{escape(name)}</b>: {markup.prose(note)}" for note in analysis.notes)
		layers += [_figure(plot.layer_times, name), markup.bullet_list(notes)]
	for name, nodes in record.layer_samples.items():
		layers += [_figure(draw, name, node) for node in nodes for draw in (plot.histogram, plot.layer_errors)]
	return {
		"Summary": summary.heading(record)
		+ summary.verdict_html(verdict(record))
		+ summary.summary_table(record, detailed=True)
		+ _figure(plot.tradeoff)
		+ summary.notes_html(record),
		"The fastest engine": "".join(
			conclusion_html(found) + measurements_html(record, found) for found in reversed(record.optimizations)
		),
		"What changed": plot.changes(ranked).content if record.task and ranked else "",
		"What it writes": "".join(generation_html(record, name) for name in record.generations),
		"Latency": _figure(plot.latency) + summary.latency_table(record) if timed_rows(record) else "",
		"Why slower": "".join(_figure(plot.why_slow, name) + slowness_html(record, name) for name in record.slowness),
		"Errors": error + "".join(_figure(plot.errors, None, output) for output in outputs),
		"Worst samples": _about(record, ranked[0], summary.worst_samples_table) if ranked else "",
		"Layers": "".join(layers),
		"Graph": "".join(
			_about(record, name, lambda *which: graph(*which).content)
			for name, analysis in record.layers.items()
			if analysis.edges is not None
		),
		"Causes": "".join(_about(record, name, summary.blame_table) for name in record.blame),
		"Task and layout": (judged.task_html(record.task) if record.task else "") + judged.layout_html(record),
		"How this was measured": _provenance(record),
	}


def _about(record: Record, variant: str, table: Callable[[Record, str], str]) -> str:
	return f"<h3>{markup.variant_label(record, variant)}</h3>{table(record, variant)}"


def _figure(draw: Callable[..., Figure], *arguments: Any) -> str:
	"""A still picture that report.js makes interactive; nothing if the study has no such figure."""
	try:
		figure = draw(*arguments)
	except StudyError:
		return ""
	content = figure_json(figure).replace("<", "\\u003c")
	return f'<figure>{picture_html(figure)}<script type="application/json">{content}</script></figure>'


def _provenance(record: Record) -> str:
	model = record.model
	facts = {
		"Model": f"{model.name}, {model.parameters:,} parameters. {model.description}",
		"Inputs": ", ".join(map(port_text, model.inputs)),
		"Outputs": ", ".join(map(port_text, model.outputs)),
		"Model hash": model.fingerprint,
		"Data hash": record.data.fingerprint,
		"Calibration samples": len(record.data.calibration_indices),
		"Seed": record.seed,
		"Made": record.created,
		**record.machine,
	}
	return markup.facts({name: escape(str(value)) for name, value in facts.items()})


def port_text(port: Port) -> str:
	shape = "any shape" if port.shape is None else ", ".join(map(str, port.shape))
	return f"{port.name}: {port.dtype} ({shape})"
