"""Searching for the mixed precision that meets a budget."""

import time
import warnings
from functools import partial
from html import escape

import ipywidgets as ui

import workbench as wb
from workbench.evaluation.scores import BREAKS, CLOSE, UNSURE
from workbench.plots import markup, summary
from workbench.plots.judged import harm_figure
from workbench.plots.style import counted, number
from workbench.results.analyses import CANCELLED, CANNOT_BE_MET, MET, OUT_OF_TIME
from workbench.results.record import REFERENCE, Record

from . import code
from .budgets import ACCURACY, ERROR, HARM, task_budget
from .choices import typed
from .code import Arguments
from .controls import Words, field, hint, offer, row, text_box
from .page import Page
from .results import Call
from .running import measure_variant
from .state import WidgetState
from .views import Markup, Plot
from .wording import NEEDS_MODEL, notes_html

_LOOSEST_SUGGESTION = 0.02
#: A search that takes less than this share of its time limit was not steered by it.
_UNHURRIED = 0.5
#: For each way that a search ends: its badge's style and words, and what to do next.
_OUTCOMES = {
	MET: (CLOSE, "✓ budget met", ""),
	CANNOT_BE_MET: (BREAKS, "✕ budget cannot be met", ""),
	OUT_OF_TIME: (UNSURE, "… out of time", "A longer time limit may find a better plan."),
	CANCELLED: (UNSURE, "■ cancelled", ""),
}


class TunePage(Page):
	title = "Tune"

	def __init__(self, state: WidgetState) -> None:
		super().__init__(state)
		self._variant, self._kind = field(ui.Dropdown, "Tune"), field(ui.Dropdown, "Budget")
		self._budget = text_box("", 70, placeholder="Budget")
		self._limit = field(ui.BoundedIntText, "Time limit (s)", 160, value=180, min=1, max=86_400)
		self._start = self.button("Start tuning", self._submit, button_style="primary")
		self._help, self._found, self._plot = (
			Words(),
			Markup(state.activity.guard(self._measure)),
			Plot(),
		)
		self._notes = Words()
		self._suggested_for: object = None
		self.watch(self._variant, self._kind)
		pickers = row(self._variant, self._kind, self._budget, self._limit, self._start)
		self.children = [self._help, pickers, self._found, self._plot, self._notes]

	def draw(self) -> None:
		record = self.study.record
		self.offer_variants(self._variant, only=lambda one: one.has_own_nodes)
		labelled = any("accuracy" in one.scores.overall for one in record.measured)
		offer(self._kind, [*[HARM] * bool(record.task), ERROR, *[ACCURACY] * labelled])
		name = self._variant.value
		self._start.disabled = not (self.study.live and name) or self.state.activity.busy
		suggestion, now = _starting_point(record, name, self._kind.value) if name else ("", "")
		if self._suggested_for != (chosen := (self.study, name, self._kind.value)):
			self._suggested_for, self._budget.value = chosen, suggestion
		self._help.show(
			hint(
				"Tuning meets your budget with as much work as it can in low precision. It tries "
				f"better calibration first, then keeps a few layers in higher precision. {now}"
				if self.study.live
				else NEEDS_MODEL
			)
		)
		self._found.show(self._searches() if record.searches else "")
		self._notes.show(notes_html(record) if record.searches else "")
		if record.searches:
			by_error = all(search.measure == "rel_error" for search in record.searches.values())
			self._plot.draw(self.study.plot.tradeoff, "rel_error" if by_error else None)
		else:
			self._plot.clear()

	def _searches(self) -> str:
		"""The newest first. A later search never hides how an earlier one ended."""
		record = self.study.record
		names = [name for name in reversed(record.searches) if name in record.rows]
		rows = [name for name in names if record.rows[name].ok]
		starts = [record.searches[name].start for name in names]
		nodes = counted(sum(record.model.operators.values()), "node")
		return (
			"".join(map(self._search, names))
			+ summary.summary_table(record, only=[REFERENCE, *starts, *rows])
			+ hint(
				f"The whole graph has {nodes}. Here “layers” counts only its matrix products and "
				"convolutions, which can be quantized, and “nodes” only those that work on floats."
			)
		)

	def _search(self, name: str) -> str:
		record = self.study.record
		search, measured = record.searches[name], record.rows[name].ok
		style, words, advice = _OUTCOMES.get(search.outcome, (UNSURE, "", ""))
		text = markup.prose(" ".join([*search.notes, advice]))
		if search.outcome == CANCELLED:
			text = f"The search from {escape(search.start)} did not finish, so no budget is met."
		if measured:
			text += f" Its row is <b>{escape(name)}</b>."
		elif self.study.live:
			text += f' <a data-pick="{escape(name)}" tabindex="0">Measure its best plan so far</a>'
		badge = words and f'<span class="pwb-badge pwb-{style}">{words}</span>'
		plan = repr(self._tuned(name))
		return (
			f'<div class="pwb-verdict pwb-ended-{style}">{badge} {text}'
			f"<details><summary>Its plan, as code</summary><pre>{escape(plan)}</pre></details>"
			"</div>"
		)

	def _tuned(self, name: str) -> wb.Variant:
		return next(variant for variant in self.study.variants if variant.name == name)

	def _measure(self, name: str) -> None:
		measure_variant(self.state, self._tuned(name))

	def _submit(self) -> None:
		name, kind = self._variant.value, self._kind.value
		budget = typed.share(self._budget.value, in_percent=kind == ACCURACY[1])
		options = {kind: code.literal(budget), "time_limit": code.literal(self._limit.value)}
		work = partial(self._tune, self.study, name, options)
		self.state.activity.submit_once(f"Tuning {name}", work)

	def _tune(self, study: wb.Study, name: str, options: Arguments) -> None:
		state, started = self.state, time.monotonic()
		state.activity.stoppable(study.cancel)
		# This page shows a budget that is not met. A warning would land under some other cell.
		warnings.filterwarnings("ignore", category=UserWarning, module=__name__)
		tuned = study.tune(name, **code.values(options), progress=state.activity.report)
		row = study.record.rows[tuned.name]
		if row.status != CANCELLED:
			hurried = time.monotonic() - started > _UNHURRIED * options["time_limit"].value
			repeats = not hurried and (row.backend == "sim" or row.device == "cpu")
			state.note_down(study, _tuning_call(name, options, tuned, repeats))
		if state.study is study and "model" not in state.outdated:
			wanted = row.status != CANCELLED
			state.choose("variants", lambda chosen: chosen.ticking(tuned, wanted))


def _tuning_call(start: str, options: Arguments, tuned: wb.Variant, repeats: bool) -> Call:
	"""A search that the clock steered might end elsewhere next time, so its plan is written out."""
	if not repeats:
		given = ", ".join(f"{name}={argument.code}" for name, argument in options.items())
		remark = f"The plan that tune({start!r}, {given}) found:"
		return Call("add", (code.variant_list([tuned]),), remark=remark)
	named = {} if tuned.name == f"{start} tuned" else {"name": code.literal(tuned.name)}
	return Call("tune", (repr(start),), options | named)


def _starting_point(record: Record, name: str, kind: str) -> tuple[str, str]:
	"""A budget to suggest, and a sentence on where the variant stands."""
	task, scores = record.task, record.rows[name].scores
	if kind == HARM[1] and task and scores.answers:
		harm, word = harm_figure(task, scores.answers.harm), scores.answers.judgement
		return task_budget(task), f"Now, `{name}` has a harm of {harm} ({word})."
	half = float(f"{min(_LOOSEST_SUGGESTION, scores.error / 2):.1g}")
	now = f"Now, `{name}` has an error of {number(scores.error)}."
	return "1" if kind == ACCURACY[1] else f"{half:g}", now
