"""Finding the fastest engine that meets a budget."""

from functools import partial
from html import escape

import ipywidgets as ui

import workbench as wb
from workbench.plots import optimization
from workbench.results.analyses import CANCELLED, CANNOT_BE_MET, OUT_OF_TIME, Optimization

from . import code
from .budgets import ERROR, HARM, task_budget
from .choices import typed
from .code import Arguments
from .controls import Words, field, hint, offer, row, text_box
from .page import Page
from .results import Call
from .running import measure_variant
from .state import WidgetState
from .views import Markup
from .wording import NEEDS_MODEL

_HELP = (
	"This builds real engines, mixes their precisions layer by layer, and keeps the fastest that "
	"stays within your budget. It times the first batch size on the Shapes tab. Another size may "
	"have another winner."
)
_NEEDS_LATENCY = (
	"Optimizing goes by measured times, and these results have none. On the Shapes tab, tick "
	"“Measure latency”, and press Run."
)


class OptimizePage(Page):
	title = "Optimize"

	def __init__(self, state: WidgetState) -> None:
		super().__init__(state)
		self._kind = field(ui.Dropdown, "Budget")
		self._budget = text_box("", 70, placeholder="Budget")
		self._limit = field(ui.BoundedIntText, "Time limit (s)", 160, value=180, min=1, max=86_400)
		self._start = self.button("Find the fastest engine", self._submit, button_style="primary")
		self._help, self._tables = Words(), Markup()
		self._found = Markup(state.activity.guard(self._measure))
		self._suggested_for: object = None
		self.watch(self._kind)
		pickers = row(self._kind, self._budget, self._limit, self._start)
		self.children = [self._help, pickers, self._found, self._tables]

	def draw(self) -> None:
		record = self.study.record
		offer(self._kind, [*[HARM] * bool(record.task), ERROR])
		if self._suggested_for != (chosen := (self.study, self._kind.value)):
			by_harm = record.task and self._kind.value == HARM[1]
			suggestion = task_budget(record.task) if record.task and by_harm else "0.01"
			self._suggested_for, self._budget.value = chosen, suggestion
		obstacle = self._obstacle()
		self._start.disabled = bool(obstacle) or self.state.activity.busy
		self._help.show(hint(obstacle or _HELP))
		last = record.optimizations[-1] if record.optimizations else None
		self._found.show(optimization.conclusion_html(last, self._onward(last)) if last else "")
		self._tables.show(optimization.measurements_html(record, last) if last else "")

	def _obstacle(self) -> str:
		results = self.state.results
		if not self.study.live:
			return NEEDS_MODEL
		untimed = results and not self.state.is_opened and not results.choices.shapes.timed
		return _NEEDS_LATENCY if untimed else ""

	def _onward(self, found: Optimization) -> str:
		if (chosen := self.study.record.rows.get(found.chosen)) is None:
			return "Loosen the budget, or choose more data." * (found.outcome == CANNOT_BE_MET)
		name = escape(chosen.name)
		if chosen.ok:
			text = f"Its row is <b>{name}</b>, on the Summary and Export tabs."
		else:
			text = f'<a data-pick="{name}" tabindex="0">Add it to the results</a>.' * self.study.live
		text += " A longer time limit lets it try more." * (found.outcome == OUT_OF_TIME)
		plan = escape(repr(self._variant(chosen.name)))
		return f"{text}<details><summary>Its plan, as code</summary><pre>{plan}</pre></details>"

	def _variant(self, name: str) -> wb.Variant:
		return next(variant for variant in self.study.variants if variant.name == name)

	def _measure(self, name: str) -> None:
		measure_variant(self.state, self._variant(name))

	def _submit(self) -> None:
		budget = code.literal(typed.share(self._budget.value))
		options = {self._kind.value: budget, "time_limit": code.literal(self._limit.value)}
		self.state.activity.submit_once("Optimizing", partial(self._optimize, self.study, options))

	def _optimize(self, study: wb.Study, options: Arguments) -> None:
		state, searches = self.state, len(study.record.optimizations)
		state.activity.stoppable(study.cancel)
		try:
			best = study.optimize(**code.values(options), progress=state.activity.report)
		except wb.WorkbenchError:
			if [one.chosen for one in study.record.optimizations[searches:]] == [""]:
				return  # the page says that no engine meets the budget
			raise
		measured = study.record.rows[best.name].status != CANCELLED
		if measured:
			# Timings steer the search, so it might end elsewhere next time.
			given = ", ".join(f"{name}={argument.code}" for name, argument in options.items())
			remark = f"The engine that optimize({given}) chose:"
			state.note_down(study, Call("add", (code.variant_list([best]),), remark=remark))
		if state.study is study and "model" not in state.outdated and best not in state.variants:
			state.choose("variants", lambda chosen: chosen.ticking(best, measured))
