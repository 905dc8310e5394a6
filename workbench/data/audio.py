"""Recordings, as one channel from -1 to 1."""

import io
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from workbench.errors import DataError
from workbench.files import user_path

AUDIO_SUFFIXES = frozenset([".aif", ".aiff", ".flac", ".mp3", ".oga", ".ogg", ".opus", ".wav"])
MAX_SECONDS, MAX_VALUES = 3600, 2**28


def read_audio(given: Any, rate: int | None = None) -> tuple[np.ndarray, int | None]:
	"""A file, its bytes, a waveform, or a dict of `array` and `sampling_rate`; and its own rate.

	It is resampled to `rate`, where both are known.
	"""
	own = None
	if isinstance(given, Mapping):
		own, given = int(given["sampling_rate"]), given.get("array", given.get("raw", ()))
	elif isinstance(given, str | os.PathLike | bytes):
		given, own = _decode(given)
	wave = np.asarray(given)
	if wave.size == 0 or wave.ndim not in (1, 2) or wave.dtype.kind not in "iuf":
		raise DataError("A recording is an array of its samples, and must not be empty.")
	if wave.dtype.kind != "f":
		wave = wave / 2.0 ** (8 * wave.dtype.itemsize - 1) - (wave.dtype.kind == "u")
	wave = (wave.mean(int(np.argmin(wave.shape))) if wave.ndim == 2 else wave).astype(np.float32)
	if rate and own and rate != own:
		from scipy.signal import resample_poly

		wave = resample_poly(wave, rate, own)
	return wave, own


def _decode(given: Any) -> tuple[np.ndarray, int]:
	import soundfile

	name = "A recording" if isinstance(given, bytes) else f"{os.fspath(given)!r:.200}"
	try:
		with (
			io.BytesIO(given) if isinstance(given, bytes) else user_path(given).open("rb") as file,
			soundfile.SoundFile(file) as sound,
		):
			seconds = sound.frames / sound.samplerate
			if seconds > MAX_SECONDS or sound.frames * sound.channels > MAX_VALUES:
				raise DataError(
					f"{name} lasts {seconds:,.0f} s. The limits are {MAX_SECONDS:,} s and "
					f"{MAX_VALUES:,} values in all channels. Cut it into clips."
				)
			wave, rate = sound.read(dtype="float32", always_2d=True).mean(1), sound.samplerate
		if not wave.size:
			raise ValueError("it holds no sound.")
	except (OSError, ValueError, soundfile.SoundFileError) as error:
		cause = getattr(error, "error_string", error)
		raise DataError(f"{name} cannot be read as a .wav, .flac, .mp3 or .ogg file: {cause}") from error
	return wave, rate
