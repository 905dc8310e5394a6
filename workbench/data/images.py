"""A folder of pictures, prepared as a model wants them."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, MISSING, dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from workbench.data.labels import class_count
from workbench.data.store import check_amount
from workbench.errors import DataError
from workbench.files import PathLike, user_path
from workbench.models import Model, TensorSpec
from workbench.models.shapes import ShapeLike, check_elements, parse_shape

IMAGE_SUFFIXES = frozenset(
	[
		".avif",
		".bmp",
		".gif",
		".jfif",
		".jpeg",
		".jpg",
		".pgm",
		".png",
		".ppm",
		".tif",
		".tiff",
		".webp",
	]
)
MAX_PIXELS = 80_000_000
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_SPLIT = re.compile(r"(train(ing)?|val(id(ation)?)?|test(ing)?|dev|eval)[_\d-]*", re.IGNORECASE)
_CLUTTER = ("__macosx", "thumbs.db", "desktop.ini")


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
			if field.default is not MISSING
			and not np.array_equal(getattr(self, field.name), np.asarray(field.default))
		]
		return f"wb.ImageFolder({os.fspath(self.path)!r}{''.join(options)})"


class FolderByCharacters(ImageFolder):
	"""10.png comes before 2.png, as in a study that was saved without a layout."""

	def _in_order(self, files: list[Path]) -> list[Path]:
		return by_characters(files)


def by_characters(files: list[Path]) -> list[Path]:
	return sorted(files, key=lambda file: (file.parent.parts, file.name))


class Pictures:
	"""The pictures of an `ImageFolder` for one model: one array each, with a batch axis."""

	def __init__(self, folder: ImageFolder, model: Model) -> None:
		self._folder, self._root = folder, user_path(folder.path)
		self._spec = _image_input(model)
		self.notes: list[str] = []
		self._class_depth = 0
		self._files = self._list_files()
		self._channels, self._channel_axis, self._size = self._geometry(model)
		self._mean, self._std = self._per_channel("mean"), self._per_channel("std")
		if not self._std.all() or not 0 < (1 if folder.crop is None else folder.crop) <= 1:
			raise DataError(f"{folder!r} needs a `std` that is not 0, and a `crop` in (0, 1].")
		count, pixels = len(self._files), self._channels * self._size[0] * self._size[1]
		check_amount(count, count * pixels * self._spec.dtype.itemsize)
		self.labels, self.class_names = self._classes(model)
		if self._spec.dtype.kind not in "iu" and not self._mean.any() and (self._std == 1).all():
			self.notes.append(
				"Pixels were scaled to 0–1. If the model was trained on normalised pictures, "
				"pass `wb.ImageFolder(path, mean=, std=)`."
			)

	def __iter__(self) -> Iterator[np.ndarray]:
		for file in self._files:
			pixels = self._read(file).reshape(*self._size, self._channels)
			if self._folder.bgr and self._channels == 3:
				pixels = pixels[..., ::-1]
			if self._spec.dtype.kind not in "iu":
				pixels = ((pixels / np.float32(255) - self._mean) / self._std).astype(
					self._spec.dtype
				)
			pixels = np.moveaxis(pixels, -1, self._channel_axis)
			yield pixels[None] if len(self._spec.shape or ()) == 4 else pixels

	def _list_files(self) -> list[Path]:
		if not self._root.exists():
			raise DataError(f"There is no folder '{self._root}'.")
		found = [self._root] if self._root.is_file() else visible_files(self._root)
		files = self._folder._in_order([f for f in found if f.suffix.lower() in IMAGE_SUFFIXES])
		others = sorted({file.suffix or file.name for file in set(found) - set(files)})
		if not files:
			held = f", only {', '.join(others[:5])} files" if others else ""
			raise DataError(f"'{self._root}' holds no JPEG, PNG or other pictures{held}.")
		if others:
			skipped = len(found) - len(files)
			self.notes.append(f"Skipped {skipped} that are not pictures: {', '.join(others[:5])}.")
		limit = len(files) if self._folder.limit is None else self._folder.limit
		if limit < 1:
			raise DataError(f"{self._folder!r} needs a `limit` of at least 1.")
		self._class_depth = self._depth_of_classes(files)
		self._subfolders = sorted({self._subfolder(file) for file in files})
		count = min(limit, len(files))
		return [files[at * len(files) // count] for at in range(count)]

	def _depth_of_classes(self, files: list[Path]) -> int:
		"""1 where the subfolders are parts of a data set, each with its own class folders."""
		parts = sorted({self._subfolder(file) for file in files})
		if not all(_SPLIT.fullmatch(name) for name in parts):
			return 0
		self.notes.append(
			f"The folders {', '.join(parts)} are parts of a data set, not classes, and all were "
			"read. To study one part, pass its folder."
		)
		return 1

	def _subfolder(self, file: Path) -> str:
		folders = file.relative_to(self._root).parts[:-1]
		return "".join(folders[self._class_depth :][:1])

	def _geometry(self, model: Model) -> tuple[int, int, tuple[int, int]]:
		declared = (self._spec.shape or ())[-3:]
		axis = -1 if declared[0] not in _MODES and declared[-1] in _MODES else 0
		channels = declared[axis] if isinstance(declared[axis], int) else 3
		if channels not in _MODES:
			raise DataError(
				f"Input {self._spec!r} does not have the 1, 3 or 4 channels of a picture."
			)
		plane = slice(0, 2) if axis else slice(1, 3)
		usual: Any = declared[plane]
		if not all(isinstance(length, int) for length in usual):
			usual = (
				model.example[self._spec.name].shape[-3:][plane] if model.example else (224, 224)
			)
			if self._folder.size is None:
				self.notes.append(f"The model takes any size; pictures were scaled to {usual}.")
		size = self._folder.height_and_width(usual)
		check_elements((int(channels), *size))
		return int(channels), axis, size

	def _per_channel(self, option: str) -> np.ndarray:
		values = np.asarray(getattr(self._folder, option), np.float32).reshape(-1)
		if len(values) not in (1, self._channels):
			raise DataError(
				f"`{option}` has {len(values)} values, but input {self._spec.name!r} has "
				f"{self._channels} channel(s)."
			)
		return values

	def _classes(self, model: Model) -> tuple[np.ndarray | None, tuple[str, ...] | None]:
		names, classes = self._subfolders, class_count(model)
		if "" in names and len(names) > 1:
			self.notes.append("Some pictures lie outside the subfolders, so none has a label.")
		if "" in names:
			return None, None
		known = [_plain(name) for name in model.class_names or ()]
		class_names = model.class_names
		if all(_plain(name) in known for name in names):
			numbers = [known.index(_plain(name)) for name in names]
		elif all(name.isdecimal() and int(name) < (classes or np.inf) for name in names):
			numbers = [int(name) for name in names]
		elif len(names) == 1 or len(names) > (classes or np.inf):
			self.notes.append("The subfolders are not the model's classes, so there are no labels.")
			return None, None
		else:
			numbers, class_names = list(range(len(names))), tuple(names)
			if classes not in (None, len(names)):
				self.notes.append(
					f"The {len(names)} subfolders were taken, in order, as the first of the "
					f"model's {classes} classes. If they are not, accuracy means nothing: name "
					"each by its class number."
				)
		number = dict(zip(names, numbers, strict=True))
		return np.array([number[self._subfolder(file)] for file in self._files]), class_names

	def _read(self, file: Path) -> np.ndarray:
		try:
			with Image.open(file) as stored:
				if stored.width * stored.height > MAX_PIXELS:
					raise ValueError(f"it has over {MAX_PIXELS:,} pixels, which is the limit")
				image = ImageOps.exif_transpose(stored)
				if image.mode == "F" or (image.mode == "I" and stored.format == "TIFF"):
					raise ValueError(
						"it holds 32-bit or signed numbers, so nothing says which is white. Such "
						"pictures can be passed as arrays"
					)
				if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip
					image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
				if image.mode == "P":
					image = image.convert("RGBA")
				image = image.convert(_MODES[self._channels])
		except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
			raise DataError(
				f"Cannot read the picture '{file}': {error}. Remove or replace it."
			) from error
		size, crop = self._size[::-1], self._folder.crop
		if crop is None:
			return np.asarray(image.resize(size, Image.Resampling.BILINEAR))
		return np.asarray(ImageOps.fit(image, size, Image.Resampling.BILINEAR, (1 - crop) / 2))


def visible_files(folder: Path) -> list[Path]:
	"""The files under `folder`, in order, without those that systems and tools leave behind."""
	found, seen = [], set()
	for parent, folders, files in os.walk(folder, followlinks=True):
		real = Path(parent).resolve()
		if real in seen:  # a link back up
			folders.clear()
			continue
		seen.add(real)
		folders[:] = sorted(filter(_is_visible, folders), key=_natural)
		found += [Path(parent, name) for name in sorted(filter(_is_visible, files), key=_natural)]
		check_amount(len(found), 0)
	return found


def _natural(name: str) -> tuple[list[str | int], str]:
	"""A key by which 10.png follows 9.png."""
	parts = re.split(r"([0-9]+)", name)
	return [int(part) if at % 2 else part for at, part in enumerate(parts)], name


def _is_visible(name: str) -> bool:
	return not name.startswith(".") and name.lower() not in _CLUTTER


def _plain(name: str) -> str:
	return re.sub(r"[\W_]+", "", name.lower())


def _image_input(model: Model) -> TensorSpec:
	if len(model.inputs) != 1 or len(model.inputs[0].shape or ()) not in (3, 4):
		raise DataError(
			"Pictures can feed a model whose one input has channels, height and width, but this "
			f"one takes {', '.join(map(repr, model.inputs))}. Pass arrays by input name."
		)
	return model.inputs[0]
