"""Which layers are to blame, one layer up close, and keeping it in higher precision."""

from collections.abc import Callable, Sequence
from functools import partial
from html import escape

import ipywidgets as ui

import workbench as wb
from workbench.analysis.findings import HARMLESS
from workbench.plots import Figure, StudyPlots, heatmaps, markup, summary
from workbench.plots.layers import layer_names
from workbench.plots.style import counted, number

from .controls import Words, choice, field, hint, offer, reveal, row
from .page import Page
from .result_pages import TensorPickers
from .results import Call
from .state import WidgetState
from .views import Markup, Plot
from .wording import NEEDS_MODEL

_HEATMAP, _CAUSES, _GROWTH, _TIME = "Heatmap", "Causes", "Through the network", "Time"
_FIGURES = {"own_error": "error that it adds", "error": "error so far", "peak": "largest output"}
_SHARES = {"overflow": "overflow", "underflow": "underflow", "clipped": "clipped"}


class LayersPage(Page):
	title = "Layers"

	def __init__(self, state: WidgetState) -> None:
		super().__init__(state)
		guard = state.activity.guard
		#: The variant and node that are shown up close.
		self._picked: tuple[str, str] | None = None
		self._view = choice([_HEATMAP, _CAUSES, _GROWTH])
		self._variant = field(ui.Dropdown, "Explain")
		self._match = field(ui.Text, "Find", 135, placeholder="a name")
		self._analyse_button = self.button("Analyse layers", self.opened, button_style="primary")
		self._causes = Markup(guard(lambda node: self._pick(self._variant.value, node)))
		self._plot, self._notes = Plot(guard(self._pick)), Words()
		self._keep_all = self.button("Keep all blamed layers", self._keep_blamed)
		pickers = row(self._view, self._variant, self._match, self._analyse_button, self._keep_all)
		self._overview = ui.VBox([pickers, self._causes, self._plot, self._notes])
		self._about, self._pickers = Words(), TensorPickers()
		self._errors, self._histogram = Plot(), Plot()
		self._keep_button = self.button(
			"Keep this layer in higher precision", self._keep_picked, button_style="primary"
		)
		back = self.button("All layers", self._back, icon="arrow-left")
		self._close_up = ui.VBox(
			[
				row(back, self._keep_button),
				self._about,
				self._histogram,
				row(*self._pickers.all),
				self._errors,
			]
		)
		self.watch(self._view, self._match, *self._pickers.all)
		self.on_edit(self._variant, lambda _: self.opened())
		self.children = [self._overview, self._close_up]

	def opened(self) -> None:
		self._back()
		if self._missing():
			work = partial(self._analyse, self.study, self._variant.value)
			self.state.activity.submit("Analysing layers", work)

	def draw(self) -> None:
		record = self.study.record
		self.offer_variants(self._variant, only=lambda one: one.has_nodes)
		if self._picked and self._picked[0] not in record.layers:
			self._picked = None
		reveal(self._overview, not self._picked)
		reveal(self._close_up, bool(self._picked))
		if self._picked:
			self._draw_close_up(*self._picked)
		else:
			self._draw_overview()

	def _draw_overview(self) -> None:
		record, name = self.study.record, self._variant.value
		analysis, plot = record.layers.get(name), StudyPlots(record)
		timed = analysis is not None and analysis.table["time_ms"].gt(0).any()
		offer(self._view, [_HEATMAP, _CAUSES, _GROWTH, *[_TIME] * bool(timed)])
		view = self._view.value
		reveal(self._variant, view != _GROWTH)
		reveal(self._match, view == _HEATMAP)
		reveal(self._analyse_button, self._missing() and not self.state.activity.busy)
		can_keep = self.study.live and name and record.rows[name].has_own_nodes
		reveal(self._keep_all, bool(can_keep) and view != _GROWTH and bool(self._blamed()))
		count = {_HEATMAP: 1, _CAUSES: 8}.get(view)
		self._causes.show(summary.blame_table(record, name, count) if count and name in record.blame else "")
		if not record.layers or (view == _CAUSES and name not in record.blame):
			self._plot.clear()
			waiting = "This measures what each layer adds to the error." if self.study.live else NEEDS_MODEL
			self._notes.show(hint(waiting if name else "No variant with layers has run."))
			return
		draw: dict[str, Callable[[], Figure]] = {
			_HEATMAP: partial(plot.layers, None, self._match.value.strip()),
			_CAUSES: partial(plot.blame, name),
			_GROWTH: plot.propagation,
			_TIME: partial(plot.layer_times, name),
		}
		self._plot.draw(draw[view])
		clickable = {
			_HEATMAP: "Click a cell to see that layer.",
			_CAUSES: "Click a row of the table to see that layer.",
		}
		notes = markup.bullet_list(map(markup.prose, analysis.notes if analysis else ()))
		self._notes.show(hint(f"{clickable.get(view, '')} {self._counted()}") + notes)

	def _counted(self) -> str:
		"""How the layers here relate to the nodes that the Model tab counts."""
		record = self.study.record
		total = sum(record.model.operators.values())
		own = [one for name, one in record.layers.items() if record.rows[name].has_own_nodes]
		if not own:
			return "The layers here are those that the models share."
		listed = len(own[0].table)
		if listed >= total:
			return f"Each of the graph's {counted(listed, 'node')} is a layer here."
		return (
			f"The layers here are {listed:,} of the graph's {total:,} nodes. The others lie inside "
			"an If, Loop or Scan, which counts as one."
		)

	def _draw_close_up(self, name: str, node: str) -> None:
		record = self.study.record
		table = record.layers[name].table
		layer = table[table["node"] == node]
		if layer.empty:
			raise wb.WorkbenchError(f"`{node}` does no arithmetic in {name}, so it has no error.")
		found = layer.iloc[0]
		figures = [f"{words} <b>{number(found[column])}</b>" for column, words in _FIGURES.items()]
		figures += [
			f"{words} <b>{number(100 * found[key])}%</b>" for key, words in _SHARES.items() if found.get(key, 0) > 0
		]
		sample = record.layer_samples.get(name, {}).get(node)
		self._about.show(
			f'<p class="pwb-heading"><b>{escape(layer_names(layer)[0])}</b> '
			f"in {markup.variant_label(record, name)}, as {escape(str(found['precision']))}"
			f"</p><p>{' · '.join(figures)}</p>" + ("" if sample or self.study.live else hint(NEEDS_MODEL))
		)
		reveal(self._keep_button, record.rows[name].has_own_nodes)
		self._keep_button.disabled = not self.study.live or found["precision"] == "fp32"
		if sample is None:
			self._errors.clear()
			self._histogram.clear()
			return
		self._pickers.fit(self, heatmaps.layer_tensors(record, name, sample))
		self._histogram.draw(self.study.plot.histogram, name, node)
		self._errors.draw(self.study.plot.layer_errors, name, node, *self._pickers.arguments)

	def _missing(self) -> bool:
		record, name = self.study.record, self._variant.value
		lacking = name not in record.blame or set(self._variant.options) - set(record.layers)
		return bool(self.study.live and name and lacking)

	def _analyse(self, study: wb.Study, name: str) -> None:
		"""The chosen variant first, so that there is something to read while the others follow."""
		activity = self.state.activity
		activity.stoppable(study.cancel)
		others = [("layers", other) for other in self._variant.options if other != name]
		for method, variant in [("layers", name), ("blame", name), *others]:
			getattr(study, method)(variant, progress=partial(self._report, variant))
			self.state.changed()
		self.state.note_down(study, Call("plot.layers"))
		self.state.note_down(study, Call("plot.blame", (repr(name),)))

	def _report(self, variant: str, stage: str, fraction: float | None) -> None:
		self.state.activity.report(f"{variant}: {stage}", fraction)

	def _pick(self, name: str, node: str) -> None:
		study, activity = self.study, self.state.activity

		def inspect() -> None:
			activity.stoppable(study.cancel)
			study.inspect(name, node, progress=activity.report)
			self.state.note_down(study, Call("plot.histogram", (repr(name), repr(node))))
			self.state.changed()

		self._picked = (name, node)
		self.refresh()
		if study.live and node not in study.record.layer_samples.get(name, {}):
			activity.submit("Looking at the layer", inspect)

	def _back(self) -> None:
		self._picked = None
		self.refresh()

	def _blamed(self) -> list[str]:
		causes = self.study.record.blame.get(self._variant.value)
		groups = [] if causes is None else causes["nodes"][causes["cause"] != HARMLESS]
		return list(dict.fromkeys(node for group in groups for node in group))

	def _keep_blamed(self) -> None:
		self._keep(self._variant.value, self._blamed(), "every blamed layer")

	def _keep_picked(self) -> None:
		"""A value that overflows in one layer would overflow in the next, so they go together."""
		assert self._picked is not None
		name, node = self._picked
		nodes = [node]
		if (causes := self.study.record.blame.get(name)) is not None:
			groups = causes["nodes"][(causes["node"] == node) & (causes["cause"] == "overflow")]
			nodes = list(dict.fromkeys([node, *(other for group in groups for other in group)]))
		others = f" and {len(nodes) - 1} more with the same fault" if len(nodes) > 1 else ""
		self._keep(name, nodes, f"this layer{others}")

	def _keep(self, name: str, nodes: Sequence[str], described: str) -> None:
		state, rows = self.state, self.study.record.rows
		if "model" in state.outdated:
			raise wb.WorkbenchError("These results are those of another model. Press Run first.")
		base = next(variant for variant in self.study.variants if variant.name == name)
		chosen, kept = state.choices.variants.keeping(base, nodes, rows)
		state.choose("variants", lambda _: chosen)
		earlier = len(kept.keep) - len(base.keep) > len(nodes)
		state.activity.say(f"`{kept.name}` keeps {described} in fp32{', with those kept before' * earlier}.")
