"""Which form a model's boxes have, and how strongly its outputs suggest a detector."""

import math
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from workbench.data.distance import is_discrete
from workbench.evaluation.look import Look

from .box_forms import (
	AS_GIVEN,
	SIGMOID,
	SOFTMAX,
	Columns,
	Form,
	Grid,
	Queries,
	Rows,
)
from .box_frames import picture_size
from .judge import LIKELY, SURE, Clue, are_whole

_BOXES, _SCORES, _CLASSES = "box", "logit|score|conf|prob", "label|class"
_SOFTMAX_MODELS = r"\b(Detr|Yolos|TableTransformer)For"
_STRIDES = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32))
#: YOLO's width for COCO's 80 classes, and whether it has an objectness.
_COCO_WIDTHS = {84: False, 85: True}
#: Coordinates from 0 to 1 overshoot at the picture's edge.
_LARGEST_RELATIVE = 2
_ROUNDING = 0.01


def find_form(look: Look, output: str) -> Form | None:
	"""The form that this output is a part of."""
	return next((form for form in _forms(look, output) if form and output in form.outputs), None)


def form_clue(look: Look, form: Form) -> Clue | None:
	if reason := _hard_evidence(look, form):
		return Clue(SURE + 1, f"{reason}: {form.words}")
	if look.picture_input is None or look.token_inputs:
		return None
	if isinstance(form, Rows) and not form.relative:
		return Clue(LIKELY, form.words)
	if isinstance(form, Grid):
		anchors = _shape(look, form.outputs[0])[form.anchors_last]
		is_softmax = any(_sum_to_one(look.outputs[form.outputs[0]], axis) for axis in (-1, -2))
		if anchors in _anchor_counts(look) and not is_softmax:
			# Pixels beside probabilities, at just that many places, are nothing else.
			strength = LIKELY if form.relative else SURE + 1
			return Clue(strength, f"{anchors:,} anchors fit the picture's size: {form.words}")
	return None


def _hard_evidence(look: Look, form: Form) -> str:
	if look.built_as("ObjectDetection"):
		return f"the model is a {look.model.architecture}"
	label = None if look.labels is None else look.labels[0]
	if isinstance(label, Mapping) and "boxes" in label:
		return "the labels are boxes"
	node = look.last_node(form.outputs[0])
	nodes = node.graph.all_nodes() if node is not None and node.graph is not None else ()
	if any(one.op_type == "NonMaxSuppression" or "NMS" in one.op_type for one in nodes):
		return "the graph holds non-maximum suppression"
	if look.picture_input is None or not isinstance(form, Queries | Columns):
		return ""
	boxes = form.outputs[isinstance(form, Queries)]
	if look.named(boxes, _BOXES):
		return "the outputs are named as a detector's"
	if isinstance(form, Queries) and look.last_op(boxes) == "Sigmoid" and not look.token_inputs:
		return "the outputs are shaped as DETR's"
	return ""


def _forms(look: Look, output: str) -> Iterator[Form | None]:
	floats = [name for name, values in look.outputs.items() if not is_discrete(values)]
	boxes = [name for name in floats if _shape(look, name)[-1:] == (4,)]
	boxes.sort(key=lambda name: look.last_op(name) != "Sigmoid")
	for name in [name for name in boxes if look.named(name, _BOXES)] or boxes:
		others = [other for other in look.outputs if other != name]
		yield _columns(look, name, others) or _queries(look, name, others)
	if output in floats and len(_shape(look, output)) == 2:
		yield _rows(look, output) or _grid(look, output)


def _queries(look: Look, boxes: str, others: list[str]) -> Queries | None:
	shape = _shape(look, boxes)
	fitting = [
		name
		for name in others
		if len(shape) == 2 and _shape(look, name)[:-1] == shape[:1]
		if look.outputs[name].size and not is_discrete(look.outputs[name])
	]
	# Hidden states have a row for each query too, but the boxes are computed from them.
	hidden = look.leads_to(boxes) if len(fitting) > 1 else set()
	name = _likeliest(look, sorted(fitting, key=hidden.__contains__), _SCORES)
	if name is None:
		return None
	table = _table(look, boxes)
	is_detr = look.built_as("ObjectDetection") or look.last_op(boxes) == "Sigmoid"
	centred = is_detr or look.named(boxes, "^pred_boxes$") or not _are_corners(table)
	if centred and (table[:, 2:] < 0).any():  # offsets from anchors that the graph does not hold
		return None
	activation, background = _activation(look, _table(look, name))
	return Queries(
		outputs=(name, boxes),
		relative=_are_relative(table),
		batchless=_is_batchless(look, boxes),
		centred=centred,
		nms=Queries.nms_for(centred),
		activation=activation,
		background=background,
	)


def _activation(look: Look, scores: np.ndarray) -> tuple[str, int | None]:
	"""With the column that stands for no object, which most queries choose."""
	columns, names = scores.shape[1], len(look.vocabulary.class_names)
	means = scores.sum(axis=0) / max(len(scores), 1)
	if len(scores) and _are_chances(scores):
		if columns == 1 or not _sum_to_one(scores, 1):
			return AS_GIVEN, None
		return AS_GIVEN, 0 if means[0] > means[-1] else -1
	if look.built_as("ObjectDetection"):
		softmax = look.built_as(_SOFTMAX_MODELS)
	elif columns - names in (0, 1) and names:
		softmax = columns > names
	elif columns > 1 and means.argmax() == 0 and means[0] > 0:
		return SOFTMAX, 0
	else:  # a sigmoid says "no object" with scores that are all negative
		softmax = columns > 1 and means.argmax() == columns - 1 and means[-1] > 0
	return (SOFTMAX, -1) if softmax else (SIGMOID, None)


def _columns(look: Look, boxes: str, others: list[str]) -> Columns | None:
	if len(shape := _shape(look, boxes)) > 2:
		return None
	numbers = {
		name: values[np.isfinite(values)]
		for name in others
		if (values := look.outputs[name]).dtype.kind in "iuf"
		if _shape(look, name) in (shape[:-1], (), (1,))
	}
	beside = [name for name in numbers if _shape(look, name) == shape[:-1]]
	chances = [n for n in beside if not is_discrete(numbers[n]) and _are_chances(numbers[n], -1)]
	scores = _likeliest(look, sorted(chances, key=lambda n: are_whole(numbers[n])), _SCORES)
	if scores is None or not _are_corners(table := _table(look, boxes)):
		return None
	whole = [name for name in numbers if name != scores and are_whole(numbers[name])]
	classes = _likeliest(look, [name for name in whole if name in beside], _CLASSES)
	counts = [n for n in whole if n != classes and math.prod(_shape(look, n)) == 1]
	count = _likeliest(look, [n for n in counts if look.named(n, "num|count|valid")], "")
	return Columns(
		outputs=tuple(filter(None, (boxes, scores, classes, count))),
		relative=_are_relative(table),
		batchless=_is_batchless(look, boxes),
		classes=classes,
		count=count,
		top_first=look.named(boxes, "^detection_boxes") and _are_relative(table),
	)


def _rows(look: Look, output: str) -> Rows | None:
	if _shape(look, output)[1] != 6:
		return None
	table = _table(look, output)
	if not (_are_corners(table) and _are_chances(table[:, 4], -1) and are_whole(table[:, 5])):
		return None
	relative = _are_relative(table[:, :4])
	return Rows(outputs=(output,), relative=relative, batchless=_is_batchless(look, output))


def _grid(look: Look, output: str) -> Grid | None:
	shape, counts = _shape(look, output), _anchor_counts(look)
	anchors_last = (shape[1] in counts, shape[1]) > (shape[0] in counts, shape[0])
	width = shape[not anchors_last]
	# The first values rule out nearly every other model, whose outputs may be very large.
	if width < 5 or not _are_chances(look.first[output][0, 4:64, 4:64]):
		return None
	table = _table(look, output, anchors_last)
	if not _are_chances(table[:, 4:]) or (table[:, 2:4] < 0).any():
		return None
	names = len(look.vocabulary.class_names)
	by_width = _COCO_WIDTHS | ({names + 4: False, names + 5: True} if names else {})
	objectness = width > 5 and by_width.get(width, not anchors_last)
	return Grid(
		outputs=(output,),
		relative=_are_relative(table[:, :2]),
		batchless=_is_batchless(look, output),
		nms=Grid.nms_for(objectness),
		anchors_last=anchors_last,
		objectness=objectness,
	)


def _anchor_counts(look: Look) -> set[int]:
	"""What YOLO's usual strides give on this picture, at one anchor a cell or three."""
	if look.picture_input is None:
		return set()
	height, width = picture_size(look.batch, look.picture_input)
	cells = [sum(-(-height // s) * -(-width // s) for s in strides) for strides in _STRIDES]
	return {count * each for count in cells for each in (1, 3)}


def _likeliest(look: Look, names: Iterable[str], pattern: str) -> str | None:
	return min(names, key=lambda n: (n != look.task.output, not look.named(n, pattern)), default=None)


def _shape(look: Look, output: str) -> tuple[int, ...]:
	"""Of one sample."""
	return look.first[output].shape[1:]


def _is_batchless(look: Look, output: str) -> bool:
	return output in look.first.whole or look.first[output].ndim < 3


def _table(look: Look, output: str, transposed: bool = False) -> np.ndarray:
	"""The finite rows of the first samples."""
	values = look.outputs[output].swapaxes(-1, -2) if transposed else look.outputs[output]
	table = values.reshape(-1, values.shape[-1]).astype(np.float32, copy=False)
	return table[np.isfinite(table).all(axis=1)]


def _are_chances(values: np.ndarray, padding: float = 0) -> bool:
	return not ((values < -_ROUNDING) & (values != padding) | (values > 1 + _ROUNDING)).any()


def _sum_to_one(values: np.ndarray, axis: int) -> bool:
	return bool(np.allclose(values.sum(axis, dtype=np.float32), 1, atol=_ROUNDING))


def _are_corners(table: np.ndarray) -> bool:
	"""A few faint boxes may be inside out."""
	return int((table[:, 2:4] < table[:, :2]).any(axis=1).sum()) <= len(table) // 20


def _are_relative(coordinates: np.ndarray) -> bool:
	return bool(0 < coordinates.max(initial=0) <= _LARGEST_RELATIVE)
