import os
import subprocess
import sys
import warnings

import numpy as np
import pytest

import workbench as wb
from tests.analysis.cases import layer_norm, normal

pytestmark = pytest.mark.gpu


def test_a_study_on_tensorrt_has_true_fp32_beside_tf32_and_exports_an_engine_that_loads(tmp_path):
	model = wb.load("example:fashion")
	study = wb.compare(model, ["trt:fp32", "trt:tf32", "trt:fp16", "trt:fp8", "sim:fp8"])
	table, latency = study.table(), study.latency().set_index("variant")
	assert set(table["status"]) == {"ok"}, table["note"].tolist()
	errors = table["rel_error"]
	assert errors["trt:fp32"] < 1e-5 < errors["trt:tf32"] < 2e-3
	assert errors["trt:fp8"] == pytest.approx(errors["sim:fp8"], rel=0.25)
	assert table.loc[["trt:fp32", "trt:tf32"], "effective"].tolist() == ["fp32", "tf32"]
	assert latency.loc["trt:fp16", "end_to_end_ms"] != latency.loc["trt:fp16", "median_ms"]

	engine = wb.load_engine(study.export("trt:fp16", tmp_path / "half.engine"))
	got = engine(model.samples["image"][study.sample_indices])
	np.testing.assert_allclose(got, study.outputs("trt:fp16")["logits"], atol=0.1)
	with pytest.warns(UserWarning, match="measured fp32, but the engine is tf32.*an error of"):
		study.export("trt:fp32", tmp_path / "full.engine")


def test_a_tuned_engine_gives_its_rows_outputs_in_a_fresh_process(tmp_path):
	x, keep = normal(64, 32, deviation=300), ["op:MatMul"]
	study = wb.compare(layer_norm(), [wb.Variant("trt", "fp16", keep=keep, name="half")], data=x)
	tuned = study.tune("half", 0.002)
	assert len(tuned.keep) > len(keep)
	np.save(tmp_path / "x.npy", x)
	script = "import numpy as n, sys, workbench as w\n"
	script += "n.save('y.npy', w.load_engine(sys.argv[1])(n.load('x.npy')[:32]))"
	plain = {name: value for name, value in os.environ.items() if "TF32" not in name}
	plain["PYTHONPATH"] = os.pathsep.join(sys.path)
	with warnings.catch_warnings():
		warnings.simplefilter("error", UserWarning)
		files = [study.export(tuned, tmp_path / f"a.{end}") for end in ("engine", "plan", "onnx")]
	for file in files[:2]:
		subprocess.run([sys.executable, "-c", script, file], cwd=tmp_path, env=plain, check=True)
		np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), study.outputs(tuned)["y"][:32])
