"""The words above the pages: what Run would measure, or what the results on show are of."""

from pathlib import Path

import workbench as wb
from workbench.data import Samples
from workbench.plots.style import counted
from workbench.plots.summary import titled

from .choices import data, typed
from .controls import message
from .state import WidgetState


def describe(samples: Samples) -> str:
	return _samples(len(samples), samples.synthetic, samples.labels is not None)


def of_choices(state: WidgetState) -> str:
	if state.is_opened:
		return of_results(state)
	if (model := state.model) is None:
		return titled("Precision Workbench", "choose a model")
	samples = state.samples
	details = ["no data yet" if samples is None else describe(samples) + _origin(state.choices.data)]
	details.append(counted(len(state.variants), "variant"))
	if state.study is None or state.outdated or any(_pending(state)):
		details.append("press Run")
	else:
		details += _task(state.study)
	return titled(model.name, " · ".join(details))


def of_results(state: WidgetState) -> str:
	assert state.results is not None
	results, record = state.results, state.results.study.record
	count, labelled = len(record.data.indices), bool(record.data.labels_fingerprint)
	samples = _samples(count, record.data.synthetic, labelled or record.data.labels is not None)
	details = [f"measured on {samples}"]
	if results.samples_digest is None:
		details.append(f"a study of {record.created[:10]}")
	else:
		details[0] += _origin(results.choices.data)
	return titled(record.model.name, " · ".join(details + _task(results.study)))


def notice(state: WidgetState) -> str:
	"""How the results on show differ from what Run would now give."""
	if outdated := state.outdated:
		earlier = " and ".join(filter(None, [", ".join(outdated[:-1]), outdated[-1]]))
		text = f"These results are of the earlier {earlier}. Press Run to use your new choices."
		return message(text, tone="stale")
	unmeasured, unticked = _pending(state)
	if unmeasured:
		names = ", ".join(f"`{variant.name}`" for variant in unmeasured)
		return message(f"Not measured yet: {names}. Press Run.", tone="stale")
	if unticked:
		return message("Some of these rows are no longer ticked. Run drops them.", tone="stale")
	return ""


def _pending(state: WidgetState) -> tuple[list[wb.Variant], list[wb.Variant]]:
	"""The variants that are ticked but not in the study, and the reverse."""
	results = state.results
	if results is None or results.measuring or state.activity.stop or not results.study.live:
		return [], []
	ticked, held = state.variants, results.variants
	unticked = [] if state.is_opened else [one for one in held if one not in ticked]
	return [one for one in ticked if one not in held], unticked


def _samples(count: int, synthetic: bool, labelled: bool) -> str:
	return counted(count, f"{'synthetic ' if synthetic else 'labelled ' * labelled}sample")


def _origin(choice: data.DataChoice) -> str:
	paths = {data.FILE: choice.path, data.FOLDER: choice.folder}
	if choice.source in paths:
		return f" of {Path(typed.path(paths[choice.source])).absolute().name}"
	return f" of {choice.variable}" * (choice.source == data.VARIABLE)


def _task(study: wb.Study) -> list[str]:
	task = study.record.task
	return [task.name + " (a guess)" * task.guessed] if task else []
