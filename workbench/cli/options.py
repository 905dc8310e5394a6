"""The options of every command on a model, and their study."""

import dataclasses
import inspect
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import workbench as wb
from workbench.errors import DataError
from workbench.files import user_path

from .outcome import Outcome, finish, refuse_to_overwrite, running

Json = Annotated[str | None, Option("--json", help="Write the results to this file; - for stdout.")]
Report = Annotated[str | None, Option(help="Write an HTML report to this file.")]
Variants = Annotated[list[str] | None, Option("--variant", "-v", help="A variant; repeatable.")]
MaxError = Annotated[float | None, Option(min=0, help="The most relative error that passes.")]
Check = Annotated[bool, Option("--check", help="Exit with 1 unless every variant is close.")]


@dataclasses.dataclass
class Options:
	model: Annotated[str, Argument(help="A file, a transformers folder, hf:NAME or example:NAME.")]
	data: Annotated[str | None, Option(help="An array, table or text file, or a folder.")] = None
	labels: Annotated[str | None, Option(help="A file, a folder, or a column's name.")] = None
	task: Annotated[str | None, Option(help="What the outputs mean, such as detection. By default, inferred.")] = None
	budget: Annotated[float | None, Option("--budget", "--max-harm", help="The most harm that counts as close.")] = None
	layout: Annotated[
		list[str] | None,
		Option(help='A tensor\'s axes, as in "src=time batch feature"; repeatable.'),
	] = None
	calibration: Annotated[str | None, Option(help="Samples that set scales and weights.")] = None
	shape: Annotated[
		list[str] | None,
		Option(help='An input shape, such as "(1 3 224 224)" or x=1x3x224x224; once per input.'),
	] = None
	batch_size: Annotated[list[int] | None, Option(help="A batch size to time; repeatable.")] = None
	keep: Annotated[list[str] | None, Option(help="A pattern of layers to hold at fp32; repeatable.")] = None
	reference: Annotated[str | None, Option(help="The variant to compare with.")] = None
	latency: Annotated[bool, Option(help="Whether to time the variants.")] = True
	warmup: Annotated[int | None, Option(help="A fixed number of warm-up calls.")] = None
	runs: Annotated[int | None, Option(help="A fixed number of timed calls.")] = None
	seed: Annotated[int, Option(min=0, help="For synthetic data and calibration.")] = 0
	trust_remote_code: Annotated[bool, Option(help="Run code that comes with the model.")] = False
	json_path: Json = None
	save: Annotated[str | None, Option(help="Save the study to this file.")] = None
	report: Report = None

	def load(self) -> "wb.Model":
		from workbench.models import needs_example

		example = _shapes(self.shape or []) if needs_example(self.model) else None
		return wb.load(self.model, example, trust_remote_code=self.trust_remote_code)

	def variants(self, model: "wb.Model", typed: list[str]) -> list["wb.Variant"]:
		from workbench.engines import parse_variant

		texts = [text for argument in typed for text in _split(argument)]
		chosen = [parse_variant(text, model) for text in texts] or wb.default_variants(model)
		return [one.replace(keep=self.keep, name=one.name) if self.keep and not one.model else one for one in chosen]

	def measure(
		self,
		model: "wb.Model",
		variants: list["wb.Variant"] | None,
		output: str | None = None,
		engines: Iterable[Path] = (),
	) -> "wb.Study":
		"""Files that cannot be written are refused first, as a search may take minutes."""
		from workbench.engines import parse_variant
		from workbench.models.storage import weight_paths
		from workbench.study.exporting.handing_over import checked_target

		reference = parse_variant(self.reference, model) if self.reference else None
		read = [self.model, self.data, self.labels, self.calibration, *model.files]
		for one in filter(None, [reference, *(variants or ())]):
			read += [one.name, *one.runs(model).files] if one.model else []
		written = [self.json_path, self.save, self.report, output, *engines]
		if output:
			written += weight_paths(checked_target(output, [model]))
		refuse_to_overwrite(read, written)
		shapes = _shapes(self.shape or [])
		return wb.compare(
			model,
			variants,
			data=self.data,
			labels=self.labels,
			task=wb.Task(self.task, budget=self.budget),
			layout=_layout(self.layout or []),
			calibration=self.calibration,
			shapes=_by_input(model, shapes) if shapes else None,
			batch_sizes=self.batch_size,
			reference=reference,
			latency=self.latency,
			warmup=self.warmup,
			runs=self.runs,
			seed=self.seed,
		)


def on_a_model(work: Callable[..., Outcome]) -> Callable[..., None]:
	"""Make a command of `work`, with the fields of `Options` in place of its first parameter."""
	shared = inspect.signature(Options).parameters
	model, *rest = shared.values()
	_, *own = inspect.signature(work).parameters.values()

	def command(**given: Any) -> None:
		options = Options(**{name: given.pop(name) for name in shared})
		with running(options.json_path) as write_json:
			finish(work(options, **given), write_json, options.save, options.report)

	command.__name__, command.__doc__ = work.__name__, work.__doc__
	command.__signature__ = inspect.Signature([model, *own, *rest])  # type: ignore[attr-defined]
	return command


def _split(argument: str) -> list[str]:
	"""One argument may list variants, but a file's name may hold spaces and commas too."""
	from workbench.engines.other_model import names_a_model

	pieces = argument.replace(",", " ").split()
	is_file = names_a_model(argument) and (user_path(argument).exists() or ":" not in pieces[0][2:])
	return [argument] if is_file else pieces


def _shapes(typed: list[str]) -> dict[str, str] | list[str] | None:
	named = dict(text.split("=", 1) for text in typed if "=" in text)
	if named and len(named) != len(typed):
		raise DataError("Name each input once, as in --shape x=1x3x224x224, or name none of them.")
	return {name.strip(): shape for name, shape in named.items()} or typed or None


def _layout(typed: list[str]) -> dict[str, str] | None:
	named = {name.strip(): words for name, _, words in (text.rpartition("=") for text in typed)}
	if "" in named:
		raise DataError('Write a layout as NAME=AXES, such as --layout "src=time batch feature".')
	return named or None


def _by_input(model: "wb.Model", shapes: dict[str, str] | list[str]) -> dict[str, str]:
	if isinstance(shapes, dict):
		return shapes
	if len(shapes) > len(model.inputs):
		raise DataError(
			f"{len(shapes)} shapes came for {len(model.inputs)} input(s). Give one for each "
			"input, and --batch-size to time other batch sizes."
		)
	return {spec.name: shape for spec, shape in zip(model.inputs, shapes, strict=False)}
