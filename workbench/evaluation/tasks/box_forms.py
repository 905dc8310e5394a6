"""The forms in which detectors give their boxes, and how each is decoded."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from workbench.models import Arrays

from .box_frames import Frame
from .boxes import Boxes, from_centres

#: What turns a query's numbers into the probability of each class.
SOFTMAX, SIGMOID, AS_GIVEN = "softmax", "sigmoid", "as given"
#: Ultralytics' limits: the boxes that enter NMS, those that leave it, and the least score in mAP.
_MOST_CANDIDATES, _MOST_KEPT, _FAINTEST = 30_000, 300, 0.001
#: The IoU above which NMS drops a box: YOLOv5's and SSD's, and YOLOv8's.
_OLDER_NMS, _NEWER_NMS = 0.45, 0.7


@dataclass(frozen=True, kw_only=True)
class Form(ABC):
	"""Its methods take the outputs of one sample."""

	outputs: tuple[str, ...]
	#: Whether coordinates run from 0 to 1, and not in pixels.
	relative: bool
	#: Whether the outputs lack an axis for the samples.
	batchless: bool = False

	@property
	@abstractmethod
	def words(self) -> str:
		"""How it reads the outputs, for a person to check."""

	@abstractmethod
	def candidates(self, outputs: Arrays, frame: Frame, floor: float) -> Boxes:
		"""Every box of every class that scores above `floor`, in pixels of the input."""

	def select(self, candidates: Boxes, outputs: Arrays) -> Boxes:
		"""Those that the model's usual post-processing keeps."""
		return candidates

	def class_count(self, outputs: Arrays) -> int | None:
		return None

	@property
	def faintest(self) -> float:
		"""The score from which a box enters mAP."""
		return 0.0

	@property
	def _unit(self) -> str:
		return "from 0 to 1" if self.relative else "in pixels"

	def _in_pixels(self, corners: np.ndarray, frame: Frame) -> np.ndarray:
		return corners * frame.unpadded if self.relative else corners


@dataclass(frozen=True, kw_only=True)
class Dense(Form):
	"""A box and a score for every class, at each query or anchor."""

	centred: bool = True
	#: The IoU of the NMS that it needs.
	nms: float | None = None

	@abstractmethod
	def _read(self, outputs: Arrays) -> tuple[np.ndarray, np.ndarray]:
		"""The boxes (slots, 4) and the probabilities (slots, classes)."""

	def candidates(self, outputs: Arrays, frame: Frame, floor: float) -> Boxes:
		boxes, chances = self._read(outputs)
		slots, classes = np.nonzero(chances > floor)
		if len(slots) > _MOST_CANDIDATES:
			best = np.sort(np.argsort(-chances[slots, classes], kind="stable")[:_MOST_CANDIDATES])
			slots, classes = slots[best], classes[best]
		boxes = boxes[slots].astype(np.float64)
		corners = self._in_pixels(from_centres(boxes) if self.centred else boxes, frame)
		return Boxes.ranked(corners, chances[slots, classes], classes, slots)

	def select(self, candidates: Boxes, outputs: Arrays) -> Boxes:
		found = candidates.best_of_each_slot()
		return found if self.nms is None else found.suppressed(self.nms, _MOST_KEPT)

	def class_count(self, outputs: Arrays) -> int:
		return self._read(outputs)[1].shape[1]

	@property
	def faintest(self) -> float:
		return 0.0 if self.nms is None else _FAINTEST

	@property
	def _box_words(self) -> str:
		nms = f", for NMS at an IoU of {self.nms}" if self.nms else ""
		return f"{'centres and sizes' if self.centred else 'corners'} {self._unit}{nms}"


@dataclass(frozen=True, kw_only=True)
class Queries(Dense):
	"""Class scores and boxes, in that order, as DETR gives them or SSD before its NMS."""

	activation: str
	#: The column that stands for no object: the first or the last.
	background: int | None = None

	@staticmethod
	def nms_for(centred: bool) -> float | None:
		"""DETR's family, which needs none, gives centres. Detectors with anchors give corners."""
		return None if centred else _OLDER_NMS

	@property
	def words(self) -> str:
		scores = "probabilities" if self.activation == AS_GIVEN else f"scores for a {self.activation}"
		if self.background is not None:
			scores += f", the {'last' if self.background else 'first'} for no object"
		first, second = self.outputs
		return f"'{first}' holds class {scores}, and '{second}' the boxes' {self._box_words}"

	def select(self, candidates: Boxes, outputs: Arrays) -> Boxes:
		if self.activation == SIGMOID and self.nms is None:  # a query may stand for two classes
			return candidates[: outputs[self.outputs[1]].size // 4]
		return super().select(candidates, outputs)

	def _read(self, outputs: Arrays) -> tuple[np.ndarray, np.ndarray]:
		scores, boxes = (_table(outputs[name]) for name in self.outputs)
		if self.activation == SOFTMAX:
			scores = np.exp(scores - scores.max(axis=1, keepdims=True))
			scores /= scores.sum(axis=1, keepdims=True)
		elif self.activation == SIGMOID:
			scores = 1 / (1 + np.exp(-scores))
		if self.background == 0:  # blanked, so that the classes keep their numbers
			scores = np.where(np.arange(scores.shape[1]) > 0, scores, 0)
		return boxes, scores[:, :-1] if self.background == -1 else scores


@dataclass(frozen=True, kw_only=True)
class Grid(Dense):
	"""YOLO's one tensor: for each anchor a box, perhaps an objectness, and the classes."""

	anchors_last: bool
	objectness: bool

	@staticmethod
	def nms_for(objectness: bool) -> float:
		return _OLDER_NMS if objectness else _NEWER_NMS

	@property
	def words(self) -> str:
		scores = "an objectness and class scores" if self.objectness else "class scores"
		return f"'{self.outputs[0]}' is laid out as YOLO's, with {scores} after {self._box_words}"

	def _read(self, outputs: Arrays) -> tuple[np.ndarray, np.ndarray]:
		table = _table(outputs[self.outputs[0]])
		table = table.T if self.anchors_last else table
		return table[:, :4], table[:, 5:] * table[:, 4:5] if self.objectness else table[:, 4:]


@dataclass(frozen=True, kw_only=True)
class Listed(Form):
	"""Boxes that the model has chosen itself, each with one score and one class."""

	@abstractmethod
	def _read(self, outputs: Arrays) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
		"""The corners, the scores and the classes."""

	def candidates(self, outputs: Arrays, frame: Frame, floor: float) -> Boxes:
		corners, scores, classes = self._read(outputs)
		classes = np.rint(np.nan_to_num(classes.astype(float), nan=-1, posinf=-1, neginf=-1))
		slots = np.flatnonzero((scores > floor) & (classes >= 0))  # padding has 0 or -1
		corners = self._in_pixels(corners[slots], frame)
		return Boxes.ranked(corners, scores[slots], classes[slots].astype(np.int64), slots)


@dataclass(frozen=True, kw_only=True)
class Rows(Listed):
	"""One tensor with six numbers a box, as YOLOv10 and end-to-end exports give."""

	@property
	def words(self) -> str:
		return f"each row of '{self.outputs[0]}' holds corners {self._unit}, a score and a class"

	def _read(self, outputs: Arrays) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
		table = _table(outputs[self.outputs[0]])
		return table[:, :4], table[:, 4], table[:, 5]


@dataclass(frozen=True, kw_only=True)
class Columns(Listed):
	"""The boxes and their scores, in that order, and perhaps their classes and their count."""

	classes: str | None = None
	count: str | None = None
	#: TensorFlow's order: top, left, bottom, right.
	top_first: bool = False

	@property
	def words(self) -> str:
		order = " (y before x)" * self.top_first
		parts = [f"'{self.outputs[0]}' holds corners {self._unit}{order}"]
		roles = {self.outputs[1]: "scores", self.classes: "classes", self.count: "number"}
		parts += [f"'{name}' their {role}" for name, role in roles.items() if name]
		return f"{', '.join(parts[:-1])} and {parts[-1]}"

	def _read(self, outputs: Arrays) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
		corners, scores = _table(outputs[self.outputs[0]]), outputs[self.outputs[1]].ravel()
		classes = outputs[self.classes].ravel() if self.classes else np.zeros(len(scores))
		count = min(len(corners), len(scores), len(classes))
		if self.count:
			count = int(np.clip(np.nan_to_num(float(outputs[self.count].item())), 0, count))
		corners = corners[:, [1, 0, 3, 2]] if self.top_first else corners
		return corners[:count], scores[:count].astype(np.float32), classes[:count]


def _table(values: np.ndarray) -> np.ndarray:
	return values.reshape(-1, values.shape[-1]).astype(np.float32, copy=False)
