"""The picture that a sample's boxes lie in."""

from typing import NamedTuple

import numpy as np

from workbench.data import Batch
from workbench.evaluation.look import channel_axis


class Frame(NamedTuple):
	"""Each is (width, height, width, height) in pixels, which scales corners from 0 to 1."""

	whole: np.ndarray
	#: Without the padding on the right and below.
	unpadded: np.ndarray


def picture_size(batch: Batch, picture: str | None) -> tuple[int, int]:
	"""Height and width; 1 and 1 for a model that takes no picture."""
	if picture is None:
		return 1, 1
	shape = batch.inputs[picture].shape
	return (shape[1], shape[2]) if channel_axis(shape) == 3 else (shape[2], shape[3])


def frames(batch: Batch, picture: str | None) -> list[Frame]:
	height, width = picture_size(batch, picture)
	whole = np.array([width, height] * 2, float)
	mask = batch.inputs.get("pixel_mask")
	if picture is None or mask is None or mask.ndim != 3 or len(mask) != batch.count:
		return [Frame(whole, whole)] * batch.count
	# As shares, since some exports take the mask at a smaller size than the picture.
	shares = np.stack([mask.any(axis).mean(axis=1) for axis in (1, 2, 1, 2)], axis=1)
	return [Frame(whole, whole * np.where(share > 0, share, 1)) for share in shares]
