"""The task is inferred from the evidence, and every output is judged."""

import json

import numpy as np
import onnx
import pytest
import scipy.special

import workbench as wb
from tests.evaluation.cases import answers, evaluation_of, looked_up, lookup_model, normal
from workbench.errors import TaskError

UNIT = normal(20, 50) / np.linalg.norm(normal(20, 50), axis=1, keepdims=True)
CLASSES = np.arange(20) % 4


@pytest.mark.parametrize(
	("outputs", "labels", "task", "output", "guessed"),
	[
		({"logits": normal(20, 4) - 70}, None, "classification", "logits", False),
		({"y": scipy.special.softmax(normal(20, 4), 1)}, None, "classification", "y", False),
		({"y": normal(20, 4)}, CLASSES, "classification", "y", False),
		({"y": normal(20, 4)}, None, "classification", "y", True),
		({"y": normal(20, 4) + 290}, None, "regression", "y", True),
		({"y": normal(20, 4)}, normal(20, 4), "regression", "y", False),
		({"y": normal(20, 1)}, CLASSES, "regression", "y", False),
		({"y": normal(20, 1)}, CLASSES % 2, "classification", "y", False),
		({"y": UNIT}, CLASSES, "embedding", "y", False),
		(
			{"pooler_output": normal(20, 8), "last_hidden_state": normal(20, 3, 8)},
			None,
			"embedding",
			"last_hidden_state",
			False,
		),
		(
			{"hidden": normal(20, 8), "logits": normal(20, 4)},
			None,
			"classification",
			"logits",
			False,
		),
		({"y": normal(20, 3, 8, 8)}, None, "image", "y", False),
		({"y": normal(20, 3, 8, 8)}, normal(20, 3, 8, 8).argmax(1), "segmentation", "y", False),
	],
)
def test_the_task_follows_the_evidence(outputs, labels, task, output, guessed):
	info = looked_up(outputs, labels=labels).jury.info
	assert (info.name, info.outputs, info.guessed) == (task, [output], guessed)


def test_a_guess_at_classes_cannot_pass_values_that_are_off_as_quantities():
	exact = 10 * np.eye(4, dtype="f")[np.arange(400) % 4]
	assert answers(1.3 * exact, exact).judgement == "unsure"
	assert answers(1.3 * exact, exact, "classification").judgement == "close"


@pytest.mark.parametrize(
	("exact", "got"),
	[(normal(400, 1), 1.5 * normal(400, 1)), (np.arange(400), np.arange(400) // 2)],
)
def test_an_output_that_the_task_does_not_read_is_judged_too(exact, got):
	logits = normal(400, 4)
	found = answers({"logits": logits, "extra": got}, {"logits": logits, "extra": exact})
	assert (found.harm, found.judgement, found.other_output) == (0, "breaks", "extra")


def test_a_config_beside_the_file_gives_the_class_names_only_if_they_fit(tmp_path):
	(tmp_path / "onnx").mkdir()
	config = {"model_type": "bert", "id2label": {"1": "good", "0": "bad"}}
	(tmp_path / "config.json").write_text(json.dumps(config), encoding="utf-8-sig")
	for width in (2, 5):
		onnx.save(lookup_model({"y": normal(8, width)}), tmp_path / "onnx" / f"{width}.onnx")
	model = wb.load(tmp_path / "onnx" / "2.onnx")
	assert model.class_names == ("bad", "good")
	assert not evaluation_of(model, np.arange(8)).jury.info.guessed
	assert wb.load(tmp_path / "onnx" / "5.onnx").class_names is None


@pytest.mark.parametrize(
	("make", "message"),
	[
		(lambda: wb.Task("clasification"), "Did you mean 'classification'"),
		(lambda: wb.Task(lambda outputs: 0), "needs a budget"),
		(lambda: wb.Task("language", budget=-1), "from 0 up"),
		(lambda: wb.Task("language", threshold=0.5), "not for language"),
		(lambda: wb.Task("detection", threshold=50), "probability"),
		(lambda: looked_up(normal(4, 3), task="segmentation"), "No output can be read"),
		(lambda: looked_up(normal(4, 3), task=wb.Task(output="z")), "no output 'z'"),
	],
)
def test_a_task_that_cannot_be_is_refused(make, message):
	with pytest.raises(TaskError, match=message):
		make()
