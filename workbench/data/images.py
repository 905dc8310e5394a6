"""Pictures, prepared as a model wants them."""

import io
import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import KW_ONLY, MISSING, dataclass, fields
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from workbench.errors import DataError
from workbench.files import PathLike
from workbench.models import Arrays, Model, TensorSpec
from workbench.models.shapes import ShapeLike, check_elements, parse_shape

from .store import check_amount

IMAGE_SUFFIXES = frozenset(
	{".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff"} | {".webp"}
)
MAX_PIXELS = 80_000_000
PICTURE_ERRORS = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


@dataclass(frozen=True, repr=False)
class ImageFolder:
	"""Pictures in a folder. Its subfolders, if it has any, are the classes.

	Pixels are scaled to 0–1, and then become (pixel − mean) / std; an integer input gets 0–255.
	"""

	path: PathLike
	#: One length, or (height, width). By default it is the model's.
	size: int | ShapeLike | None = None
	mean: float | Sequence[float] = 0.0
	std: float | Sequence[float] = 1.0
	_: KW_ONLY
	#: The share of the shorter side that a crop at the centre keeps (ImageNet's rule is 0.875).
	#: None stretches the whole picture instead.
	crop: float | None = 1.0
	#: Blue, green, red, as OpenCV and Caffe order the channels.
	bgr: bool = False
	#: Read at most this many pictures, spread evenly over the folder.
	limit: int | None = None

	def height_and_width(self, default: tuple[int, int]) -> tuple[int, int]:
		if self.size is None:
			return default
		size = parse_shape([self.size] if isinstance(self.size, int | np.integer) else self.size)
		if len(size) not in (1, 2) or 0 in size:
			raise DataError(f"A picture's size is one length or (height, width), not {self.size}.")
		return size[0], size[-1]

	def _in_order(self, files: list[Path]) -> list[Path]:
		return files

	def __repr__(self) -> str:
		options = [
			f", {field.name}={getattr(self, field.name)!r}"
			for field in fields(self)
			if field.default is not MISSING and not np.array_equal(getattr(self, field.name), np.asarray(field.default))
		]
		return f"wb.ImageFolder({os.fspath(self.path)!r}{''.join(options)})"


class FolderByCharacters(ImageFolder):
	"""10.png comes before 2.png, as in a study that was saved without a layout."""

	def _in_order(self, files: list[Path]) -> list[Path]:
		return by_characters(files)


def by_characters(files: list[Path]) -> list[Path]:
	return sorted(files, key=lambda file: (file.parent.parts, file.name))


class Window(NamedTuple):
	"""Where a picture lies in the model's input. A box is (left, top, right, bottom)."""

	#: The part of the picture that is kept, in its own pixels.
	kept: tuple[float, float, float, float]
	#: The part of the input that it fills; the rest is padding.
	filled: tuple[int, int, int, int]
	#: The input's width and height.
	size: tuple[int, int]


class Pictures:
	"""Prepares pictures for one model, by the settings of an `ImageFolder`."""

	def __init__(self, folder: ImageFolder, model: Model, count: int) -> None:
		self._folder, self._spec = folder, _image_input(model)
		self.notes: list[str] = []
		self._channels, self._channel_axis, self._size = self._geometry(model)
		self._mean, self._std = self._per_channel("mean"), self._per_channel("std")
		if not self._std.all() or not 0 < (1 if folder.crop is None else folder.crop) <= 1:
			raise DataError(f"{folder!r} needs a `std` that is not 0, and a `crop` in (0, 1].")
		pixels = self._channels * self._size[0] * self._size[1]
		check_amount(count, count * pixels * self._spec.dtype.itemsize)
		if self._spec.dtype.kind not in "iu" and not self._mean.any() and (self._std == 1).all():
			self.notes.append(
				"Pixels were scaled to 0–1. If the model was trained on normalised pictures, "
				"pass `wb.ImageFolder(path, mean=, std=)`."
			)

	def feeds(self, image: Image.Image) -> Arrays:
		image, size, crop = (
			image.convert(_MODES[self._channels]),
			self._size[::-1],
			self._folder.crop,
		)
		if crop is None:
			image = image.resize(size, Image.Resampling.BILINEAR)
		else:
			image = ImageOps.fit(image, size, Image.Resampling.BILINEAR, (1 - crop) / 2)
		pixels = np.asarray(image).reshape(*self._size, self._channels)
		if self._folder.bgr and self._channels == 3:
			pixels = pixels[..., ::-1]
		if self._spec.dtype.kind not in "iu":
			pixels = ((pixels / np.float32(255) - self._mean) / self._std).astype(self._spec.dtype)
		pixels = np.moveaxis(pixels, -1, self._channel_axis)
		return {self._spec.name: pixels[None] if len(self._spec.shape or ()) == 4 else pixels}

	def _geometry(self, model: Model) -> tuple[int, int, tuple[int, int]]:
		declared = (self._spec.shape or ())[-3:]
		axis = -1 if declared[0] not in _MODES and declared[-1] in _MODES else 0
		channels = declared[axis] if isinstance(declared[axis], int) else 3
		if channels not in _MODES:
			raise DataError(f"Input {self._spec!r} does not have the 1, 3 or 4 channels of a picture.")
		plane = slice(0, 2) if axis else slice(1, 3)
		usual: Any = declared[plane]
		if not all(isinstance(length, int) for length in usual):
			usual = model.example[self._spec.name].shape[-3:][plane] if model.example else (224, 224)
			if self._folder.size is None:
				self.notes.append(f"The model takes any size; pictures were scaled to {usual}.")
		size = self._folder.height_and_width(usual)
		check_elements((int(channels), *size))
		return int(channels), axis, size

	def _per_channel(self, option: str) -> np.ndarray:
		values = np.asarray(getattr(self._folder, option), np.float32).reshape(-1)
		if len(values) not in (1, self._channels):
			raise DataError(
				f"`{option}` has {len(values)} values, but input {self._spec.name!r} has {self._channels} channel(s)."
			)
		return values

	def window(self, width: int, height: int) -> Window:
		"""What `feeds` keeps of a picture of this size."""
		crop, (rows, columns) = self._folder.crop, self._size
		if crop is None:
			return Window((0, 0, width, height), (0, 0, columns, rows), (columns, rows))
		scale = crop * min(width / columns, height / rows)
		left, top = (width - scale * columns) / 2, (height - scale * rows) / 2
		kept = (left, top, width - left, height - top)
		return Window(kept, (0, 0, columns, rows), (columns, rows))


def open_picture(given: Any) -> Image.Image:
	"""A file, its bytes or a PIL image: upright, and with 8 bits a channel."""
	try:
		with ExitStack() as opened:
			stored = given
			if not isinstance(given, Image.Image):
				file = io.BytesIO(given) if isinstance(given, bytes) else given
				stored = opened.enter_context(Image.open(file))
			image = upright(stored)
			if image.mode == "F" or (image.mode == "I" and stored.format == "TIFF"):
				raise ValueError(
					"it holds 32-bit or signed numbers, so nothing says which is white. Such "
					"pictures can be passed as arrays"
				)
		if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip
			image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
		return image.convert("RGBA") if image.mode == "P" else image
	except PICTURE_ERRORS as error:
		name = f"the picture '{given}'" if isinstance(given, Path) else "a picture"
		raise DataError(f"Cannot read {name}: {error}. Remove or replace it.") from error


def upright(stored: Image.Image) -> Image.Image:
	if stored.width * stored.height > MAX_PIXELS:
		raise ValueError(f"it has over {MAX_PIXELS:,} pixels, which is the limit")
	return ImageOps.exif_transpose(stored)


def _image_input(model: Model) -> TensorSpec:
	if len(model.inputs) != 1 or len(model.inputs[0].shape or ()) not in (3, 4):
		raise DataError(
			"Pictures can feed a model whose one input has channels, height and width, but this "
			f"one takes {', '.join(map(repr, model.inputs))}. Pass arrays by input name."
		)
	return model.inputs[0]
