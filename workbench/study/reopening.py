"""Opening a saved study, with or without the model and data that it was made from."""

import dataclasses
from typing import Any

from workbench.data import Profile, Samples, to_samples
from workbench.engines import Variant
from workbench.errors import StudyError
from workbench.evaluation.evaluation import Evaluation
from workbench.files import PathLike
from workbench.models import Model
from workbench.results.record import REFERENCE, Record
from workbench.results.storage import load_record
from workbench.study.loading import load_for, preview_data
from workbench.study.setup import Reference, Setup, checked_reference
from workbench.study.study import Study


def load_study(
    path: PathLike,
    model: Any = None,
    data: Any = None,
    *,
    example: Any = None,
    calibration: Any = None,
    reference: str | Reference | None = None,
) -> Study:
    """Open a saved study. Its tables and plots need nothing else.

    New analyses and rows need the same `model` and `data`, and `calibration` or a callable
    `reference` if it had them. Rows added here are not timed, as the machine may be another.
    """
    record = load_record(path)
    if model is None:
        if data is not None:
            raise StudyError("data= is of use only together with model=.")
        return Study(record)
    loaded = load_for(model, example, data)
    if loaded.fingerprint != record.model.fingerprint:
        raise StudyError(
            f"The model '{loaded.name}' is not the one that this study was made from "
            f"('{record.model.name}'): its graph or its weights differ. A PyTorch model must be "
            "exported with the same example, and the same versions of PyTorch and its libraries."
        )
    profiles = tuple(map(Profile.from_dict, record.profiles))
    everything = _matching_data(record, loaded, data, profiles)
    measured = dataclasses.replace(everything.take(record.data.indices), labels=record.data.labels)
    calibrating = everything if calibration is None else to_samples(loaded, calibration)
    if calibrating.store.fingerprint != record.data.calibration_fingerprint:
        raise StudyError("Pass as calibration= the same samples that this study was calibrated on.")
    calibrating = calibrating.take(record.data.calibration_indices)
    evaluation = Evaluation(
        loaded,
        measured,
        calibrating,
        profiles,
        record.batch_size,
        record.seed,
        custom_reference=record.custom_reference,
    )
    chosen = checked_reference(loaded, reference or _saved_reference(record))
    setup = Setup(loaded, measured, calibrating, chosen, record.custom_reference, profiles)
    return Study(record, setup, evaluation)


def _matching_data(
    record: Record, model: Model, data: Any, profiles: tuple[Profile, ...]
) -> Samples:
    if record.data.synthetic:
        data = "synthetic"
    # Synthetic samples follow the profiles only if the user gave those.
    for ranges in (None, profiles) if record.data.synthetic else (None,):
        samples = preview_data(model, data, profiles=ranges, seed=record.seed)
        if samples.store.fingerprint == record.data.fingerprint:
            return samples
    raise StudyError("Pass as data= the same samples that this study was made from, all of them.")


def _saved_reference(record: Record) -> Variant | None:
    if not record.custom_reference:
        return None
    settings = record.rows[REFERENCE].variant
    if settings is None:
        raise StudyError("This study's reference was a Python callable. Pass it as reference=.")
    return Variant.from_dict(settings)
