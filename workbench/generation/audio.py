"""A recording, as the features that a speech model reads."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.io import wavfile
from scipy.signal import resample_poly

from workbench.errors import DataError
from workbench.files import user_path


def is_recording(given: Any) -> bool:
	if isinstance(given, Mapping):
		return "sampling_rate" in given
	return isinstance(given, str | os.PathLike) or np.ndim(given) == 1


def features_of(given: Any, extractor: Any) -> tuple[np.ndarray, str]:
	"""The features, and a note if they leave out some of the sound."""
	wave, rate = _read(given)
	if extractor is None:
		raise DataError(
			"The prompt is audio, but no feature extractor was found for this model. Pass its "
			"processor as tokenizer=, or prompts that are features."
		)
	wanted = extractor.sampling_rate
	if rate and rate != wanted:
		wave = resample_poly(wave, wanted, rate)
	made = extractor(wave, sampling_rate=wanted, return_tensors="np")
	most = getattr(extractor, "n_samples", len(wave))
	note = f"Only the first {most / wanted:g} s of each recording are heard." * (len(wave) > most)
	return made[extractor.model_input_names[0]][0], note


def _read(given: Any) -> tuple[np.ndarray, int | None]:
	"""One channel from -1 to 1, and its samples a second if they are known."""
	rate = None
	if isinstance(given, Mapping):
		rate, given = int(given["sampling_rate"]), given.get("array", given.get("raw", ()))
	elif isinstance(given, str | os.PathLike):
		try:
			rate, given = wavfile.read(user_path(given))
		except Exception as error:  # a cut-off file raises nearly anything
			raise DataError(
				f"This model's prompts are sounds or features, and {os.fspath(given)!r:.80} "
				f"cannot be read as a .wav file: {error}"
			) from error
	wave = np.asarray(given)
	if wave.size == 0 or wave.ndim not in (1, 2) or wave.dtype.kind not in "iuf":
		raise DataError("A recording is an array of its samples, and must not be empty.")
	if wave.dtype.kind != "f":
		half = 2.0 ** (8 * wave.dtype.itemsize - 1)
		wave = wave / half - (wave.dtype.kind == "u")
	mono = wave.mean(int(np.argmin(wave.shape))) if wave.ndim == 2 else wave
	return mono.astype(np.float32), rate
