"""Searching for the mixed precision that meets a budget."""

import warnings
from html import escape

import ipywidgets as ui

from workbench.evaluation.scores import BREAKS, CLOSE, UNSURE
from workbench.plots import summary
from workbench.plots.judged import harm_figure
from workbench.plots.style import number
from workbench.results.analyses import CANCELLED, CANNOT_BE_MET, MET, OUT_OF_TIME
from workbench.results.record import Record
from workbench.widgets import code
from workbench.widgets.controls import Words, field, hint, offer, row, typed_share
from workbench.widgets.page import NEEDS_MODEL, Desk, Page
from workbench.widgets.views import Markup, Plot

_HARM = ("harm at most", "max_harm")
_ERROR = ("error at most", "max_error")
_ACCURACY = ("% accuracy lost, at most", "max_accuracy_drop")
_LOOSEST_SUGGESTION = 0.02
_SHORT_CODE = 200
#: For each way that a search ends: its badge's style and words, and what to do next.
_OUTCOMES = {
    MET: (CLOSE, "✓ budget met", ""),
    CANNOT_BE_MET: (BREAKS, "✕ budget cannot be met", ""),
    OUT_OF_TIME: (UNSURE, "… out of time", "A longer time limit may find a better plan."),
    CANCELLED: (UNSURE, "■ cancelled", ""),
}


class TunePage(Page):
    title = "Tune"

    def __init__(self, desk: Desk) -> None:
        super().__init__(desk)
        self._variant, self._kind = field(ui.Dropdown, "Tune"), field(ui.Dropdown, "Budget")
        self._budget = field(ui.Text, "", 70, tooltip="Budget")
        self._limit = field(ui.BoundedIntText, "Time limit (s)", 160, value=180, min=1, max=86_400)
        self._start = self.button("Start tuning", self._submit, button_style="primary")
        self._help, self._found, self._plot = Words(), Markup(), Plot()
        self._notes = Words()
        self._suggested_for: object = None
        self.watch(self._variant, self._kind)
        pickers = row(self._variant, self._kind, self._budget, self._limit, self._start)
        self.children = [self._help, pickers, self._found, self._plot, self._notes]

    def draw(self) -> None:
        record = self.study.record
        self.offer_variants(self._variant, with_layers=True)
        labelled = any("accuracy" in one.scores.overall for one in record.measured)
        offer(self._kind, [*[_HARM] * bool(record.task), _ERROR, *[_ACCURACY] * labelled])
        name = self._variant.value
        self._start.disabled = not (self.study.live and name) or self.desk.activity.busy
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
        self._found.show(self._last_search() if record.searches else "")
        self._notes.show(summary.notes_html(record) if record.searches else "")
        if record.searches:
            by_error = all(search.measure == "rel_error" for search in record.searches.values())
            self._plot.draw(self.study.plot.tradeoff, "rel_error" if by_error else None)
        else:
            self._plot.clear()

    def _last_search(self) -> str:
        record = self.study.record
        name, search = list(record.searches.items())[-1]
        if name not in record.rows:
            return ""
        sentences = [f"{name}:", *search.notes]
        if not record.rows[name].ok:
            sentences.append("It has not been measured yet: press Run.")
        tuned = next(variant for variant in self.study.variants if variant.name == name)
        outcome = ""
        if search.outcome:
            style, words, advice = _OUTCOMES[search.outcome]
            outcome = f'<p><span class="pwb-badge pwb-{style}">{words}</span> {advice}</p>'
        return (
            outcome
            + summary.verdict_html(sentences)
            + summary.summary_table(record, only=["reference", search.start, name])
            + f"<details{' open' * (len(repr(tuned)) < _SHORT_CODE)}>"
            f"<summary>What tuning chose, as code</summary>"
            f"<pre>{escape(repr(tuned))}</pre></details>"
        )

    def _submit(self) -> None:
        study, desk, name, kind = self.study, self.desk, self._variant.value, self._kind.value
        budget = typed_share(self._budget.value, in_percent=kind == _ACCURACY[1])
        options = {kind: code.literal(budget), "time_limit": code.literal(self._limit.value)}

        def tune() -> None:
            desk.activity.stoppable(study.cancel)
            # This page shows a budget that is not met. A warning would land under some other cell.
            warnings.filterwarnings("ignore", category=UserWarning, module=__name__)
            tuned = study.tune(name, **code.values(options), progress=desk.activity.report)
            if desk.study_is_of_model:
                desk.extras[tuned] = True
            if study.record.rows[tuned.name].ok:
                desk.script.append(code.call("tuned = study.tune", repr(name), **options))
            desk.changed()

        desk.activity.submit(f"Tuning {name}", tune)


def _starting_point(record: Record, name: str, kind: str) -> tuple[str, str]:
    """A budget to suggest, and a sentence on where the variant stands."""
    task, scores = record.task, record.rows[name].scores
    if kind == _HARM[1] and task and scores.answers:
        harm, word = harm_figure(task, scores.answers.harm), scores.answers.judgement
        budget = f"{100 * task.budget:g}%" if task.is_share else f"{task.budget:g}"
        return budget, f"Now, `{name}` has a harm of {harm} ({word})."
    half = float(f"{min(_LOOSEST_SUGGESTION, scores.error / 2):.1g}")
    now = f"Now, `{name}` has an error of {number(scores.error)}."
    return "1" if kind == _ACCURACY[1] else f"{half:g}", now
