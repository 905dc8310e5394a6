"""A recording, as the features that a speech model reads."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from workbench.data.audio import read_audio
from workbench.errors import DataError


def is_recording(given: Any) -> bool:
	if isinstance(given, Mapping):
		return "sampling_rate" in given
	return isinstance(given, str | os.PathLike) or np.ndim(given) == 1


def features_of(given: Any, extractor: Any) -> tuple[np.ndarray, str]:
	"""The features, and a note if they leave out some of the sound."""
	wanted = getattr(extractor, "sampling_rate", 0)
	wave, _ = read_audio(given, wanted)
	if extractor is None:
		raise DataError(
			"The prompt is audio, but no feature extractor was found for this model. Pass its "
			"processor as tokenizer=, or prompts that are features."
		)
	made = extractor(wave, sampling_rate=wanted, return_tensors="np")
	most = getattr(extractor, "n_samples", len(wave))
	note = f"Only the first {most / wanted:g} s of each recording are heard." * (len(wave) > most)
	return made[extractor.model_input_names[0]][0], note
