"""A picture's true boxes, and COCO's mean average precision against them."""

import contextlib
import io
import math
import threading
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from workbench.data.labels import check_classes
from workbench.errors import TaskError

from .box_frames import Frame
from .boxes import Boxes, from_centres
from .judge import are_whole

WANTED = (
	"a dict for each sample: `boxes` as (left, top, right, bottom) in pixels of the model's input "
	"with `labels`, or `boxes` as (centre x, centre y, width, height) from 0 to 1 with "
	"`class_labels`"
)
_LARGEST_RELATIVE = 1.01
#: pycocotools prints, and two threads that each swap `sys.stdout` could leave it swapped.
_QUIET = threading.Lock()


class Truth(NamedTuple):
	#: In pixels of the input.
	corners: np.ndarray
	classes: np.ndarray
	crowds: np.ndarray


def read_truth(label: Mapping[str, Any], frame: Frame, sample: int, classes: int | None) -> Truth:
	"""From torchvision's form of a label, or from that of transformers' image processors."""

	def refusal(fault: str) -> TaskError:
		return TaskError(f"The label of sample {sample} {fault}, but detection needs {WANTED}.")

	centred = "class_labels" in label
	key = "class_labels" if centred else "labels"
	if "boxes" not in label or key not in label:
		raise refusal(f"has the keys {list(label)}")
	boxes, numbers = np.asarray(label["boxes"]), np.ravel(label[key])
	crowds = np.ravel(label.get("iscrowd", np.zeros(len(numbers))))
	if boxes.size != 4 * len(numbers) or (boxes.size and boxes.shape[-1] != 4):
		raise refusal(f"has `boxes` of shape {boxes.shape} and {len(numbers)} `{key}`")
	if len(crowds) != len(numbers):
		raise refusal(f"has {len(numbers)} boxes and {len(crowds)} values in `iscrowd`")
	if numbers.dtype.kind not in "iuf" or not are_whole(numbers):
		raise refusal(f"has `{key}` that are no class numbers")
	if boxes.dtype.kind not in "iuf" or not np.isfinite(boxes).all():
		raise refusal("has `boxes` that are not finite numbers")
	corners = boxes.reshape(-1, 4).astype(np.float64)
	is_small = corners.max(initial=0) <= _LARGEST_RELATIVE
	if centred:
		if not is_small:
			raise refusal(f"has `class_labels`, and `boxes` that reach {corners.max():g}")
		# A processor that pads scales the boxes to the padded picture, and gives that `size`.
		size = np.ravel(label.get("size", ()))
		scale = np.tile(size[::-1], 2) if len(size) == 2 and frame.whole[0] > 1 else frame.unpadded
		corners = from_centres(corners) * scale
	elif is_small and len(corners) and frame.whole[0] > 1:
		raise refusal("has `labels`, and `boxes` that lie within one pixel")
	if (corners[:, 2:] < corners[:, :2]).any():
		raise refusal("has a box that ends before it begins")
	if classes:
		check_classes(numbers.astype(np.int64), classes)
	return Truth(corners, numbers.astype(np.int64), crowds.astype(bool))


def mean_average_precision(pictures: Sequence[tuple[Truth, Boxes]]) -> float:
	"""Over IoUs from 0.5 to 0.95. NaN if no picture has a true box."""
	from pycocotools.coco import COCO
	from pycocotools.cocoeval import COCOeval

	classes = sorted({int(number) for truth, _ in pictures for number in truth.classes})
	if not classes:
		return math.nan

	def data_set(key: str, sides: list[tuple[np.ndarray, np.ndarray, np.ndarray]]) -> Any:
		rows = [
			{
				"image_id": at,
				"category_id": number,
				"bbox": box,
				"area": box[2] * box[3],
				key: value,
			}
			for at, (corners, numbers, values) in enumerate(sides)
			for box, number, value in zip(_with_sizes(corners).tolist(), numbers.tolist(), values.tolist(), strict=True)
		]
		found = COCO()
		found.dataset = {
			"images": [{"id": at} for at in range(len(sides))],
			"categories": [{"id": number} for number in classes],
			"annotations": [row | {"id": at} for at, row in enumerate(rows, 1)],  # 0 is "no match"
		}
		found.createIndex()
		return found

	with _QUIET, contextlib.redirect_stdout(io.StringIO()):
		truths = data_set("iscrowd", [truth for truth, _ in pictures])
		found = data_set("score", [(b.corners, b.classes, b.scores) for _, b in pictures])
		evaluation = COCOeval(truths, found, "bbox")
		# The first of COCO's twelve figures needs one range of areas and one limit.
		settings = evaluation.params
		settings.areaRng, settings.maxDets = settings.areaRng[:1], settings.maxDets[-1:]
		evaluation.evaluate()
		evaluation.accumulate()
	precision = evaluation.eval["precision"]
	return float(precision[precision >= 0].mean()) if (precision >= 0).any() else math.nan


def _with_sizes(corners: np.ndarray) -> np.ndarray:
	return np.hstack([corners[:, :2], np.maximum(corners[:, 2:] - corners[:, :2], 0)])
