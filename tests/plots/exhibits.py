"""A record for each kind of exhibit. The variant is "a:x", and `name` is a class, token or text."""

import numpy as np

import workbench as wb
from tests.plots.records import record_of
from workbench.evaluation.scores import Portrait

VARIANT = "a:x"


def pictures(count, height=16, width=16):
	return np.random.default_rng(0).random((count, 3, height, width), np.float32)


def logits(chances):
	return np.log(np.array(chances, "f"))


def classes(name="cat"):
	"""Sample 1 turns from `name` into "dog"."""
	before = logits([[0.1, 0.1, 0.8], [0.7, 0.2, 0.1]])
	after = logits([[0.1, 0.1, 0.8], [0.3, 0.6, 0.1]])
	task = wb.Task("classification", class_names=[name, "dog", "bird"])
	return record_of(before, {VARIANT: after}, task=task, inputs=pictures(2))


def tokens(name="cat"):
	"""At position 2 of sample 0, the answer turns from `name` into "dog"."""
	before, after = 9 * np.eye(3, dtype="f")[np.array([[[2, 2, 0, 2]], [[2, 2, 1, 2]]])]
	task = wb.Task("classification", class_names=[name, "dog", "bird"])
	return record_of(before, {VARIANT: after}, task=task, inputs=np.array([[5, 6, 7, 8]]))


def masks(name="cat"):
	"""Row 3 of the square of `name` turns into "dog"."""
	before = np.zeros((1, 16, 16), int)
	before[0, 3:9, 4:10] = 1
	after = before.copy()
	after[0, 3, 4:10] = 2
	before, after = (np.moveaxis(np.eye(4, dtype="f")[one], -1, 1) for one in (before, after))
	task = wb.Task("segmentation", class_names=["ground", name, "dog", "absent"])
	return record_of(before, {VARIANT: after}, task=task, inputs=pictures(1))


def boxes(name="cat"):
	"""A "bird" stays, `name` is lost in the top left, and "dog" is gained in the bottom right."""
	stays, nothing = [40, 8, 60, 24, 0.9, 2], [0] * 6
	before = np.array([[stays, [0, 0, 24, 32, 0.8, 0], nothing]], "f")
	after = np.array([[stays, [48, 32, 96, 64, 0.6, 1], nothing]], "f")
	task = wb.Task("detection", class_names=[name, "dog", "bird"])
	return record_of(before, {VARIANT: after}, task=task, inputs=pictures(1, 64, 96))


def images(name=""):
	"""The pixel at row 2 and column 5 turns from black to grey."""
	before = pictures(1)
	before[0, :, 2, 5] = 0
	after = before.copy()
	after[0, :, 2, 5] = 0.2
	return record_of(before, {VARIANT: after}, task="image", inputs=before)


def neighbours(name="cat"):
	"""Sample 0's nearest turns from 1 to 2. The text of sample 2 is `name`."""
	angles = np.array([[0, 0.1, -0.2, -0.25, 0.12], [-0.12, 0.1, -0.2, -0.25, 0.12]], "f")

	before, after = np.stack([np.cos(angles), np.sin(angles)], -1)
	record = record_of(before, {VARIANT: after}, task="embedding")
	texts = {"0": "the query", "1": "an old friend", "2": name}
	record.rows[VARIANT].scores.answers.portraits = {k: Portrait(text=v) for k, v in texts.items()}
	return record


KINDS = [classes, tokens, masks, boxes, images, neighbours]
