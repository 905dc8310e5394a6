"""The pages that draw a study's rows."""

import ipywidgets as ui

from workbench.errors import StudyError
from workbench.plots import heatmaps, summary
from workbench.plots.latency import timed_shapes
from workbench.plots.slowness import slowness_html
from workbench.results.record import Record
from workbench.results.verdict import verdict

from . import code
from .controls import Words, checkbox, choice, field, hint, offer, reveal, row
from .page import Page
from .results import Call
from .state import WidgetState
from .views import Markup, Plot
from .wording import notes_html

_MOST_LISTED = 500
_MEASURES = {"Harm": None, "Relative error": "rel_error"}


def _link(tab: str, words: str) -> str:
	return f'<a data-pick="{tab}" tabindex="0">{words}</a>'


def _onward(record: Record) -> str:
	if not record.measured:
		return ""
	steps = [_link("Layers", "see which layers are to blame"), _link("Tune", "find a fix")]
	steps.append(_link("Optimize", "look for the fastest engine"))
	if record.task:
		steps.insert(0, _link("Changes", "see what changed"))
	if record.task and record.task.guessed:
		steps.insert(0, _link("Task", "check the task"))
	return f"Next, {', '.join(steps[:-1])} or {steps[-1]}."


class SummaryPage(Page):
	title = "Summary"

	def __init__(self, state: WidgetState) -> None:
		super().__init__(state)
		self._verdict = Markup(state.activity.guard(state.turn_to))
		self._table, self._plot, self._notes = Markup(), Plot(), Words()
		self._detailed = checkbox("More columns in the table")
		self._measure = choice(_MEASURES)
		self.watch(self._detailed, self._measure)
		pickers = row(self._measure, self._detailed)
		self.children = [self._verdict, self._table, self._plot, pickers, self._notes]

	def draw(self) -> None:
		record = self.study.record
		found = summary.verdict_html(verdict(record, with_calls=False), _onward(record))
		self._verdict.show("" if self.state.results and self.state.results.measuring else found)
		self._table.show(summary.summary_table(record, detailed=self._detailed.value) if record.rows else "")
		reveal(self._measure, bool(record.task and record.measured))
		if record.measured:
			self._plot.draw(self.study.plot.tradeoff, _MEASURES[self._measure.value])
		else:
			self._plot.clear()
		self._notes.show(notes_html(record))


class ChangesPage(Page):
	title = "Changes"

	def __init__(self, state: WidgetState) -> None:
		super().__init__(state)
		self._variant, self._view = field(ui.Dropdown, "Variant"), Markup()
		self.watch(self._variant)
		self.children = [row(self._variant), self._view]

	def draw(self) -> None:
		self.offer_variants(self._variant)
		try:
			self._view.show(self.study.plot.changes(self._variant.value).content)
		except StudyError as error:
			self._view.show(hint(str(error)))


class LatencyPage(Page):
	title = "Latency"

	def __init__(self, state: WidgetState) -> None:
		super().__init__(state)
		self._shape = field(ui.Dropdown, "Input shape")
		self._plot, self._table, self._hint = Plot(), Markup(), Words()
		self._slow = field(ui.Dropdown, "Variant")
		self._ask = self.button("Why is it slower?", self._submit, layout={"width": "150px"})
		self._asking, self._causes, self._why = row(self._slow, self._ask), Plot(), Words()
		self.watch(self._shape, self._slow)
		timings = [row(self._shape), self._plot, self._table, self._hint]
		self.children = [*timings, self._asking, self._causes, self._why]

	def draw(self) -> None:
		shapes = timed_shapes(self.study.record)
		offer(self._shape, shapes)
		reveal(self._shape, len(shapes) > 1)
		self._plot.draw(self.study.plot.latency, None, self._shape.value)
		self._table.show(summary.latency_table(self.study.record) if shapes else "")
		more = "Simulated variants are not timed. To time more batch sizes, see the Shapes tab."
		self._hint.show(hint(more) if len(shapes) == 1 else "")
		self._draw_causes()

	def _draw_causes(self) -> None:
		record = self.study.record
		timed = [one for one in record.measured if one.timings and one.has_own_nodes]
		timed.sort(key=lambda one: -one.timings[0].median.middle)
		offer(self._slow, [one.name for one in timed])
		reveal(self._asking, bool(timed))
		self._ask.disabled = not self.study.live or self.state.activity.busy
		if (name := self._slow.value) in record.slowness:
			self._causes.draw(self.study.plot.why_slow, name)
			self._why.show(slowness_html(record, name))
		else:
			self._causes.clear()
			self._why.show("")

	def _submit(self) -> None:
		study, name, state = self.study, self._slow.value, self.state
		timings = study.record.rows[name].timings
		batch = next((one.batch for one in timings if one.shape_text == self._shape.value), None)

		def explain() -> None:
			state.activity.stoppable(study.cancel)
			study.why_slow(name, batch=batch, progress=state.activity.report)
			state.note_down(study, Call("why_slow", (repr(name),), {"batch": code.literal(batch)}))
			state.changed()

		state.activity.submit_once(f"Timing the layers of {name}", explain)


class TensorPickers:
	"""Which sample and channel of a tensor to draw, and whether its errors are relative."""

	def __init__(self) -> None:
		self.sample, self.channel = field(ui.Dropdown, "Sample"), field(ui.Dropdown, "Channel")
		self.scale = choice(["Absolute", "Relative"])
		self.all = [self.sample, self.channel, self.scale]

	def fit(self, page: Page, tensors: heatmaps.Tensors, wanted: int | None = None) -> None:
		record = page.study.record
		# The worst of the later samples come last, and are always listed.
		first, later = tensors.positions[: tensors.count], tensors.positions[tensors.count :]
		positions = [at for at in first if at < _MOST_LISTED or at == wanted] + later
		samples = [(heatmaps.describe_sample(record, at).removeprefix("sample "), at) for at in positions]
		offer(self.sample, [("all" if tensors.are_vectors else "the worst", None), *samples])
		channels = [(str(at), at) for at in range(tensors.channels)]
		offer(self.channel, [("worst of all", None), *channels])
		reveal(self.channel, tensors.channels > 1)

	@property
	def arguments(self) -> tuple[int | None, int | None, bool]:
		return self.sample.value, self.channel.value, self.scale.value == "Relative"


class ErrorsPage(Page):
	title = "Errors"

	def __init__(self, state: WidgetState) -> None:
		super().__init__(state)
		self._variant, self._output = field(ui.Dropdown, "Variant"), field(ui.Dropdown, "Output")
		show_sample = state.activity.guard(self.show_sample)
		self._pickers, self._plot, self._input = TensorPickers(), Plot(show_sample), Words()
		self._wanted: int | None = None
		self.watch(self._variant, self._output, *self._pickers.all)
		self.children = [
			row(self._variant, self._output, *self._pickers.all),
			self._plot,
			self._input,
		]

	def show_sample(self, variant: str, output: str, position: str) -> None:
		self._wanted = int(position)
		with self.quietly():
			self._fill_pickers()
			self._variant.value, self._output.value = variant, output
			self._fill_pickers()  # with that output's samples
			self._pickers.sample.value, self._pickers.channel.index = self._wanted, 0
		self.state.turn_to(self.title)

	def draw(self) -> None:
		self._fill_pickers()
		picked = (self._variant.value, self._output.value, *self._pickers.arguments)
		self._plot.draw(self.study.plot.errors, *picked)

	def _fill_pickers(self) -> None:
		record = self.study.record
		names = [one.name for one in record.measured]
		offer(self._variant, [("all", None), *((name, name) for name in names)])
		if names:
			outputs = record.rows[names[0]].outputs
			offer(self._output, outputs, heatmaps.worst_output(record, names))
			chosen = [self._variant.value] if self._variant.value else names
			tensors = heatmaps.output_tensors(record, chosen, self._output.value)
			self._pickers.fit(self, tensors, self._wanted)
			self._input.show(self._describe_input(tensors))

	def _describe_input(self, tensors: heatmaps.Tensors) -> str:
		"""An input that is a picture is part of the figure."""
		record, position = self.study.record, self._pickers.sample.value
		if position is None and tensors.are_vectors:
			return hint("Click a row to see that sample beside its input.")
		if position is None:
			position = heatmaps.worst_position(tensors)
		if heatmaps.input_picture(record, position, 2) is not None:
			return ""
		values = summary.input_values(record, position, 32)
		return values and f"Input: {values}"


class SamplesPage(Page):
	title = "Worst samples"

	def __init__(self, state: WidgetState, errors: ErrorsPage) -> None:
		super().__init__(state)
		self._variant = field(ui.Dropdown, "Variant")
		self._table = Markup(state.activity.guard(errors.show_sample), ("variant", "output", "picked"))
		self.watch(self._variant)
		about = Words(hint("The samples with the largest error. Click one to see where it lies."))
		self.children = [row(self._variant, about), self._table]

	def draw(self) -> None:
		self.offer_variants(self._variant)
		name = self._variant.value
		self._table.show(summary.worst_samples_table(self.study.record, name) if name else "")
