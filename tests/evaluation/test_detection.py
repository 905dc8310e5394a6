"""Each model here looks its answers up by the picture's brightness, and so does its reference."""

import contextlib
import io
import subprocess
import sys

import numpy as np
import onnx
import pandas as pd
import pytest

import workbench as wb
from tests.graphs import model_from_text
from workbench.errors import DataError, TaskError
from workbench.evaluation.tasks.box_matching import soft_mismatch
from workbench.evaluation.tasks.boxes import Boxes

VARIANT = "ort:fp32"
HEIGHT, WIDTH = 64, 96
PIXELS = np.array([WIDTH, HEIGHT] * 2)
#: Strides of 8, 16 and 32 give this many cells.
CELLS = 8 * 12 + 4 * 6 + 2 * 3
CLASSES = 3
A, B, C = (6, 8, 30, 24), (48, 8, 72, 40), (12, 40, 36, 56)

# A scene lists (corners in pixels, class, score).
BEFORE = [
	[(A, 0, 0.9), (B, 1, 0.8)],
	[(A, 0, 0.9), (B, 1, 0.55)],
	[(C, 2, 0.45)],
	[(A, 1, 0.7)],
	[],
]
AFTER = [
	[(B, 1, 0.95), ((7, 8, 31, 24), 0, 0.6)],
	[(A, 0, 0.9), (B, 1, 0.4)],
	[(C, 2, 0.6)],
	[(A, 2, 0.7)],
	[],
]
#: Five boxes on each side, of which three have a match.
HARM = 1 - 2 * 3 / (5 + 5)


def centres(corners):
	left, top, right, bottom = corners
	return np.array([(left + right) / 2, (top + bottom) / 2, right - left, bottom - top])


def detr(scenes, queries=8):
	chances = np.full((len(scenes), queries, CLASSES + 1), 1e-4)
	boxes = np.full((len(scenes), queries, 4), 0.1)
	for at, scene in enumerate(scenes):
		for query, (corners, number, score) in enumerate(scene):
			chances[at, query, number], boxes[at, query] = score, centres(corners) / PIXELS
	chances[..., -1] = 1 - chances[..., :-1].sum(-1)
	return {"logits": np.log(chances) + 5, "pred_boxes": boxes}


def sigmoid_detr(scenes):
	found = detr(scenes)
	chances = np.exp(found["logits"][..., :-1] - 5)
	return found | {"logits": np.log(chances / (1 - chances))}


def anchored(scenes, anchors):
	"""Each object is seen by two anchors, so that it counts twice without NMS."""
	table = np.zeros((len(scenes), anchors, 4 + CLASSES))
	table[..., :4] = 20
	for at, scene in enumerate(scenes):
		for slot, (corners, number, score) in enumerate(scene):
			for twin in (0, 1):
				table[at, 2 * slot + twin, :4] = centres(corners) + twin / 2
				table[at, 2 * slot + twin, 4 + number] = score - twin / 50
	return table


def yolo8(scenes):
	return {"output0": anchored(scenes, CELLS).transpose(0, 2, 1)}


def yolo5(scenes):
	table = anchored(scenes, 3 * CELLS)
	objectness = np.sqrt(table[..., 4:].max(-1, keepdims=True))
	return {"output0": np.dstack([table[..., :4], objectness, np.sqrt(table[..., 4:]) + 1e-9])}


def ssd(scenes):
	table = anchored(scenes, 40)
	halves = table[..., 2:4] / 2
	corners = np.dstack([table[..., :2] - halves, table[..., :2] + halves])
	return {"boxes": corners / PIXELS, "scores": table[..., 4:]}


def yolo10(scenes, rows=5):
	table = np.zeros((len(scenes), rows, 6))
	for at, scene in enumerate(scenes):
		for row, (corners, number, score) in enumerate(scene):
			table[at, row] = (*corners, score, number)
	return {"output0": table}


def counted(scenes):
	"""Rows past the count hold stale boxes, as TensorRT's NMS may leave them."""
	table = yolo10([[*scene, (C, 0, 0.99)] for scene in scenes])["output0"]
	return {
		"num_dets": np.array([[len(scene)] for scene in scenes]),
		"det_boxes": table[..., :4],
		"det_scores": table[..., 4],
		"det_classes": table[..., 5].astype(np.int64),
	}


def tensorflow(scenes):
	table = yolo10(scenes)["output0"]
	return {
		"detection_boxes": (table[..., :4] / PIXELS)[..., [1, 0, 3, 2]],
		"detection_classes": table[..., 5],
		"detection_scores": table[..., 4],
		"num_detections": np.array([float(len(scene)) for scene in scenes]),
	}


FORMS = [detr, sigmoid_detr, yolo8, yolo5, ssd, yolo10, counted, tensorflow]


def typed(tables):
	return {n: a.astype("f") if a.dtype.kind == "f" else a for n, a in tables.items()}


def pictures(count):
	return np.arange(count, dtype="f").reshape(-1, 1, 1, 1) * np.ones((3, HEIGHT, WIDTH), "f")


def looking_up(tables, batch="N", masked=False):
	tables = typed(tables)
	outputs = ", ".join(
		f"{'float' if a.dtype.kind == 'f' else 'int64'}[{','.join(map(str, (batch, *a.shape[1:])))}] {name}"
		for name, a in tables.items()
	)
	gathers = "\n".join(f"{name} = Gather({name}_table, which)" for name in tables)
	mask = f", int64[{batch},{HEIGHT},{WIDTH}] pixel_mask" * masked
	return model_from_text(
		f"""g (float[{batch},3,{HEIGHT},{WIDTH}] x{mask}) => ({outputs}) {{
            brightest = ReduceMax<keepdims=0>(x, axes)
            number = Cast<to=7>(brightest)
            which = Mod(number, count)
            {gathers}
        }}""",
		axes=np.array([1, 2, 3]),
		count=np.array(len(next(iter(tables.values())))),
		**{f"{name}_table": array for name, array in tables.items()},
	)


def compare(model, variant=VARIANT, **options):
	return wb.compare(model, [variant], latency=False, progress=False, **options)


def study_of(before, after, batch="N", mask=None, **options):
	before, count = typed(before), len(next(iter(before.values())))

	def reference(x, pixel_mask=None):
		return {n: table[x.max((1, 2, 3)).astype(int) % count] for n, table in before.items()}

	data = {"x": pictures(count)} | ({} if mask is None else {"pixel_mask": mask})
	model = looking_up(after, batch, mask is not None)
	return compare(model, data=data, reference=reference, **options)


def row(study):
	return study.table().loc[VARIANT]


def answers(study):
	return study.record.row(VARIANT).scores.answers


def changed(study):
	table = study.changes(VARIANT)[["sample", "change", "before", "after"]]
	return [tuple(None if pd.isna(one) else one for one in change) for change in table.to_numpy()]


@pytest.mark.parametrize("form", FORMS)
def test_every_form_is_inferred_and_gives_the_same_changes(form):
	study = study_of(form(BEFORE), form(AFTER))
	assert study.task.name == "detection"
	assert set(study.record.task.outputs) == set(form(BEFORE))
	assert row(study).harm == pytest.approx(HARM)
	assert row(study).harm_low < HARM < row(study).harm_high
	assert changed(study) == [(1, "lost", 1, None), (2, "gained", None, 2), (3, "relabelled", 1, 2)]
	lost = study.changes(VARIANT).iloc[0]
	assert [lost.score_before, lost.score_after] == pytest.approx([0.55, 0.4], abs=1e-3)
	edges = lost[["left", "top", "right", "bottom"]].tolist()
	assert edges == pytest.approx(B / PIXELS, abs=1e-5)


def test_the_threshold_and_the_class_names_are_the_users():
	task = wb.Task("detection", threshold=0.3, class_names=["cat", "dog", "bird"])
	study = study_of(detr(BEFORE), detr(AFTER), task=task)
	assert row(study).harm == pytest.approx(1 - 2 * 5 / (6 + 6))
	assert changed(study) == [(3, "relabelled", "dog", "bird")]


def test_the_number_of_class_names_settles_whether_there_is_an_objectness():
	before, after = ({"output0": anchored(scenes, CELLS)} for scenes in (BEFORE, AFTER))
	study = study_of(before, after, task=wb.Task(class_names=["cat", "dog", "bird"]))
	assert row(study).harm == pytest.approx(HARM)


def test_boxes_are_paired_so_that_as_many_as_possible_match():
	# The best overlap pairs the two boxes at 20, and would leave the others too far apart.
	before, after = ([[((x, 0, x + 20, 20), 0, 0.9) for x in xs]] for xs in ((20, 25), (20, 15)))
	assert row(study_of(yolo10(before), yolo10(after))).harm == 0


@pytest.mark.parametrize(("shift", "harm"), [(9, 0), (11, 1)])
def test_a_box_that_overlaps_by_less_than_half_has_no_match(shift, harm):
	before, after = ([[((x, 0, x + 30, 20), 0, 0.9)]] for x in (10, 10 + shift))
	assert row(study_of(detr(before), detr(after))).harm == harm


def random_scenes(count=20):
	"""The truth, and two detectors that are each a little off."""
	rng = np.random.default_rng(0)
	truth = [[(box, rng.integers(CLASSES)) for box in (A, B, C)[: at % 4]] for at in range(count)]
	return truth, *(
		[[(box + rng.normal(0, 1.5, 4), n, rng.uniform(0.03, 0.95)) for box, n in s] for s in truth] for _ in range(2)
	)


def test_harm_and_its_interval_are_the_same_at_any_batch_size():
	_, before, after = random_scenes()
	rows = [row(study_of(detr(before), detr(after), batch)) for batch in (1, 7, "N")]
	figures = [one[["harm", "harm_low", "harm_high"]].tolist() for one in rows]
	assert 0 < figures[0][0] < 1
	assert figures[0] == figures[1] == figures[2]


def coco_map(truth, scenes):
	from pycocotools.coco import COCO
	from pycocotools.cocoeval import COCOeval

	def entry(at, box, number):
		sized = [float(box[0]), float(box[1]), float(box[2] - box[0]), float(box[3] - box[1])]
		return {"image_id": at, "category_id": int(number), "bbox": sized, "area": 1, "iscrowd": 0}

	true = [entry(at, *one) for at, scene in enumerate(truth) for one in scene]
	found = [entry(at, b, n) | {"score": s} for at, one in enumerate(scenes) for b, n, s in one]
	with contextlib.redirect_stdout(io.StringIO()):
		coco = COCO()
		coco.dataset = {
			"info": {},
			"images": [{"id": at} for at in range(len(truth))],
			"categories": [{"id": number} for number in range(CLASSES)],
			"annotations": [one | {"id": at} for at, one in enumerate(true, 1)],
		}
		coco.createIndex()
		evaluation = COCOeval(coco, coco.loadRes(found), "bbox")
		evaluation.evaluate()
		evaluation.accumulate()
		evaluation.summarize()
	return evaluation.stats[0]


def torchvision_label(scene):
	boxes = np.array([box for box, _ in scene], "f").reshape(-1, 4)
	return {"boxes": boxes, "labels": np.array([number for _, number in scene], int)}


def transformers_label(scene):
	label = torchvision_label(scene)
	return {"boxes": centres(label["boxes"].T).T / PIXELS, "class_labels": label["labels"]}


@pytest.mark.parametrize(
	("form", "label"),
	[(detr, torchvision_label), (yolo8, transformers_label), (counted, torchvision_label)],
)
def test_the_score_is_pycocotools_map_of_all_boxes(form, label, capfd):
	truth, before, after = random_scenes()
	study = study_of(form(before), form(after), labels=[label(scene) for scene in truth])
	assert capfd.readouterr().out == ""
	expected = [coco_map(truth, before), coco_map(truth, after)]
	assert study.table().score.tolist() == pytest.approx(expected)
	assert coco_map(truth, [[b for b in scene if b[2] > 0.5] for scene in after]) < expected[1]


@pytest.mark.parametrize(
	("label", "cause"),
	[
		(1, "needs a dict for each sample"),
		({"bbox": [A], "labels": [0]}, "has the keys"),
		({"boxes": [A, B], "labels": [0]}, r"shape \(2, 4\) and 1 `labels`"),
		({"boxes": [A], "class_labels": [0]}, "reach 30"),
		({"boxes": [A / PIXELS], "labels": [0]}, "within one pixel"),
		({"boxes": [(40, 40, 10, 10)], "labels": [0]}, "ends before it begins"),
		({"boxes": [A], "labels": [3]}, "classes are 0 to 2"),
	],
)
def test_labels_in_another_form_are_refused_with_the_cause(label, cause):
	with pytest.raises((TaskError, DataError), match=cause):
		compare(looking_up(detr(BEFORE)), data=pictures(5), labels=[label] * 5, task="detection")


def test_detrs_boxes_lie_in_the_part_of_the_picture_that_is_not_padding():
	mask = np.ones((2, HEIGHT, WIDTH), np.int64)
	mask[1, :, WIDTH // 2 :] = 0
	narrow = np.multiply(B, [0.5, 1, 0.5, 1])
	padded = transformers_label([(narrow, 1)]) | {"size": [HEIGHT, WIDTH]}
	labels = [transformers_label([(A, 0)]), padded]
	after = detr([[(A, 0, 0.9)], [(B, 1, 0.75)]])
	study = study_of(detr([[(A, 0, 0.9)], []]), after, mask=mask, labels=labels)
	assert row(study).score == pytest.approx(1)
	(exhibit,) = answers(study).exhibits
	assert (exhibit.kind, exhibit.sample, exhibit.before) == ("boxes", 1, [])
	assert exhibit.after == [pytest.approx([*narrow / PIXELS, 1, 0.75, False], abs=1e-5)]


def test_a_saved_study_keeps_its_boxes(tmp_path):
	study = study_of(yolo8(BEFORE), yolo8(AFTER))
	opened = wb.load_study(study.save(tmp_path / "boxes.study"))
	assert answers(opened).exhibits == answers(study).exhibits != []
	assert changed(opened) == changed(study)


def test_pictures_without_any_box_measure_nothing_and_do_not_pass():
	study = study_of(detr([[(A, 0, 0.3)]] * 4), detr([[(A, 0, 0.31)]] * 4))
	assert np.isnan(row(study).harm)
	assert row(study).judgement != "close"
	assert "threshold=0.25" in " ".join([*study.notes, row(study).note])


@pytest.mark.parametrize("form", [detr, yolo5, yolo10, tensorflow])
def test_nan_outputs_lose_their_boxes(form):
	broken = {name: np.full_like(table, np.nan) for name, table in form(AFTER).items()}
	labels = [torchvision_label([(A, 0)])] * 5
	found = row(study_of(form(BEFORE), broken, labels=labels))
	assert (found.harm, found.score, found.judgement) == (1, 0, "breaks")


@pytest.mark.parametrize(
	("form", "scores", "judgement"),
	[
		(detr, (0.9, 0.3), "close"),
		(detr, (0.502, 0.502), "unsure"),
		(yolo10, (0.9, 0.3), "close"),
		(yolo10, (0.9, 0.0), "unsure"),  # the model hides the boxes that come near
	],
)
def test_a_few_unchanged_pictures_are_close_only_if_no_box_comes_near(form, scores, judgement):
	before = [[(A, 0, scores[0]), (B, 1, scores[1] or 0.8)]] * 20
	after = [[(box, number, score - 0.001) for box, number, score in s[::-1]] for s in before]
	found = study_of(form(before), form(after), variant="sim:fp16").table().loc["sim:fp16"]
	assert (found.harm, found.judgement) == (0, judgement)


def test_the_signal_grows_in_step_with_errors_that_change_no_box():
	def boxes(shift=0.0, drop=0.0):
		corners = np.array([(shift, 0, 10 + shift, 10), C])
		return Boxes.ranked(corners, np.array([0.9 - drop, 0.89]), np.zeros(2), np.arange(2))

	assert soft_mismatch(boxes(), boxes(), 0.1)[0] == 0
	for size in (1e-4, 1e-3, 0.1):  # the last one reorders the boxes
		assert soft_mismatch(boxes(), boxes(drop=size), 0.1)[0] == pytest.approx(size)
		overlap = (10 - size) / (10 + size)
		assert soft_mismatch(boxes(), boxes(size), 0.1)[0] == pytest.approx(1.6 * (1 - overlap))


def after_nms(scenes, batch="N"):
	"""As torchvision exports it: as many rows as there are boxes, and no batch axis."""
	table = yolo10(scenes)["output0"].astype("f")
	return model_from_text(
		f"""g (float[{batch},3,{HEIGHT},{WIDTH}] x) => (float[K,4] a, int64[K] b, float[K] c) {{
            brightest = ReduceMax<keepdims=0>(x, axes)
            number = Cast<to=7>(brightest)
            which = Mod(number, count)
            corners = Gather(all_corners, which)
            classes = Gather(all_classes, which)
            scores = Gather(all_scores, which)
            one_class = Unsqueeze(scores, one)
            chosen = NonMaxSuppression(corners, one_class, most, overlap, least)
            at = Gather<axis=1>(chosen, columns)
            a = GatherND(corners, at)
            b = GatherND(classes, at)
            c = GatherND(scores, at)
        }}""",
		axes=np.array([1, 2, 3]),
		count=np.array(len(scenes)),
		all_corners=table[..., :4],
		all_scores=table[..., 4],
		all_classes=table[..., 5].astype(np.int64),
		one=np.array([1]),
		most=np.array([10]),
		overlap=np.array([0.5], "f"),
		least=np.array([0.42], "f"),
		columns=np.array([0, 2]),
	)


@pytest.mark.parametrize("first", [0, 2, 4], ids=["two boxes first", "one", "none"])
@pytest.mark.parametrize("batch", ["N", 1])
def test_lists_of_boxes_without_a_batch_axis_may_differ_in_length(first, batch):
	import onnxruntime

	before, after = (scenes[first:] + scenes[:first] for scenes in (BEFORE, AFTER))
	session = onnxruntime.InferenceSession(after_nms(before).SerializeToString())

	def reference(x):
		return dict(zip("abc", session.run(None, {"x": x}), strict=True))

	study = compare(after_nms(after, batch), data=pictures(5), reference=reference)
	assert study.task.name == "detection"
	assert row(study).harm == pytest.approx(HARM)
	assert (1 - first) % 5 in study.changes(VARIANT).query("change == 'lost'")["sample"].tolist()


def test_the_boxes_of_several_samples_in_one_list_are_refused():
	with pytest.raises(TaskError, match="no axis that tells whose"):
		compare(after_nms(BEFORE, batch=5), data=pictures(5), task="detection")


@pytest.mark.parametrize(
	"shapes",
	[{"logits": (4,)}, {"probs": (CELLS, 7)}, {"logits": (9, 4), "hidden": (9, 16)}],
	ids=["four classes", "a softmax at each patch", "a tagger with its hidden states"],
)
def test_other_models_are_not_taken_for_detectors(shapes):
	rng = np.random.default_rng(0)
	tables = {name: rng.dirichlet(np.ones(s[-1]), (5, *s[:-1])) for name, s in shapes.items()}
	assert compare(looking_up(tables), data=pictures(5)).task.name != "detection"


def test_a_study_of_a_detector_never_imports_torch(tmp_path):
	onnx.save(looking_up(yolo8(BEFORE)), tmp_path / "yolo.onnx")
	np.save(tmp_path / "x.npy", pictures(5))
	script = f"""
import sys, workbench as wb
labels = [{{"boxes": [{A}], "labels": [0]}}] * 5
study = wb.compare("yolo.onnx", ["{VARIANT}"], data="x.npy", labels=labels, latency=False)
assert study.table().score.min() > 0 and "torch" not in sys.modules
"""
	subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
