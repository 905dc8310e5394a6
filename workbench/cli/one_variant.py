"""`blame`, `tune`, `optimize` and `export`."""

import dataclasses
import warnings
from typing import Annotated

from typer import Argument, Option

import workbench as wb
from workbench.errors import StudyError, VariantError

from .console import tell
from .options import Check, MaxError, Options, Variants
from .outcome import Outcome, gate, show

One = Annotated[str, Argument(help="Such as trt:int8, or a model's file.")]
Output = Annotated[str | None, Option(help="Write the model to this .onnx, .engine or .plan file.")]
TimeLimit = Annotated[float, Option(help="Seconds for the search.")]


def blame(options: Options, variant: One) -> Outcome:
	"""Name the layers that cause a variant's error."""
	from workbench.results.text import bullets

	outcome, name = _measure(options, variant)
	show(outcome.study)
	if not outcome.failures:
		causes = outcome.study.blame(name)
		outcome.found["blame"] = {"causes": causes, "notes": causes.attrs["notes"]}
		lines = [f"{one.node} (harm {one.harm:.3g}): {one.explanation}" for one in causes.itertuples()]
		print(f"\nCauses, the worst first:\n{bullets(lines + causes.attrs['notes'])}")
	return outcome


def tune(
	options: Options,
	variant: One,
	max_error: MaxError = None,
	max_accuracy_drop: Annotated[float | None, Option(help="A share: 0.01 is one point.")] = None,
	time_limit: TimeLimit = 180.0,
	output: Output = None,
) -> Outcome:
	"""Keep just enough layers precise to meet a budget."""
	from workbench.results.analyses import MET

	by_harm = max_error is None and max_accuracy_drop is None
	outcome, name = _measure(options, variant, output)
	study = outcome.study
	if not outcome.failures:
		with warnings.catch_warnings():
			warnings.filterwarnings("ignore", module=__name__)  # it becomes the failure
			name = study.tune(
				name,
				max_error,
				max_harm=study.task.budget if by_harm and study.task else options.budget,
				max_accuracy_drop=max_accuracy_drop,
				time_limit=time_limit,
			).name
		search = study.record.searches[name]
		outcome.found["tune"] = dataclasses.asdict(search)
		missed = search.notes[:1] * (search.outcome != MET)
		outcome.failures = missed or _judged(study, name, by_harm)
	show(study)
	return _written(outcome, name, output)


def optimize(
	options: Options,
	variant: Variants = None,
	max_error: MaxError = None,
	time_limit: TimeLimit = 180.0,
	output: Output = None,
) -> Outcome:
	"""Find the fastest engine within a budget. -v limits where it starts from."""
	from workbench.analysis.optimizing.uniform import usual_waves
	from workbench.results.analyses import CANCELLED
	from workbench.results.text import bullets, table_text

	budget, by_harm = options.budget, max_error is None
	if options.keep and not variant:
		raise VariantError("--keep needs the variants that it applies to. Name them with -v.")
	model = options.load()
	given = options.variants(model, variant) if variant else None
	study = options.measure(model, given or usual_waves(model)[0][0], output)
	try:
		study.optimize(max_harm=budget, max_error=max_error, time_limit=time_limit, variants=given)
	except StudyError:
		if not study.record.optimizations:  # else no engine is within the budget
			raise
	found, tried = study.record.optimizations[-1], study.candidates()
	show(study, table_text(tried.drop(columns="note")), bullets(found.notes[1:]))
	if found.outcome == CANCELLED:
		failures = ["The search was cancelled."]
	else:
		failures = _judged(study, found.chosen, by_harm) if found.chosen else found.notes[:1]
	outcome = Outcome(study, failures, found={"optimize": dataclasses.asdict(found)})
	return _written(outcome, found.chosen, output)


def export(
	options: Options,
	variant: One,
	output: Output,
	check: Check = False,
	max_error: MaxError = None,
) -> Outcome:
	"""Measure a variant, write it to a file, and run that file."""
	outcome, name = _measure(options, variant, output)
	study = outcome.study
	show(study)
	# A graph can be written for a back end that this machine lacks.
	if study.record.row(name).status == "unavailable" and str(output).lower().endswith(".onnx"):
		outcome.failures = []
	outcome.failures += gate(study, [name], check or options.budget is not None, max_error)
	if max_error is None and not outcome.failures:
		outcome.warnings = gate(study, [name], True, None)
	return _written(outcome, name, output)


def _measure(options: Options, typed: str, output: str | None = None) -> tuple[Outcome, str]:
	model = options.load()
	if len(chosen := options.variants(model, [typed])) > 1:
		raise VariantError(f"Name one variant, and not {typed!r}.")
	study, name = options.measure(model, chosen, output), chosen[0].name
	return Outcome(study, _judged(study, name, False)), name


def _judged(study: "wb.Study", name: str, by_harm: bool) -> list[str]:
	"""A search accepts synthetic samples and a guessed task, and its row's judgement does not."""
	row = study.record.row(name)
	return gate(study, [name], by_harm, None) if row.ok else [f"{name} did not run. {row.note}"]


def _written(outcome: Outcome, name: str, output: str | None) -> Outcome:
	outcome.found["output"] = None
	if output and outcome.failures:
		outcome.failures.append(f"{output} was not written.")
	elif output:
		with warnings.catch_warnings(record=True) as caught:
			warnings.simplefilter("always")
			outcome.found["output"] = file = outcome.study.export(name, output).as_posix()
		outcome.warnings += [str(one.message) for one in caught if one.filename == __file__]
		tell(f"Saved {file}")
	return outcome
