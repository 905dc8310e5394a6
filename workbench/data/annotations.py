"""Labels that are matched to pictures by file name: COCO's boxes, and masks."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from os.path import commonprefix
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from workbench.errors import DataError
from workbench.files import user_path
from workbench.models import Model

from .folders import locate, visible_files
from .images import PICTURE_ERRORS, Window, upright
from .labels import class_numbers
from .raw import PICTURES, Raw, kind_of
from .sheets import listed, read_json

MAX_MASK_BYTES = 2**30
#: Each picture's file, its width and height, and where it lies in the input.
Placed = list[tuple[Path, tuple[int, int], Window]]


def _matched(placed: Placed, names: Sequence[Any], source: Path) -> list[int]:
	"""For each picture, the name that shares its stem and most of its folders."""

	def parts(name: Any) -> list[str]:
		composed = unicodedata.normalize("NFC", str(name).lower())  # as macOS may not store it
		stem = re.sub(r"([_-](mask|seg|label|gt))?\.\w+$", "", composed)
		return re.split(r"[/\\]", stem)[::-1]

	by_stem, found = defaultdict(list), []
	for at, name in enumerate(names):
		by_stem[parts(name)[0]].append(at)
	for file, _, _ in placed:
		own = parts(file)
		near = {at: len(commonprefix([own, parts(names[at])])) for at in by_stem[own[0]]}  # noqa: RUF071
		best = [at for at in near if near[at] == max(near.values())]
		if len(best) != 1:
			raise DataError(f"'{source}' needs one entry named as '{file}', and has {len(best)}.")
		found += best
	return found


def coco_in(source: Any) -> "Coco | None":
	if not isinstance(source, str | Path) or user_path(source).suffix.lower() != ".json":
		return None
	content = read_json(file := user_path(source))[0]
	return Coco(file, content) if isinstance(content, dict) and "images" in content else None


class Coco:
	def __init__(self, file: Path, content: dict[str, Any]) -> None:
		self._file, self._marks = file, defaultdict(list)
		try:
			self._names = [str(image["file_name"]) for image in content["images"]]
			self._images = [
				(str(one["id"]), [float(one.get(side) or 0) for side in ("width", "height")])
				for one in content["images"]
			]
			self._classes = {int(c["id"]): str(c["name"]) for c in content.get("categories", ())}
			for one in content["annotations"]:
				x, y, width, height = np.asarray_chkfinite(one["bbox"], float)
				mark = (x, y, x + width, y + height, int(one["category_id"]), one.get("iscrowd", 0))
				self._marks[str(one["image_id"])].append(list(map(float, mark)))
		except (KeyError, TypeError, ValueError, AttributeError) as error:
			cause = f"an entry has no {error}" if isinstance(error, KeyError) else error
			raise DataError(f"'{file}' is not in COCO's format for boxes: {cause}.") from error

	def raw(self) -> Raw:
		here, split = self._file.absolute().parent, self._file.stem.rpartition("_")[2]
		folders = [one / end for one in (here, here.parent) for end in ("", "images", split)]
		name, rows = self._names.__getitem__, range(len(self._names))
		return Raw(PICTURES, rows, lambda at: locate(name(at), folders), name, lambda: self._file)

	def boxes(self, model: Model, placed: Placed, notes: list[str]) -> list[dict[str, Any]]:
		"""In torchvision's form. What a crop leaves of a box is kept."""
		images = [self._images[at] for at in _matched(placed, self._names, self._file)]
		used = {int(mark[4]) for key, _ in images for mark in self._marks[key]}
		numbers = {number: number for number in used}
		if model.class_names:
			names = {number: self._classes.get(number, str(number)) for number in used}
			known = class_numbers(model, names.values())
			if unknown := sorted({*names.values()} - known.keys()):
				raise DataError(
					f"'{self._file}' has {listed(unknown)}, but the model's classes are "
					f"{listed(model.class_names)}. Rename them in the file."
				)
			numbers = {number: known[name] for number, name in names.items()}
		else:
			notes.append(
				"COCO's category ids were taken as the model's class numbers. If it counts "
				"otherwise, give its classes as wb.Task('detection', class_names=...)."
			)
		labels = []
		for (file, size, window), (key, drawn) in zip(placed, images, strict=True):
			marks = np.array(self._marks[key]).reshape(-1, 6)
			scale = _scale(file, size, drawn if all(drawn) else size, self._file)
			kept, filled = np.reshape(window.kept, (2, 2)), np.reshape(window.filled, (2, 2))
			shares = (marks[:, :4].reshape(-1, 2, 2) / scale - kept[0]) / (kept[1] - kept[0])
			corners = shares.clip(0, 1) * (filled[1] - filled[0]) + filled[0]
			seen = (corners[:, 1] > corners[:, 0]).all(axis=1)
			classes = np.array([numbers[int(one)] for one in marks[seen, 4]], np.int64)
			boxes = corners[seen].reshape(-1, 4)
			labels.append({"boxes": boxes, "labels": classes, "iscrowd": marks[seen, 5]})
		return labels


def _scale(file: Path, size: tuple[int, int], drawn: Sequence[float], source: Path) -> np.ndarray:
	"""A label may be drawn on a larger or smaller copy of its picture, but on no other shape."""
	scale = np.divide(drawn, size)
	if abs(scale[0] / scale[1] - 1) > 0.01 + 1 / min(*size, *drawn):
		raise DataError(
			f"'{file}' is {size[0]}×{size[1]} pixels, but '{source}' is for one of "
			f"{drawn[0]:g}×{drawn[1]:g}. Was one of them turned or cropped?"
		)
	return scale


def read_masks(folder: Path, placed: Placed) -> list[np.ndarray]:
	"""Padding is -1, which is not counted."""
	if sum(2 * window.size[0] * window.size[1] for _, _, window in placed) > MAX_MASK_BYTES:
		raise DataError("The masks would take over 1 GiB, the limit. Pass fewer pictures.")
	masks, found = [file for file in visible_files(folder) if kind_of(file) == PICTURES], []
	for (file, size, window), at in zip(placed, _matched(placed, masks, folder), strict=True):
		if file.samefile(masks[at]):
			raise DataError(f"The masks in '{folder}' are among the data. Pass only the pictures.")
		mask = _read_mask(masks[at])
		kept = np.multiply(window.kept, np.tile(_scale(file, size, mask.size, masks[at]), 2))
		left, top, right, bottom = window.filled
		box = tuple(np.minimum(kept.clip(0), mask.size * 2))
		found.append(np.full(window.size[::-1], -1, np.int16))
		found[-1][top:bottom, left:right] = mask.resize((right - left, bottom - top), Image.Resampling.NEAREST, box)
	return found


def _read_mask(file: Path) -> Image.Image:
	try:
		with Image.open(file) as stored:
			values = np.asarray(upright(stored))
			if stored.format == "JPEG":
				raise ValueError("JPEG blurs its class numbers")
		if values.ndim == 3:
			colours = values[..., : 1 if values.shape[2] == 2 else 3]
			if (colours != values[..., :1]).any():
				raise ValueError("it holds colours, and nothing says which class each is")
			values = values[..., 0]
	except PICTURE_ERRORS as error:
		raise DataError(f"Cannot read the mask '{file}': {error}. Save it as a grey or palette PNG.") from error
	return Image.fromarray(values.astype(np.int32).clip(max=2**15 - 1))
