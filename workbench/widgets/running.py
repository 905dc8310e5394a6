"""What Run does: start a study, or add to the one on show, and follow it."""

from contextlib import suppress
from dataclasses import dataclass

import workbench as wb
from workbench.errors import Cancelled
from workbench.widgets import code
from workbench.widgets.activity import UPDATE_S
from workbench.widgets.code import Chosen
from workbench.widgets.page import Desk


@dataclass(frozen=True)
class Request:
    """What was chosen when Run was pressed. With no model, it adds to the study on show."""

    model: Chosen | None
    variants: list[wb.Variant]
    options: dict[str, Chosen]

    def script(self) -> list[str]:
        assert self.model is not None
        compare = code.call("study = wb.compare", "model", _listed(self.variants), **self.options)
        return [f"model = {self.model.code}", compare]

    def conditions(self) -> object:
        """Rows can share a table only if all of this is the same."""
        if self.model is None:
            return None
        model, options = self.model.value, code.values(self.options)
        # A variable or a file may have changed since the last run, so compare what they hold.
        data, labels, task = map(options.get, ("data", "labels", "task"))
        samples = [wb.preview_data(model, data, labels, task=task)]
        if "calibration" in options:
            samples.append(wb.preview_data(model, options["calibration"]))
        return [
            model.fingerprint,
            self.model.code,
            [(one.fingerprint, one.labels_fingerprint) for one in samples],
            task,
            code.call("", **self.options),
        ]


class Runner:
    def __init__(self, desk: Desk) -> None:
        self._desk = desk
        self._last: tuple[wb.Study | None, object] = (None, None)

    def run(self, request: Request) -> None:
        desk, conditions = self._desk, request.conditions()
        job = self._start(request, conditions)
        self._last = (job.study, conditions)
        desk.measuring = True
        try:
            desk.activity.stoppable(job.cancel)
            desk.turn_to("Summary")
            self._follow(job)
            job.result()
        finally:
            desk.measuring, desk.finished = False, job.study
            desk.changed()
        if desk.activity.cancelled.is_set():
            raise Cancelled("Cancelled.")

    def _start(self, request: Request, conditions: object) -> wb.Job:
        desk, study = self._desk, self._desk.study
        if study and (request.model is None or self._can_add(study, request, conditions)):
            known = {row.name for row in study.record.measured}
            job = study.start(request.variants)
            if new := [variant for variant in request.variants if variant.name not in known]:
                desk.note_down(code.call("study.add", _listed(new)))
            return job
        assert request.model is not None
        job = wb.start(request.model.value, request.variants, **code.values(request.options))
        desk.show_study(job.study, *request.script())
        return job

    def _can_add(self, study: wb.Study, request: Request, conditions: object) -> bool:
        unchanged = self._last == (study, conditions)
        return unchanged and all(variant in request.variants for variant in study.variants)

    def _follow(self, job: wb.Job) -> None:
        activity, shown = self._desk.activity, None
        while not job.done():
            activity.show_steps(job.progress)
            if (rows := job.study.record.rows) is not shown:
                shown = rows
                self._desk.changed()
            with suppress(TimeoutError):
                job.result(UPDATE_S)


def _listed(variants: list[wb.Variant]) -> str:
    return code.wrapped("[", list(map(code.variant_code, variants)), "]")
