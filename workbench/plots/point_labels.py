"""Where to write the names of a scatter plot's points."""

import numpy as np

from workbench.plots.style import CHARACTER_PX

#: Left, bottom, right and top, in pixels.
Box = tuple[float, float, float, float]
_POSITIONS = {
    "middle right": (1, 0),
    "middle left": (-1, 0),
    "top center": (0, 1),
    "bottom center": (0, -1),
    "top right": (1, 1),
    "bottom right": (1, -1),
    "top left": (-1, 1),
    "bottom left": (-1, -1),
}


def label_positions(
    pixels: dict[str, tuple[float, float]],
    lengths: dict[str, int],
    lines: list[Box],
    width: float,
    height: float,
) -> dict[str, str]:
    """Put each label on the side of its point where it covers the least of the rest."""
    taken = [(x - 7, y - 7, x + 7, y + 7) for x, y in pixels.values()]
    taken += [(-1e4, -1e4, 0, 1e4), (width, -1e4, 1e4, 1e4)]
    taken += [(0, -1e4, width, 0), (0, height + 8, width, 1e4)]
    taken += lines
    positions: dict[str, str] = {}
    labels: dict[str, Box] = {}
    # The second round moves a label that took the only free side of a later point.
    for name, (x, y) in [*pixels.items()] * 2:
        half = CHARACTER_PX * lengths[name] / 2
        middles = {
            position: (x + right * (half + 9), y + up * 15)
            for position, (right, up) in _POSITIONS.items()
        }
        boxes = {side: (a - half, b - 7, a + half, b + 7) for side, (a, b) in middles.items()}
        others = [box for other, box in labels.items() if other != name]
        covered = {side: _overlap(box, taken + others) for side, box in boxes.items()}
        positions[name] = min(covered, key=covered.__getitem__)
        labels[name] = boxes[positions[name]]
    return positions


def _overlap(box: tuple[float, ...], others: list[Box]) -> float:
    edges = np.array(others)
    sides = np.minimum(edges[:, 2:], box[2:]) - np.maximum(edges[:, :2], box[:2])
    return float(sides.clip(0).prod(1).sum())
