"""A worker's part of an export. Each function returns what the user should be warned of."""

import json
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from workbench import engines
from workbench.engines import Variant, readers
from workbench.engines.effective import TF32_SWITCH
from workbench.engines.readers import Reader
from workbench.engines.session import GRAPH_FILE, stored_graph
from workbench.errors import StudyError
from workbench.evaluation.evaluation import Evaluation, is_lossy, runner
from workbench.evaluation.scores import JUDGEMENTS
from workbench.files import Scratch
from workbench.models import save_onnx
from workbench.precision import lower_typed
from workbench.progress import Progress
from workbench.results.record import Row
from workbench.study.exporting.origin import origin
from workbench.study.exporting.trial import Trial, is_no_worse, try_in, typical
from workbench.study.tasks import build

#: onnx.reference loops in Python, so it gets only small models and batches.
_REFERENCE_WEIGHT_BYTES, _REFERENCE_BATCH_BYTES = 2**22, 2**18


def write_engine(
    evaluation: Evaluation, variant: Variant, row: Row | None, path: Path, progress: Progress
) -> list[str]:
    staging = Scratch()
    staged, bare = staging.path / path.name, path.suffix.lower() == ".plan"
    with build(evaluation, variant, progress) as engine:
        (engine.save_plan if bare else engine.save)(staged)
        errors, said = _row_errors(evaluation, variant, row, progress)
        trial = try_in(readers.engine_reader(staged, variant), evaluation, errors, progress)
        if trial.failure:
            raise StudyError(f"{path.name} was not written. {trial}")
        effective = engine.info.effective
        if bare:
            engine.save_plan(path)
        else:
            engine.save(path, origin=origin(evaluation, variant, effective, [trial]))
    if row and effective != row.effective:
        said.append(f"The study measured {row.effective}, but the engine is {effective}. {trial}")
    elif not trial.agrees and not evaluation.model.varies:
        said.append(str(trial))
    if variant.backend == "trt" and TF32_SWITCH in os.environ:
        said.append(f"The engine loads only where {TF32_SWITCH}={os.environ[TF32_SWITCH]} is set.")
    return said


def write_graph(
    evaluation: Evaluation, variant: Variant, row: Row | None, path: Path, progress: Progress
) -> list[str]:
    if variant.on_network:
        raise StudyError(
            f"{variant.name} changes TensorRT's network with a hook, which an ONNX file cannot "
            "hold. Export it as .engine or .plan."
        )
    if variant.backend == "torch" and is_lossy(variant):
        variant, row = _graph_like(evaluation, variant, row, progress)
    errors, said = _row_errors(evaluation, variant, row, progress)
    plan = engines.plan_for(evaluation.model, variant, evaluation.calibration, progress)
    graph = lower_typed(evaluation.model, plan)
    trials: list[Trial] = []
    for reader in _readers(evaluation, variant, stored_graph(graph)):
        if reader.settings and trials[0].is_harmless:
            continue
        trials.append(try_in(reader, evaluation, errors, progress))
        if trials[-1].agrees or (evaluation.model.varies and not trials[-1].failure):
            break
    for key, value in origin(evaluation, variant, plan.summary, trials).items():
        graph.metadata_props[f"workbench.{key}"] = json.dumps(value, ensure_ascii=False)
    save_onnx(graph, path)
    if variant.precision == "tf32":
        said.append("TF32 is a switch of the runtime, so the file holds plain fp32.")
    if trials[0].is_harmless or (evaluation.model.varies and not trials[0].failure):
        return said
    return [*said, str(trials[0]), _way_out(trials[-1], variant)]


def _readers(evaluation: Evaluation, variant: Variant, files: Scratch) -> Iterator[Reader]:
    """The runtime that the row's user would try first, and then those that may do better."""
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


def _way_out(last: Trial, variant: Variant) -> str:
    if last.agrees and last.reader.settings:
        return f"It gives its row's error with {' and '.join(last.reader.settings)}."
    seen = "No runtime that was tried here gives its row's error."
    if last.is_harmless:
        seen = f"It gives its row's error in {last.reader.library}." if last.agrees else str(last)
    if variant.backend == "trt" or not is_lossy(variant):
        return seen
    return f"It needs a runtime that computes in the file's own types, such as TensorRT. {seen}"


def _row_errors(
    evaluation: Evaluation, variant: Variant, row: Row | None, progress: Progress
) -> tuple[np.ndarray, list[str]]:
    """Each sample's error in the row. A variant that has none is measured now."""
    if row:
        return row.scores.sample_errors, []
    here = not engines.why_unavailable(variant, evaluation.model)
    stand_in = variant if here else _simulated(variant)
    scores = _measured(evaluation, stand_in, progress).scores
    assert scores.answers is not None
    note = (
        f"{variant.name} has no measured row in this study. {'Run' if here else 'Simulated'} now, "
        f"it has an error of {scores.error:.2g}, and its judgement is {scores.answers.judgement}."
    )
    return scores.sample_errors, [note] * is_lossy(variant)


def _graph_like(
    evaluation: Evaluation, variant: Variant, row: Row | None, progress: Progress
) -> tuple[Variant, Row | None]:
    """PyTorch rounds in other places than a graph does, so the graph is measured by itself."""
    twin = _simulated(variant)
    if row is None:
        return twin, None
    measured = _measured(evaluation, twin, progress)
    ours, theirs = (typical(one.scores.sample_errors) for one in (measured, row))
    assert measured.scores.answers is not None and row.scores.answers is not None
    words = measured.scores.answers.judgement, row.scores.answers.judgement
    if not is_no_worse(ours, theirs) or JUDGEMENTS.index(words[0]) > JUDGEMENTS.index(words[1]):
        raise StudyError(
            f"{variant.name} measured PyTorch's own arithmetic: an error of {theirs:.2g}, judged "
            f"{words[1]}. The ONNX graph in {variant.precision} rounds in other places: an error "
            f"of {ours:.2g}, judged {words[0]}. Add {twin.name!r} to the study, tune it if need "
            "be, and export that row."
        )
    return twin, measured


def _measured(evaluation: Evaluation, variant: Variant, progress: Progress) -> Row:
    with build(evaluation, variant, progress) as engine:
        scores = evaluation.scores(evaluation.pairs(runner(engine), progress), is_lossy(variant))
    return Row(variant.name, variant.to_dict(), scores=scores)


def _simulated(variant: Variant) -> Variant:
    return Variant(
        "sim",
        variant.precision,
        keep=variant.keep,
        rest=variant.recipe.rest if variant.backend == "ort" else variant.rest,
        calibrator=variant.calibrator,
        smooth=variant.smooth,
    )
