"""The pictures on an exhibit's card: boxes, maps of classes, and differences."""

import base64
import colorsys
import html
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageColor, ImageFilter

from workbench.evaluation.vocabulary import NO_ANSWER

from . import picture_marks as marks
from .style import BROKEN, CHARACTER_PX, COLOURS, FONT, shorten

CHANGED = BROKEN
#: Up to this many pixels a side, each is drawn as a square.
COARSE = 128
_SIDE, _LABEL_PX, _LONGEST_LABEL = 400, 17, 24
_LOST, _GAINED, _KEPT = "#c62817", "#0b62c4", "#ffffff"


def boxed(picture: np.ndarray | None, boxes: Sequence[Sequence[Any]], *, gained: bool) -> str:
	"""The source of an `<img>`, which notebook viewers keep where they would strip inline SVG."""
	rows, columns = (3, 4) if picture is None else picture.shape[:2]
	width, height = (round(_SIDE * side / max(rows, columns)) for side in (columns, rows))
	parts = [marks.box(0, width, 0, height, "#59606a")]
	if picture is not None:
		parts.append(
			f'<image width="{width}" height="{height}" preserveAspectRatio="none" href="{marks.png_source(picture)}"/>'
		)
	labels: list[tuple[float, float, float]] = []
	# Those that changed go on top.
	for left, top, right, bottom, name, score, matched in sorted(boxes, key=lambda box: not box[6]):
		x, y = left * width, top * height
		frame = (
			f'<rect x="{x:.1f}" y="{y:.1f}" width="{(right - left) * width:.1f}" '
			f'height="{(bottom - top) * height:.1f}" fill="none"'
		)
		if matched:
			parts.append(f'{frame} stroke="#000" stroke-opacity=".5" stroke-width="2.5"/>')
			parts.append(f'{frame} stroke="{_KEPT}"/>')
			continue
		ink, sign, dashes = (_GAINED, "+", "none") if gained else (_LOST, "−", "7 4")
		parts.append(f'{frame} stroke="#fff" stroke-width="4.5"/>')
		parts.append(f'{frame} stroke="{ink}" stroke-width="3" stroke-dasharray="{dashes}"/>')
		words = f"{sign} {shorten(str(name), _LONGEST_LABEL)} {score:.0%}"
		parts.append(_label(words, x, y, ink, width, labels))
	svg = (
		f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
		f'viewBox="0 0 {width} {height}" font-family="{FONT}">{"".join(parts)}</svg>'
	)
	return "data:image/svg+xml;base64," + base64.b64encode(svg.encode()).decode()


def _label(words: str, x: float, y: float, ink: str, room: float, taken: list[tuple[float, float, float]]) -> str:
	"""Above a box's corner, but inside the picture, and below any label that is there."""
	length = CHARACTER_PX * len(words) + 12
	x, y = max(min(x - 1.5, room - length), 0), max(y - _LABEL_PX, 0)
	while any(x < end and start < x + length and abs(y - top) < _LABEL_PX for start, end, top in taken):
		y += _LABEL_PX
	taken.append((x, x + length, y))
	return marks.box(x, x + length, y, y + _LABEL_PX, ink) + marks.text(
		x + 4, y + _LABEL_PX / 2, html.escape(words), fill="#fff"
	)


def class_colours(numbers: Iterable[int]) -> dict[int, str]:
	"""Class 0, which is most often the background, is grey. None is near the red of a change."""
	colours = {NO_ANSWER: "#000000", 0: "#c9cdd3"}
	listed = [one for one in COLOURS if one not in ("#d55e00", "#cc6677")]
	for at, number in enumerate(sorted(set(numbers) - set(colours))):
		hue, light = 0.1 + 0.75 * (0.618 * at % 1), (0.3, 0.75, 0.5)[at % 3]
		mixed = "".join(f"{round(255 * one):02x}" for one in colorsys.hls_to_rgb(hue, light, 0.7))
		colours[number] = listed[at] if at < len(listed) else f"#{mixed}"
	return colours


def class_map(numbers: np.ndarray, colours: dict[int, str]) -> np.ndarray:
	present, positions = np.unique(numbers, return_inverse=True)
	palette = np.array([ImageColor.getrgb(colours[number]) for number in present], np.uint8)
	return palette[positions.reshape(numbers.shape)]


def marked(changed: np.ndarray, picture: np.ndarray | None) -> np.ndarray:
	"""The changed pixels on a dimmed copy of the input."""
	rows, columns = changed.shape
	pixels = np.full((rows, columns, 3), 30, np.uint8)
	if picture is not None:
		pixels += np.array(Image.fromarray(picture).convert("L").resize((columns, rows)))[..., None] // 3
	if max(rows, columns) > COARSE:  # one pixel would vanish when the page shrinks the map
		thick = Image.fromarray(changed.astype(np.uint8)).filter(ImageFilter.MaxFilter(3))
		changed = np.array(thick, bool)
	pixels[changed] = ImageColor.getrgb(CHANGED)
	return pixels


def difference(before: np.ndarray, after: np.ndarray) -> tuple[np.ndarray, int]:
	"""Each pixel's largest difference, and the factor that makes the largest of them white."""
	gaps = np.abs(after.astype(int) - before).max(2, keepdims=True)
	gain = 255 // max(int(gaps.max()), 1)
	return np.repeat(gaps * gain, 3, 2).astype(np.uint8), gain
