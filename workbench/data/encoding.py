"""Texts, pictures, recordings and rows of numbers, as the feeds of one model."""

import io
import os
from collections.abc import Iterator
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from workbench.errors import DataError, ModelError
from workbench.files import user_path
from workbench.models import Arrays, Model
from workbench.models.processing import Encoded, Processor, processor_of

from . import conform
from .annotations import coco_in, read_masks
from .audio import read_audio
from .delimited import MAX_CHARACTERS
from .images import ImageFolder, Pictures, Window, open_picture
from .labels import IGNORED
from .raw import AUDIO, PICTURES, TEXT, Raw
from .samples import Glimpse

GLIMPSES = 6
_TEXTS_AT_ONCE = 32
#: An input of a fixed length below this is a row of features, and no waveform.
_SHORTEST_WAVEFORM = 256


class Encoder:
	def __init__(self, model: Model) -> None:
		self._model = model
		self.notes: list[str] = []
		#: Each picture's file, width and height.
		self._seen: list[tuple[Any, tuple[int, int]]] = []
		self._shown: list[tuple[str, bytes | None]] = []

	@cached_property
	def _processor(self) -> Processor | None:
		return processor_of(self._model)

	def takes(self) -> frozenset[str]:
		return self._processor.takes if self._processor else frozenset()

	def feeds(self, raw: Raw) -> Iterator[Arrays]:
		encode = {TEXT: self._texts, PICTURES: self._pictures, AUDIO: self._audio}
		return encode.get(raw.kind, self._numbers)(raw)

	def glimpses(self, raw: Raw, labels: Any, names: Any) -> tuple[Glimpse, ...]:
		def label(at: int) -> str:
			one = IGNORED if labels is None else labels[at]
			if isinstance(one, dict | np.ndarray) or one == IGNORED:
				return ""
			return dict(enumerate(names or ())).get(one, str(one))

		shown = enumerate(self._shown)
		return tuple(Glimpse(raw.place(at), *one, label(at)) for at, one in shown)

	def labels(self, given: Any, raw: Raw | None) -> Any:
		"""Boxes or masks as they lie in the input, if `given` is the path of such."""
		coco = coco_in(given)
		if not coco and not (isinstance(given, str | Path) and os.path.isdir(user_path(given))):  # noqa: PTH112
			return given
		if not raw or not self._seen or not all(isinstance(f, Path) for f, _ in self._seen):
			raise DataError(f"'{given}' labels pictures by their names. Pass their folder as data=.")
		placed = [(file, size, self._window(*size)) for file, size in self._seen]
		if coco:
			return coco.boxes(self._model, placed, raw.notes)
		return read_masks(user_path(given), placed)

	def _show(self, text: str, picture: Image.Image | None = None) -> None:
		if len(self._shown) < GLIMPSES:
			content = io.BytesIO()
			if picture:
				(small := picture.convert("RGB")).thumbnail((96, 96))
				small.save(content, "png")
			self._shown.append((text[:300] + "…" * (len(text) > 300), content.getvalue() or None))

	def _noted(self, encoded: Encoded) -> Arrays:
		self.notes += [note for note in encoded.notes if note not in self.notes]
		return encoded.feeds

	def _texts(self, raw: Raw) -> Iterator[Arrays]:
		if not self._processor or TEXT not in self.takes():
			raise no_processor(TEXT)
		# Without a mask, the model would read the padding.
		step = _TEXTS_AT_ONCE if len(self._model.inputs) > 1 else 1
		if any(len(text) > MAX_CHARACTERS for row in raw.rows for text in raw.item(row)):
			raise DataError(f"A text has over {MAX_CHARACTERS:,} characters, the limit. Cut it up.")
		for start in raw.rows[::step]:
			items = list(map(raw.item, raw.rows[start : start + step]))
			for texts in items:
				self._show(" | ".join(texts))
			yield self._noted(self._processor.texts(*map(list, zip(*items, strict=True))))

	def _pictures(self, raw: Raw) -> Iterator[Arrays]:
		"""One at a time, so that none is padded to the size of another."""
		processor = self._processor if raw.settings is None and PICTURES in self.takes() else None
		try:
			if processor:
				processor.part(PICTURES)
		except ModelError as error:
			processor = None
			self.notes.append(f"The model's own image processor was not used. {error}")
		if processor:
			self._window: Any = cache(partial(_measured_window, processor))
			self.notes.append("Pictures were prepared by the model's own image processor.")
		else:
			pictures = Pictures(raw.settings or ImageFolder(""), self._model, len(raw.rows))
			self._window = pictures.window
			self.notes += pictures.notes
		for row in raw.rows:
			image = open_picture(given := raw.item(row))
			self._seen.append((given if isinstance(given, Path) else None, image.size))
			self._show("", image)
			yield self._noted(processor.pictures([image])) if processor else pictures.feeds(image)

	def _audio(self, raw: Raw) -> Iterator[Arrays]:
		processor = self._processor if AUDIO in self.takes() else None
		rate = processor.sampling_rate if processor else None
		for row in raw.rows:
			wave, own = read_audio(raw.item(row), rate)
			if rate is None:
				rate = own
				self.notes.append(
					f"Recordings went in as waveforms at {rate:,} Hz, the rate of the first. If "
					"the model was trained at another rate, resample them."
				)
			self._show(f"{len(wave) / (rate or 1):.1f} s")
			yield self._noted(processor.audio([wave]) if processor else self._waveform(wave))

	def _waveform(self, wave: np.ndarray) -> Encoded:
		spec, *others = self._model.inputs
		shape = list(spec.shape or ("batch", "time"))
		open_axes = [at for at, size in enumerate(shape) if size != 1 and (at or len(shape) == 1)]
		length = shape[open_axes[0]] if len(open_axes) == 1 else 0
		too_short = isinstance(length, int) and length < _SHORTEST_WAVEFORM
		if others or spec.dtype.kind != "f" or too_short:
			raise no_processor(AUDIO)
		notes = []
		if isinstance(length, int) and length != len(wave):
			wave = np.pad(wave[:length], (0, max(0, length - len(wave))))
			notes.append(f"Recordings are cut, or padded with silence, to {length:,} values.")
		wave = wave.reshape([-1 if at in open_axes else 1 for at in range(len(shape))])
		return Encoded({spec.name: wave.astype(spec.dtype)}, tuple(notes))

	def _numbers(self, raw: Raw) -> Iterator[Arrays]:
		specs, values = self._model.inputs, raw.item(slice(None))
		for row in values[:GLIMPSES, :40]:
			self._show(", ".join(f"{one:g}" for one in row))
		parts = zip(specs, np.split(values, len(specs), axis=1), strict=True)
		# An input of one number a sample may have no axis for it.
		cut = {s: a[:, 0] if len(s.shape or ()) == a.shape[1] == 1 else a for s, a in parts}
		yield {spec.name: conform.convert(spec, part, 0) for spec, part in cut.items()}


def no_processor(kind: str) -> DataError:
	return DataError(
		f"The data is {kind}, but no {'tokenizer' if kind == TEXT else 'feature extractor'} came "
		"with the model. Load it from its Hub name or transformers folder, or pass arrays."
	)


def _measured_window(processor: Processor, width: int, height: int) -> Window:
	"""Processors scale, crop and pad in many ways, so ramps of grey are sent through."""

	def through(levels: Any) -> np.ndarray:
		grey = np.broadcast_to(np.uint8(levels), (height, width))
		pixels = processor.pictures([Image.fromarray(grey.copy())]).feeds["pixel_values"]
		if pixels.ndim != 4:
			raise DataError("The model's processor cuts pictures up, so labels cannot follow them.")
		return pixels[0, 0].astype(float)

	black, white = through(0), through(255)
	kept, filled = [], []
	for axis, length in ((0, width), (1, height)):
		ramp = 255 * (np.arange(length) + 0.5) / length
		dither = np.linspace(0, 16, width + height - length, endpoint=False) % 1
		levels = np.add.outer(dither, ramp).clip(max=255)
		seen = through(levels.T if axis else levels) - black
		span = np.abs(white - black).sum(axis)
		inside = np.flatnonzero(span > span.max() / 2)
		middle = inside[len(inside) // 8 :][: len(inside) - len(inside) // 4]  # edges are blurred
		line = np.polyfit(middle + 0.5, seen.sum(axis)[middle] / span[middle] * length, 1)
		ends = np.array([inside[0], inside[-1] + 1])
		first, last = np.polyval(line, ends)
		is_whole = max(abs(first), abs(length - last)) < length / 255
		kept.append((0, length) if is_whole else (max(first, 0), min(last, length)))
		filled.append(ends.tolist())
	(left, right), (top, bottom) = kept
	(x0, x1), (y0, y1) = filled
	return Window((left, top, right, bottom), (x0, y0, x1, y1), (black.shape[1], black.shape[0]))
