import io
import json
import pickle
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pandas as pd
import pytest

import workbench as wb
from tests.graphs import mlp
from tests.plots.records import reopened
from workbench.results import storage

X = np.random.default_rng(0).normal(size=(140, 16)).astype(np.float32)


@pytest.fixture(scope="module")
def study():
	variants = ["sim:fp16", "ort:int8", "torch:fp16", wb.Variant("sim", "bf16", name="<b>é</b>")]
	study = wb.compare(mlp(), variants, data=X, labels=np.arange(140) % 10, runs=8)
	study.layers("ort:int8")
	study.blame("ort:int8")
	return study


@pytest.fixture
def path(study, tmp_path):
	return study.save(tmp_path / "my é.study")


def rewritten(path, change):
	with zipfile.ZipFile(path) as archive:
		members = {name: archive.read(name) for name in archive.namelist()}
	change(members)
	with zipfile.ZipFile(path, "w") as archive:
		for name, content in members.items():
			archive.writestr(name, content)
	return path


def test_a_study_reopens_whole_with_no_model(study, path):
	reopened = wb.load_study(f'"{path}"')
	pd.testing.assert_frame_equal(reopened.table(), study.table())
	pd.testing.assert_frame_equal(reopened.latency(), study.latency())
	pd.testing.assert_frame_equal(reopened.layers("ort:int8"), study.layers("ort:int8"))
	pd.testing.assert_frame_equal(reopened.blame("ort:int8"), study.blame("ort:int8"))
	np.testing.assert_equal(reopened.outputs("sim:fp16"), study.outputs("sim:fp16"))
	assert (reopened.variants, repr(reopened)) == (study.variants, repr(study))
	reopened.assert_close("sim:fp16", atol=0.01)
	with pytest.raises(wb.WorkbenchError, match=r"load_study\(path, model="):
		reopened.layers("sim:fp16")


def test_with_its_model_and_data_it_can_go_on(study, path):
	reopened = wb.load_study(path, model=mlp(), data=X)
	reopened.add(wb.Variant("ort", "int8", name="again"))
	table = reopened.table()
	assert table.loc["again", ["rel_error", "accuracy"]].equals(table.loc["ort:int8", ["rel_error", "accuracy"]])
	assert table.loc["ort:int8", "latency_ms"] == study.table().loc["ort:int8", "latency_ms"]
	assert list(reopened.layers("sim:fp16")["node"]) == ["hidden", "active", "logits"]


def test_another_model_or_other_data_is_refused(path):
	with pytest.raises(wb.WorkbenchError, match="not the one"):
		wb.load_study(path, model=mlp(seed=1), data=X)
	with pytest.raises(wb.WorkbenchError, match="same samples"):
		wb.load_study(path, model=mlp(), data=X[::-1])


def test_a_study_on_synthetic_data_needs_only_its_model(tmp_path):
	path = wb.compare(mlp(), ["sim:fp16"], latency=False, seed=3).save(tmp_path / "a.study")
	assert wb.load_study(path, model=mlp()).live


def test_odd_values_survive():
	ragged = np.array([None, "text"], object)
	values = {"float": [np.inf, -np.inf], "dict": ragged, "b": np.ones(2, ml_dtypes.bfloat16)}
	found = reopened(values)
	np.testing.assert_equal(found, values)
	assert found["b"].dtype == ml_dtypes.bfloat16


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[: len(b) // 2], lambda b: b"<html>"])
def test_a_damaged_file_is_called_that(path, damage):
	path.write_bytes(damage(path.read_bytes()))
	with pytest.raises(wb.WorkbenchError, match="not a study, or is damaged"):
		wb.load_study(path)


def test_a_newer_format_asks_for_an_upgrade(path):
	def bump(members):
		members["study.json"] = json.dumps(json.loads(members["study.json"]) | {"version": 99})

	with pytest.raises(wb.WorkbenchError, match=r"format 99.*Upgrade"):
		wb.load_study(rewritten(path, bump))


def test_a_pickle_inside_is_never_run(path, tmp_path):
	class Trap:
		def __reduce__(self):
			return Path.touch, (tmp_path / "ran",)

	def plant(members):
		np.save(buffer := io.BytesIO(), np.array([Trap()]), allow_pickle=True)
		members["arrays/0.npy"] = buffer.getvalue()

	with pytest.raises(wb.WorkbenchError, match="damaged"):
		wb.load_study(rewritten(path, plant))
	assert not (tmp_path / "ran").exists()
	pickle.loads(pickle.dumps(Trap()))
	assert (tmp_path / "ran").exists()


def test_a_study_past_the_limit_is_refused_both_ways(study, path, monkeypatch):
	before = path.read_bytes()
	monkeypatch.setattr(storage, "LIMIT_BYTES", 1000)
	for attempt in (study.save, wb.load_study):
		with pytest.raises(wb.WorkbenchError, match="the limit"):
			attempt(path)
	assert path.read_bytes() == before


def test_a_file_of_format_1_opens_whole_with_every_plot(tmp_path):
	study = wb.load_study(Path(__file__).with_name("version_1.study"))
	errors = study.table()["rel_error"].dropna().to_dict()
	assert errors == pytest.approx(
		{"reference": 0, "sim:fp16": 5.033e-4, "ort:int8": 0.012938, "ort:int8 tuned": 0.006413},
		rel=1e-3,
	)
	assert study.latency()["median_ms"][0] == pytest.approx(0.066695)
	assert study.outputs("sim:fp16")["logits"][0, 0] == pytest.approx(0.4645996)
	assert study.blame("ort:int8")["node"].tolist() == ["logits", "hidden"]
	assert study.variants[-1].keep
	assert study.task is None and "no task" in study.verdict and "harm" not in study.table()
	with pytest.raises(wb.WorkbenchError, match="no task"):
		study.changes("ort:int8")
	plot = study.plot
	figures = [plot.tradeoff(), plot.latency(), plot.throughput(), plot.errors(), plot.layers()]
	assert all(figure.data for figure in [*figures, plot.histogram("ort:int8", "hidden")])
	assert "ort:int8 tuned" in study.report(tmp_path / "report.html").read_text()


def test_a_file_of_format_2_opens_with_its_task_and_answers():
	study = wb.load_study(Path(__file__).with_name("version_2.study"))
	row = study.table().loc["sim:fp8"]
	assert (study.task.name, row.judgement) == ("classification", "unsure")
	assert (row.harm, row.harm_high) == pytest.approx((2 / 24, 0.269973), rel=1e-5)
	assert study.changes("sim:fp8").to_numpy().tolist() == [[5, "b", "c", "i"], [21, "c", "j", "a"]]
	assert study.layout().batch_axis.tolist() == [0, 0]
	assert study.blame("sim:fp8").node[0] == "logits"
	assert "sim:fp8" in study.plot.changes("sim:fp8")._repr_html_()


def test_fields_and_types_that_a_later_release_adds_are_passed_over(tmp_path):
	source, path = Path(__file__).with_name("version_2.study"), tmp_path / "later.study"
	with zipfile.ZipFile(source) as old, zipfile.ZipFile(path, "w") as new:
		document = json.loads(old.read("study.json"))
		document["content"]["Record"]["dict"]["later"] = {"Later": {"dict": {}}}
		for name in old.namelist():
			new.writestr(name, json.dumps(document) if name == "study.json" else old.read(name))
	assert wb.load_study(path).table().equals(wb.load_study(source).table())
