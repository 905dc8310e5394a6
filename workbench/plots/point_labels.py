"""Where to write the names of a scatter plot's points."""

from typing import NamedTuple

import numpy as np

from .style import CHARACTER_PX, LINE_PX

#: Left, bottom, right and top, in pixels.
Box = tuple[float, float, float, float]
_BESIDE = {
	"middle right": (1, 0),
	"middle left": (-1, 0),
	"top center": (0, 1),
	"bottom center": (0, -1),
	"top right": (1, 1),
	"bottom right": (1, -1),
	"top left": (-1, 1),
	"bottom left": (-1, -1),
}
_MOST_LINES_AWAY = 9
#: A wider window moves the points apart, and leaves the labels their size.
_STRETCHES = np.array([1, 1.25, 1.6, 2.2])[:, None, None]
#: What a pixel of overlap costs, against one with a line; and what a pixel of leader costs.
_TEXT_COST, _LEADER_COST = 12, 0.7


class Place(NamedTuple):
	"""The middle of a label, in pixels from its point."""

	right: float
	up: float
	#: plotly's `textposition`; empty for a label so far away that it needs a leader line.
	side: str = ""


def label_places(
	pixels: dict[str, tuple[float, float]],
	lengths: dict[str, int],
	lines: list[Box],
	texts: list[Box],
	width: float,
	height: float,
) -> dict[str, Place]:
	"""Put each label where it covers the least of the rest, in a panel at least `width` wide."""
	beyond = [(-1e4, -1e4, 0, 1e4), (width, -1e4, 1e4, 1e4)]
	beyond += [(0, -1e4, width, 0), (0, height + 8, width, 1e4)]
	marks = [_around(x, y, [Place(0, 0)], 7, 7) for x, y in pixels.values()]
	fixed = np.concatenate([_stretched(beyond + texts), *marks], 1)
	places: dict[str, Place] = {}
	labels: dict[str, np.ndarray] = {}
	leaders: dict[str, np.ndarray] = {}
	# The later rounds move a label that took the only free side of a later point.
	for name, (x, y) in [*pixels.items()] * 3:
		half = CHARACTER_PX * lengths[name] / 2
		options = _options(half, x, width)
		boxes = _around(x, y, options, half, 7)
		ways = [
			_around(x, y, [Place(share * one.right, share * one.up) for one in options], 1, 2)
			for share in (0.3, 0.5, 0.7)
		]
		others = [box for other, box in labels.items() if other != name]
		crossed = [_stretched(lines), *(way for other, way in leaders.items() if other != name)]
		distances = np.array([0 if one.side else np.hypot(one.right, one.up) for one in options])
		costs = _TEXT_COST * _overlap(boxes, [fixed, *others]) + _overlap(boxes, crossed)
		costs += _LEADER_COST * distances
		costs += (distances > 0) * 2 * sum(_overlap(way, others) for way in ways if others)
		best = int(costs.argmin())
		places[name], labels[name] = options[best], boxes[:, [best]]
		leaders[name] = np.concatenate([way[:, [best]] for way in ways], 1)
	return places


def _options(half: float, x: float, width: float) -> list[Place]:
	beside = [Place(right * (half + 9), up * 15, side) for side, (right, up) in _BESIDE.items()]
	shifts = np.clip([0, half + 4, -half - 4], half - x, max(width - half, half) - x).tolist()
	heights = [way * LINE_PX * lines for lines in range(2, _MOST_LINES_AWAY) for way in (1, -1)]
	return beside + [Place(right, up) for up in heights for right in shifts]


def _around(x: float, y: float, places: list[Place], across: float, up: float) -> np.ndarray:
	"""(stretch, place, edge)"""
	boxes = np.array([(a - across, y + b - up, a + across, y + b + up) for a, b, _ in places])
	return boxes + _STRETCHES * (x, 0, x, 0)


def _stretched(boxes: list[Box]) -> np.ndarray:
	return np.reshape(boxes, (-1, 4)) * np.where([1, 0, 1, 0], _STRETCHES, 1)


def _overlap(boxes: np.ndarray, others: list[np.ndarray]) -> np.ndarray:
	"""The area that each of `boxes` shares with the others, at the worst stretch."""
	ours, theirs = boxes[:, :, None], np.concatenate(others, 1)[:, None]
	sides = np.minimum(ours[..., 2:], theirs[..., 2:]) - np.maximum(ours[..., :2], theirs[..., :2])
	return sides.clip(0).prod(3).sum(2).max(0)
