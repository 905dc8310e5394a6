"""Another model, a saved engine or a bare plan as a row."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch
from onnx.reference import ReferenceEvaluator

import workbench as wb
from tests.graphs import mlp, model_from_text
from workbench.engines.tensorrt import library

X = np.random.default_rng(0).normal(size=(70, 16)).astype("f")
QUIET = {"latency": False, "progress": False}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
	monkeypatch.chdir(tmp_path)
	onnx.save(mlp(), "a.onnx")


def rewritten(header, body="hidden = Gemm(x, w1, b1)", last="logits = MatMul(active, w2)"):
	"""`mlp`, with other ends."""
	weights = {w.name: onnx.numpy_helper.to_array(w) for w in mlp().graph.initializer}
	return model_from_text(f"g {header} {{ {body}\n active = Relu(hidden)\n {last} }}", **weights)


def row(other, model="a.onnx", data=X, **options):
	return wb.compare(model, [other], data=data, **QUIET | options).table().iloc[1]


def test_a_file_is_a_row_with_its_true_error(tmp_path):
	onnx.save(mlp(seed=1), path := tmp_path / "b, new.onnx")
	got, exact = (ReferenceEvaluator(mlp(seed)).run(None, {"x": X})[0] for seed in (1, 0))
	found = wb.compare("a.onnx", str(path), data=X, **QUIET).table().loc[str(path)]
	assert found.rel_error == pytest.approx(np.linalg.norm(got - exact) / np.linalg.norm(exact))
	assert (found.judgement, "matched by name" in found.note) == ("breaks", True)

	onnx.save(mlp(), path)  # the cached row must not outlive the file
	assert row(path).rel_error == 0


def test_other_names_types_and_a_fixed_batch_are_bridged_and_said():
	other = rewritten(
		"(float16[4,16] pixels) => (float[4,64] active, float16[4,10] scores)",
		"x = Cast<to=1>(pixels)\n hidden = Gemm(x, w1, b1)",
		"logits = MatMul(active, w2)\n scores = Cast<to=10>(logits)",
	)
	study = wb.compare("a.onnx", [other], data=X, batch_sizes=[8], runs=3, progress=False)
	found = study.table().iloc[1]
	assert 1e-5 < found.rel_error < 1e-3 and found.latency_ms > 0
	for words in (
		"`pixels` is `x`",
		"`scores` is `logits`",
		"as float16",
		"`active` has no match",
		"batch is 4",
	):
		assert words in found.note
	assert study.layers(found.name).error.max() < 1e-3


@pytest.mark.parametrize(
	("other", "cause"),
	[
		(mlp(width=8), "differ in shape"),
		(mlp(classes=3), "differ in shape"),
		(rewritten("(float[N,16] x) => (float[N,64] active)", last=""), "every output is judged"),
		(rewritten("(float[N,16] x, int64[N] n) => (float[N,10] logits)"), "nothing can be fed"),
	],
)
def test_a_model_that_does_not_match_fails_its_row_with_the_cause(other, cause):
	found = row(other)
	assert found.status == "failed" and cause in found.note


def test_names_outrank_order():
	def subtracting(inputs):
		return model_from_text(f"g ({inputs}) => (float[N,16] y) {{ y = Sub(a, b) }}")

	model, data = subtracting("float[N,16] a, float[N,16] b"), {"a": X, "b": X[::-1]}
	assert row(subtracting("float[N,16] b, float[N,16] a"), model, data).rel_error == 0
	for first, second, guessed in (("in_b", "in_a", False), ("q", "p", True)):
		ends = f"(float[N,16] {first}, float[N,16] {second}) => (float[N,16] y)"
		found = row(model_from_text(f"g {ends} {{ y = Sub({second}, {first}) }}"), model, data)
		assert (found.rel_error > 0, "check that order" in found.note) == (guessed, guessed)


@pytest.mark.parametrize(("ours", "its"), [("2", "N"), ("2", "1"), ("N", "N"), ("N", "3")])
def test_a_scalar_input_goes_through_and_one_batch_must_be_dynamic(ours, its):
	def scaling(rows):
		header = f"(float[{rows},16] x, float k) => (float[{rows},16] y)"
		return model_from_text(f"g {header} {{ y = Mul(x, k) }}")

	found = row(scaling(its), scaling(ours), {"x": X[:8], "k": np.float32(3)})
	assert "takes only" in found.note if its == "1" else found.rel_error == 0, found.note


def test_a_missing_input_of_transformers_gets_its_default_and_no_other_input():
	def reading(name, op):
		ends = f"(int64[N,4] input_ids, int64[N,4] {name}) => (float[N,4] y)"
		return model_from_text(f"g {ends} {{ s = {op}(input_ids, {name})\n y = Cast<to=1>(s) }}")

	masked, typed = reading("attention_mask", "Mul"), reading("token_type_ids", "Add")
	ids = np.arange(32).reshape(8, 4)
	assert row(typed, masked, (ids, np.ones_like(ids))).rel_error == 0
	assert row(masked, typed, (ids, np.zeros_like(ids))).rel_error == 0


def test_a_module_is_exported_with_the_studys_inputs():
	net = torch.nn.Sequential(torch.nn.Linear(16, 64), torch.nn.ReLU(), torch.nn.Linear(64, 10, False))
	w1, b1, w2 = (torch.tensor(onnx.numpy_helper.to_array(w)) for w in mlp().graph.initializer)
	net.load_state_dict({"0.weight": w1.T, "0.bias": b1, "2.weight": 1.5 * w2.T})
	study = wb.compare("a.onnx", net, data=X, **QUIET)
	found = study.table().loc["Sequential"]
	assert found.backend == "torch" and found.rel_error == pytest.approx(0.5, abs=1e-5)
	assert study.layers("Sequential").query("diverges").source_node.tolist() == ["logits"]
	assert row(net.half()).rel_error == pytest.approx(0.5, abs=0.01)


def test_a_precision_of_another_model_equals_that_models_own_row():
	onnx.save(
		other := rewritten("(float[N,16] in) => (float[N,10] logits)", "hidden = Gemm(in, w1, b1)"),
		"b.onnx",
	)
	variant = wb.Variant("sim", "int8", model="b.onnx", keep="node:logits")
	assert eval(repr(variant)) == variant
	own = row(wb.Variant("sim", "int8", keep="node:logits"), other)
	assert row(variant).rel_error == own.rel_error > 1e-3


def test_a_saved_engine_runs_as_it_was_built():
	study = wb.compare("a.onnx", ["ort:int8"], data=X, **QUIET)
	study.export("ort:int8", "b.engine")
	table = study.add("b.engine", progress=False).table()
	assert table.rel_error["b.engine"] == table.rel_error["ort:int8"] > 1e-3
	assert table.effective["b.engine"] == table.effective["ort:int8"]
	with pytest.raises(wb.WorkbenchError, match="shows only its outputs"):
		study.layers("b.engine")
	with pytest.raises(wb.WorkbenchError, match="already built"):
		study.add(wb.Variant("ort", "fp16", model="b.engine"))


def test_a_saved_study_opens_without_the_other_model_and_takes_it_again():
	onnx.save(mlp(seed=1), "b.onnx")
	(study := wb.compare("a.onnx", ["b.onnx"], data=X, **QUIET)).save("s.study")
	again = wb.load_study("s.study", "a.onnx", X)
	assert again.table().equals(study.table())
	with pytest.raises(wb.WorkbenchError, match="Give it again"):
		again.layers("b.onnx")
	assert again.add("b.onnx").layers("b.onnx").diverges.any()
	onnx.save(mlp(seed=2), "b.onnx")
	with pytest.raises(wb.WorkbenchError, match="another variant named"):
		again.add("b.onnx")


def test_work_on_the_studys_own_model_leaves_other_models_out():
	onnx.save(mlp(), "b.onnx")
	study = wb.compare("a.onnx", ["b.onnx"], data=X, runs=3, progress=False)
	for work in (study.why_slow, lambda v: study.tune(v, 0.1), lambda v: study.export(v, "c.onnx")):
		with pytest.raises(wb.WorkbenchError, match="is another model"):
			work("b.onnx")
	with pytest.raises(wb.WorkbenchError, match="would replace"):
		study.export("reference", "b.onnx")
	assert wb.compare("b.onnx", ["sim:fp32"], data=X, reference="a.onnx", **QUIET).table().rel_error.max() < 1e-6


def test_synthetic_data_never_passes_another_model():
	assert row(mlp(), data="synthetic").judgement == "unsure"


@pytest.mark.parametrize(("name", "cause"), [("no.onnx", "no file"), ("bad.plan", "neither")])
def test_a_file_that_is_no_model_is_refused_before_anything_runs(tmp_path, name, cause):
	(tmp_path / "bad.plan").write_text("text")
	with pytest.raises(wb.WorkbenchError, match=cause):
		wb.start("a.onnx", [name], data=X)


@pytest.mark.gpu
def test_a_plan_that_polygraphy_built_is_a_row():
	pytest.importorskip("polygraphy")
	script = """
from polygraphy.backend import trt
config = trt.CreateConfig(profiles=[trt.Profile().add("x", (2, 16), (4, 16), (8, 16))])
trt.save_engine(trt.engine_from_network(trt.network_from_onnx_path("a.onnx"), config), "b.plan")
"""
	rtx = str(int(library.load().compiles_at_run_time))
	subprocess.run(
		[sys.executable, "-c", script],
		env=os.environ | {"POLYGRAPHY_USE_TENSORRT_RTX": rtx},
		check=True,
	)
	variants = ["b.plan", wb.Variant("trt", "fp16", model="a.onnx"), "trt:fp16"]
	table = wb.compare("a.onnx", variants, data=X[:65], batch_sizes=[4, 32], runs=5).table()
	assert set(table.status) == {"ok"}, table.note.tolist()
	plan = table.loc["b.plan"]
	assert (plan.backend, plan.device, plan.judgement) == ("trt", "cuda:0", "close")
	assert plan.rel_error < 2e-3 and plan.latency_ms > 0 and "batch is 8" in plan.note
	assert table.rel_error.iloc[2] == table.rel_error["trt:fp16"]
