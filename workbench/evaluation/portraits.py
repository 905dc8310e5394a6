"""Samples as a person would know them: a small picture, or the text."""

import numpy as np
from PIL import Image

from workbench.data import Batch

from .look import channel_axis
from .scores import Portrait
from .vocabulary import Vocabulary

LARGE, SMALL = 320, 96
_CHARACTERS = 300


def portrait(batch: Batch, picture: str | None, tokens: str | None, vocabulary: Vocabulary, side: int) -> Portrait:
	"""Of the batch's first sample, from the inputs that hold its picture and its tokens."""
	found = Portrait()
	if picture and channel_axis(batch.inputs[picture].shape):
		found.picture = to_picture(batch.inputs[picture][0], side)
	if tokens:
		text = vocabulary.text(batch.inputs[tokens][0][real_tokens(batch, tokens)[0]])
		found.text = text[:_CHARACTERS] + "…" * (len(text) > _CHARACTERS)
	return found


def real_tokens(batch: Batch, name: str) -> np.ndarray:
	"""(samples, tokens), false at the padding of this input."""
	real = np.ones(batch.inputs[name].shape, bool)
	for _, mask in batch.layout.of_input[name].masked:
		if (found := batch.tokens(mask, len(real[0]))) is not None:
			real &= found
	return real


def to_picture(values: np.ndarray, side: int = LARGE, span: tuple[float, float] | None = None) -> np.ndarray:
	"""(height, width, 3) in bytes, stretched over `span`, or else over its own range."""
	values = np.nan_to_num(np.asarray(values, np.float32), posinf=0, neginf=0)
	if values.ndim == 2:
		values = values[..., None]
	elif channel_axis((1, *values.shape)) != 3:
		values = np.moveaxis(values[: 3 if len(values) == 3 else 1], 0, -1)
	low, high = span or (values.min(), values.max())
	pixels = np.clip((values - low) * (255 / ((high - low) or 1)), 0, 255).astype(np.uint8)
	image = Image.fromarray(np.broadcast_to(pixels, (*pixels.shape[:2], 3)))
	image.thumbnail((side, side))
	return np.array(image)


def resized(maps: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
	"""With its last axes at another size, by the nearest value."""
	for axis, size in enumerate(shape, maps.ndim - len(shape)):
		if size != maps.shape[axis]:
			maps = maps.take(((np.arange(size) + 0.5) * maps.shape[axis] / size).astype(int), axis)
	return maps
