"""A study's task, labels and changes, from `compare` to the saved file."""

import numpy as np
import onnx
import pandas as pd
import pytest
from PIL import Image

import workbench as wb
from tests.evaluation.cases import normal
from tests.graphs import mlp, model_from_text, root_of_square
from workbench.errors import DataError, StudyError, TaskError

X = normal(160, 16)


def compare(model, variants="sim:fp8", **options):
	return wb.compare(model, variants, latency=False, progress=False, **options)


def test_changes_name_samples_as_the_user_numbers_them_and_labels_follow_the_split():
	exact = compare(mlp(), "ort:fp32", data=X).outputs("reference")["logits"].argmax(1)
	study = compare(mlp(), data=X, labels=exact)
	got, changes = study.outputs("sim:fp8")["logits"].argmax(1), study.changes("sim:fp8")
	assert len(study.sample_indices) == 120
	changed = got != exact[study.sample_indices]
	assert changes["sample"].tolist() == study.sample_indices[changed].tolist() != []
	assert changes.before.tolist() == changes.label.tolist() == exact[changes["sample"]].tolist()
	assert study.table().score.tolist() == [1, 1 - changed.mean()]
	assert "classification" in study.verdict
	assert (study.task.name, study.task.budget) == ("classification", 0.02)


def test_other_labels_or_another_task_never_get_a_cached_row():
	zeros, ones = (compare(mlp(), data=X, labels=np.full(160, n)).table() for n in (0, 1))
	assert zeros.score["reference"] != ones.score["reference"]
	budgets = (compare(mlp(), data=X, task=wb.Task(budget=budget)) for budget in (0.9, 1e-4))
	assert [study.table().judgement["sim:fp8"] for study in budgets] == ["close", "breaks"]


def test_labels_that_do_not_fit_are_refused_and_those_in_the_data_are_noted():
	with pytest.raises(TaskError, match="labels cannot be used"):
		compare(mlp(), data=X, labels=normal(160, 3))
	study = compare(mlp(), data={"x": X, "labels": normal(160, 3)})
	assert any("not used as labels" in note for note in study.notes)


@pytest.mark.parametrize("order", ["shuffle", "sampler", "batch_sampler"])
def test_labels_beside_a_loader_that_reorders_are_refused(order):
	loading = pytest.importorskip("torch.utils.data")
	value = {"shuffle": True, "sampler": [1, 0], "batch_sampler": [[1], [0]]}[order]
	with pytest.raises(DataError, match="would not line up"):
		compare(mlp(), data=loading.DataLoader(X[:2], **{order: value}), labels=[0, 1])


def test_pictures_are_read_in_natural_order_and_splits_are_no_classes(tmp_path):
	model = model_from_text("g (float[N,1,2,2] x) => (float[N,4] y) { y = Flatten(x) }")
	for name in ("val/dog/10", "val/dog/9", "train/cat/2"):
		(tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
		Image.new("L", (2, 2), int(name.split("/")[-1])).save(tmp_path / f"{name}.png")
	samples = wb.preview_data(model, tmp_path)
	assert (255 * next(samples.batches()).feeds["x"][:, 0, 0, 0]).round().tolist() == [2, 9, 10]
	assert (samples.class_names, samples.labels.tolist()) == (("cat", "dog"), [0, 1, 1])


def test_a_saved_study_keeps_its_task_and_judges_new_rows_alike(tmp_path):
	task = wb.Task("embedding", budget=0.3)
	study = compare(mlp(), data=X, task=task, labels=np.array(["a", "b"] * 80))
	path = study.save(tmp_path / "a.study")
	assert wb.load_study(path).task == study.task
	pd.testing.assert_frame_equal(wb.load_study(path).changes("sim:fp8"), study.changes("sim:fp8"))
	again = wb.load_study(path, mlp(), X).add(wb.Variant("sim", "fp8", name="b"), progress=False)
	columns = ["harm", "score", "judgement"]
	assert again.table().loc["b", columns].equals(study.table().loc["sim:fp8", columns].rename("b"))
	with pytest.raises(StudyError, match="judged as embedding"):
		wb.load_study(path, mlp(), X, task="regression")


def test_a_function_as_the_task_must_be_passed_again(tmp_path):
	task = wb.Task(lambda outputs, reference: abs(outputs - reference).mean(), budget=1)
	path = compare(mlp(), data=X, task=task).save(tmp_path / "a.study")
	with pytest.raises(StudyError, match="Pass it as task="):
		wb.load_study(path, mlp(), X)
	again = wb.load_study(path, mlp(), X, task=task).add("sim:fp16", progress=False)
	assert 0 < again.table().harm["sim:fp16"] < again.table().harm["sim:fp8"]


def test_analyses_that_a_new_split_outdates_are_dropped_aloud():
	study = compare(mlp(), "sim:bf16", data=X)
	study.blame("sim:bf16", progress=False)
	study.add("sim:int8", progress=False)
	assert not study.record.blame
	assert any("blame of sim:bf16 were dropped" in note for note in study.notes)


def test_a_reopened_study_says_when_the_same_samples_calibrate(tmp_path):
	path = compare(mlp(), "sim:bf16", data=X).save(tmp_path / "a.study")
	study = wb.load_study(path, mlp(), X).add("sim:int8", progress=False)
	assert any("same 160 samples calibrate" in note for note in study.notes)


def test_a_float64_graph_or_module_is_said_to_stay_in_float64():
	torch = pytest.importorskip("torch")

	class Elapsed(torch.nn.Module):
		def __init__(self):
			super().__init__()
			self.register_buffer("epoch", torch.tensor(1e9, dtype=torch.float64))

		def forward(self, x):
			return x - self.epoch

	x = 1e9 + normal(8, 4).astype("d")
	study = compare(Elapsed().eval(), "sim:fp16", data=x)
	np.testing.assert_array_equal(study.outputs("reference")["output"], x - 1e9)
	assert study.table().effective.str.contains("float64").all()


def test_a_reopened_study_keeps_the_task_that_a_config_gave(tmp_path):
	(tmp_path / "with").mkdir()
	(tmp_path / "with/config.json").write_text('{"model_type": "a", "problem_type": "regression"}')
	for path in ("with/net.onnx", "moved.onnx"):
		onnx.save(mlp(), tmp_path / path)
	x = normal(64, 16)
	path = compare(tmp_path / "with/net.onnx", "sim:bf16", data=x).save(tmp_path / "a.study")
	study = wb.load_study(path, tmp_path / "moved.onnx", x)
	harms = study.add(wb.Variant("sim", "bf16", name="again"), progress=False).table().harm
	assert study.task.name == "regression"
	assert harms["again"] == harms["sim:bf16"] > 0


def test_a_metric_with_the_name_of_a_tasks_column_displaces_nothing():
	metrics = {"harm": lambda output, reference: 7}
	row = compare(mlp(), "sim:int4", data=normal(64, 16), metrics=metrics).table().iloc[-1]
	assert row.harm == 7 and row.harm_low < row.task_harm < row.harm_high


def test_the_verdict_says_where_a_quantized_variant_quantized_nothing():
	study = compare(root_of_square(), "sim:int4", data=normal(64, 4))
	assert "no layer quantized" in study.verdict
