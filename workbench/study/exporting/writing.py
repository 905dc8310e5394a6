"""A worker's part of an export. Each writer returns what the user should be warned of."""

import json
import os
from collections.abc import Callable, Iterator
from dataclasses import replace

from workbench import engines
from workbench.engines import Variant, readers
from workbench.engines.effective import TF32_SWITCH, WIDENED
from workbench.engines.readers import Reader
from workbench.engines.session import GRAPH_FILE, stored_graph
from workbench.errors import StudyError
from workbench.evaluation.evaluation import is_lossy
from workbench.files import Scratch
from workbench.models import save_onnx
from workbench.precision import FORMATS, lower_typed
from workbench.progress import Progress
from workbench.study.tasks import build

from .export import Export, is_judged_worse, summary
from .origin import origin
from .trial import Trial, is_as_good

#: onnx.reference loops in Python, so it gets only small models and batches.
_REFERENCE_WEIGHT_BYTES, _REFERENCE_BATCH_BYTES = 2**22, 2**18
_OWN_TYPES = "a runtime that computes in the file's own types, such as TensorRT"
_FP16_SUMS = "Its row adds up fp16 products in fp16, as TensorRT does. A runtime that adds them up in fp32 errs less."


def write_engine(export: Export, progress: Progress, trying: Callable[[str], None]) -> list[str]:
	evaluation, variant, path, staging = export.evaluation, export.variant, export.path, Scratch()
	staged, bare = staging.path / path.name, path.suffix.lower() == ".plan"
	with build(evaluation, variant, progress) as engine:
		(engine.save_plan if bare else engine.save)(staged)
		scores, said = export.baseline(progress)
		trial = export.try_in(readers.engine_reader(staged, variant), scores, trying)
		if trial.failure:
			raise StudyError(f"{path.name} was not written. {trial}")
		effective = engine.info.effective
		if bare:
			engine.save_plan(path)
		else:
			engine.save(path, origin=origin(evaluation, variant, effective, [trial]))
	if export.effective not in ("", effective):
		said.append(f"The study measured {export.effective}, but the engine is {effective}. {trial}")
	elif not trial.agrees:
		said += [str(trial), *_on_chance(export)]
	if variant.backend == "trt" and TF32_SWITCH in os.environ:
		said.append(f"The engine loads only where {TF32_SWITCH}={os.environ[TF32_SWITCH]} is set.")
	return said


def write_graph(export: Export, progress: Progress, trying: Callable[[str], None]) -> list[str]:
	export, said = _as_a_graph(export, progress)
	evaluation, variant = export.evaluation, export.variant
	scores, unmeasured = export.baseline(progress)
	said += unmeasured + _on_true_arithmetic(export, progress)
	plan = engines.plan_for(evaluation.model, variant, evaluation.calibration, progress)
	graph = lower_typed(evaluation.model, plan)
	is_quantized = FORMATS[variant.precision].quantized
	if is_quantized and export.effective and plan.summary not in export.effective:
		said.append(f"The study measured {export.effective}, but the file holds {plan.summary}.")
	trials: list[Trial] = []
	for reader in _readers(export, stored_graph(graph)):
		if not (reader.settings and trials[0].is_harmless):
			trials.append(export.try_in(reader, scores, trying))
		if trials[-1].agrees:
			break
	entries = origin(evaluation, variant, plan.summary, trials)
	if plan.sums_in_fp16 and not entries["runtime"]:
		entries["checks"].append(_FP16_SUMS)
	for key, value in entries.items():
		graph.metadata_props[f"workbench.{key}"] = json.dumps(value, ensure_ascii=False)
	save_onnx(graph, export.path)
	if trials[0].is_harmless:
		return said
	return [*said, str(trials[0]), *_way_out(trials, export), *_on_chance(export)]


def _as_a_graph(export: Export, progress: Progress) -> tuple[Export, list[str]]:
	"""PyTorch rounds in other places than a graph does, so the graph is measured by itself."""
	variant = export.variant
	if variant.on_network:
		raise StudyError(
			f"{variant.name} changes TensorRT's network with a hook, which an ONNX file cannot "
			"hold. Export it as .engine or .plan."
		)
	if variant.backend != "torch" or not is_lossy(variant):
		return export, []
	if FORMATS[variant.precision].quantized:
		raise StudyError(
			f"{variant.name} is quantized by torchao, which picks its scales in every call. An "
			"ONNX export has fixed scales, so it would be another model than this row's. "
			f"Add 'sim:{variant.precision}' or 'trt:{variant.precision}', and export that row."
		)
	scores = export.simulate(progress)
	if export.scores is None:
		note = f"{variant.name} has no measured row. Simulated now, it has {summary(scores)}."
		return replace(export, scores=scores), [note]
	both = (
		f"{variant.name} measured PyTorch's own arithmetic: {summary(export.scores)}. The ONNX "
		f"graph in {variant.precision} rounds in other places: {summary(scores)}."
	)
	if is_judged_worse(scores, export.scores):
		twin = Variant("sim", variant.precision, keep=variant.keep)
		raise StudyError(f"{both} Tune and export the variant {twin.name!r} in its place.")
	said = [] if is_as_good(scores, export.scores) else [both]
	return replace(export, scores=scores), said


def _on_true_arithmetic(export: Export, progress: Progress) -> list[str]:
	"""Where the row's runtime computes in another format than the file's types say."""
	if export.variant.precision == "tf32":
		return ["TF32 is a switch of the runtime, so the file holds plain fp32."]
	if export.scores and export.effective.endswith(WIDENED):
		true = export.simulate(progress)
		if is_judged_worse(true, export.scores):
			return [f"Its row was {WIDENED}. Simulated as on {_OWN_TYPES}, it has {summary(true)}."]
	return []


def _readers(export: Export, files: Scratch) -> Iterator[Reader]:
	"""The runtime that the row's user would try first, and then those that may do better."""
	evaluation, variant = export.evaluation, export.variant
	model, file = evaluation.model, files.path / GRAPH_FILE
	here = not engines.why_unavailable(variant, model)
	if variant.backend == "trt" and here:
		yield readers.tensorrt_reader(file, variant, evaluation.profiles)
		return
	on_its_device = variant.backend == "ort" and here
	device = engines.BACKENDS["ort"].device(variant) if on_its_device else "cpu"
	yield from readers.onnx_runtime_readers(files, model, device)
	batch_bytes = sum(array.nbytes for array in next(evaluation.batches()).feeds.values())
	if model.size_bytes <= _REFERENCE_WEIGHT_BYTES and batch_bytes <= _REFERENCE_BATCH_BYTES:
		yield readers.reference_reader(file, model)


def _way_out(trials: list[Trial], export: Export) -> list[str]:
	if trials[0].hides:
		return [f"That runtime hides the row's fault. Expect it on {_OWN_TYPES}."]
	better = next((trial for trial in trials if trial.is_harmless), None)
	if better and better.reader.settings:
		return [f"It does as well as its row with {' and '.join(better.reader.settings)}."]
	seen = str(better or "No runtime that was tried here gives its row's error.")
	typed = export.variant.backend != "trt" and is_lossy(export.variant)
	return [f"It needs {_OWN_TYPES}."] * typed + [seen]


def _on_chance(export: Export) -> list[str]:
	varies = export.evaluation.model.varies
	return [f"A difference may be chance, as {varies}."] * bool(varies)
