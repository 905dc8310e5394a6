"""What Run does: read the choices afresh, start a study or add to one, and follow it."""

from contextlib import suppress
from dataclasses import replace

import workbench as wb
from workbench import usercode
from workbench.data import Samples
from workbench.engines import parse_variant
from workbench.errors import Cancelled
from workbench.results.record import REFERENCE

from . import code
from .activity import UPDATE_S
from .choices import Choices
from .code import Argument, Arguments
from .results import Call, Results
from .state import WidgetState
from .wording import NEEDS_MODEL

RUNNING = "Starting"


def press_run(state: WidgetState) -> None:
	state.activity.submit_once(RUNNING, lambda: _run(state))


def measure_variant(state: WidgetState, variant: wb.Variant) -> None:
	"""Tick the plan of a search that was cancelled, and run."""
	if "model" in state.outdated:
		raise wb.WorkbenchError("These results are those of another model. Press Run first.")
	state.choose("variants", lambda chosen: chosen.ticking(variant))
	press_run(state)


def compare_call(model: Argument, samples: Samples, choices: Choices) -> Call:
	if not (variants := choices.variants.listed()):
		raise wb.WorkbenchError("No variant is ticked. Tick one on the Variants tab.")
	options = choices.data.arguments() | choices.task.arguments() | choices.variants.arguments()
	options |= choices.shapes.arguments(model.value, samples)
	return Call("wb.compare", (model.code, code.variant_list(variants)), options)


def _run(state: WidgetState) -> None:
	state.activity.say("")
	job, results = _extend_opened(state) if state.is_opened else _start(state)
	earlier, state.results = state.results, replace(results, measuring=True)
	try:
		state.activity.stoppable(job.cancel)
		state.turn_to("Summary")
		_follow(state, job)
		job.result()
	finally:
		reference = job.study.record.rows.get(REFERENCE)
		if earlier and not (reference and reference.ok):
			results = earlier  # a run that gave nothing does not cost the last results
		state.results, state.finished = results, results.study
		state.changed()
	if state.activity.cancelled.is_set():
		raise Cancelled("Cancelled.")


def _start(state: WidgetState) -> tuple[wb.Job, Results]:
	# A file or a variable may have changed since it was loaded, so both are read again.
	source = state.choices.model
	model = state.load_model(source)
	if isinstance(model.value, wb.Study):
		return _extend_opened(state)
	choices = replace(state.choices, model=source)
	data = state.load_data(model.value, choices)
	call = compare_call(model, data.samples, choices)
	variants = [parse_variant(one, model.value) for one in choices.variants.listed()]
	digest, last = _options_digest(model.value, call.keywords), state.results
	settings = [variant.to_dict() for variant in variants]  # with another model's fingerprint
	if (
		last
		and state.choices == choices
		and not state.outdated
		and last.options_digest == digest
		and all(variant.to_dict() in settings for variant in last.variants)
	):
		return _extend(replace(last, choices=choices), variants)
	job = wb.start(model.value, variants, **code.values(call.keywords))
	return job, Results(job.study, choices, call, (), data.digest, digest, model.value.meaning)


def _extend_opened(state: WidgetState) -> tuple[wb.Job, Results]:
	assert state.results is not None
	if not state.results.study.live:
		raise wb.WorkbenchError(NEEDS_MODEL)
	if not state.variants:
		raise wb.WorkbenchError(
			"This study has nothing new to measure. Keep a layer on the Layers tab, or choose a model on the Model tab."
		)
	return _extend(state.results, state.variants)


def _extend(results: Results, variants: list[wb.Variant]) -> tuple[wb.Job, Results]:
	known = results.variants
	if new := [variant for variant in variants if variant not in known]:
		results = results.after(Call("add", (code.variant_list(new),)))
	return results.study.start(variants), results


def _options_digest(model: wb.Model, options: Arguments) -> object:
	"""What the calibration samples and the task hold, which their names do not tell."""
	given = code.values(options)
	calibration = "calibration" in given and wb.preview_data(model, given["calibration"]).fingerprint
	return calibration, usercode.dumps(given.get("task"))


def _follow(state: WidgetState, job: wb.Job) -> None:
	shown = None
	while not job.done():
		state.activity.show_steps(job.progress)
		if (rows := job.study.record.rows) is not shown:
			shown = rows
			state.changed()
		with suppress(TimeoutError):
			job.result(UPDATE_S)
