"""What is exported is what was measured, or the export says how it differs."""

import json
import os
import re
import stat
import warnings
import zipfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.reference import ReferenceEvaluator

import workbench as wb
from tests.graphs import mlp, model_from_text, root_of_square
from tests.precision.helpers import error, normal
from tests.runtimes import needs_recent_ort
from workbench.errors import FileError, StudyError
from workbench.precision import FORMATS
from workbench.study.exporting import handing_over
from workbench.study.exporting.export import summary
from workbench.study.exporting.trial import Trial
from workbench.study.exporting.writing import write_graph

X = normal(32, 16)
STEPS = ["Relu({a})", "Tanh({a})", "Add({a}, {b})", "Mul({a}, row)", "Gemm({a}, {w}, row)"]
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files")


def compare(model, variants, **options):
	return wb.compare(model, variants, latency=False, progress=False, **options)


def exported(study, variant, path):
	"""The file's metadata, and the text of any warning."""
	with warnings.catch_warnings(record=True) as caught:
		warnings.simplefilter("always")
		study.export(variant, path, progress=False)
	entries = onnx.load(path).metadata_props
	said = " ".join(str(one.message) for one in caught if one.category is UserWarning)
	return {one.key.removeprefix("workbench."): json.loads(one.value) for one in entries}, said


def run_as_named(runtime, path, feeds):
	if runtime["library"].startswith("onnx.reference"):
		return ReferenceEvaluator(str(path)).run(None, feeds)[0]
	options = onnxruntime.SessionOptions()
	for line in runtime["settings"]:
		exec(line, {"options": options, "onnxruntime": onnxruntime})
	return onnxruntime.InferenceSession(path, options).run(None, feeds)[0]


def random_network(seed):
	rng, values, lines = np.random.default_rng(seed), ["x"], []
	for index in range(rng.integers(4, 9)):
		step = rng.choice(STEPS) if index % 2 else "MatMul({a}, {w})"
		call = step.format(a=values[-1], b=rng.choice(values), w=rng.choice(["w", "v"]))
		values.append(f"v{index}")
		lines.append(f"{values[-1]} = {call}")
	return model_from_text(
		f"g (float[N,64] x) => (float[N,64] {values[-1]}) {{ {' '.join(lines)} }}",
		int(rng.choice([13, 17, 21])),
		w=normal(64, 64, seed=seed, deviation=0.14),
		v=normal(64, 64, seed=seed + 100, deviation=0.14),
		row=normal(64, seed=seed),
	)


@pytest.fixture(scope="module")
def study():
	return compare(mlp(), ["sim:fp16", "ort:int8", "trt:bf16@cpu"], data=X)


@pytest.mark.parametrize("seed", range(5))
def test_any_graph_in_any_precision_gives_its_rows_error_from_the_file(seed, tmp_path):
	feeds = {"x": normal(32, 64, seed=seed)}
	# TF32 is a switch of the runtime, which no file holds.
	variants = [
		wb.Variant("sim", name, accumulate="fp32", name=f"sim:{name}")  # as every CPU runtime does
		for name in FORMATS
		if name != "tf32"
	]
	variants += ["ort:int8", "ort:fp8", "ort:int4"]
	study = compare(random_network(seed), variants, data=feeds)
	(exact,) = study.outputs("reference").values()
	for name, row in study.table().iloc[1:].iterrows():
		path = tmp_path / "file.onnx"
		origin, _ = exported(study, name, path)
		assert (row.rel_error > 1e-4) == (name != "sim:fp32")
		for runtime in ({"library": "onnx.reference"}, origin["runtime"]):
			found = error(run_as_named(runtime, path, feeds), exact)
			assert found == pytest.approx(row.rel_error, rel=0.1, abs=1e-6), (name, runtime)


def test_a_file_says_that_only_tensorrt_has_its_rows_fp16_sums(tmp_path):
	text = "g (float[N,1024] x) => (float[N,8] y) { p = MatMul(x, w)\n y = Neg(p) }"
	model, feeds = model_from_text(text, w=normal(1024, 8, seed=1)), {"x": normal(32, 1024)}
	wide = wb.Variant("sim", "fp16", accumulate="fp32")
	study, path = compare(model, ["sim:fp16", wide], data=feeds), tmp_path / "file.onnx"
	origin, said = exported(study, "sim:fp16", path)
	assert (origin["runtime"], said) == (None, "")
	assert "as TensorRT does" in origin["checks"][-1]
	(exact,) = study.outputs("reference").values()
	found = error(run_as_named({"library": "onnx.reference"}, path, feeds), exact)
	assert found == pytest.approx(study.table().rel_error[wide.name], rel=0.1)
	assert "as TensorRT does" not in str(exported(study, wide.name, path)[0]["checks"])


def test_an_export_is_simulated_with_its_own_rows_plan(tmp_path):
	text = "g (float[N,3,8,8] x) => (float[N,8,6,6] y) { c = Conv(x, w)\n y = Relu(c) }"
	study = compare(model_from_text(text, w=normal(8, 3, 3, 3)), "ort:fp8", data=normal(16, 3, 8, 8))
	origin, _ = exported(study, "ort:fp8", tmp_path / "fp8.onnx")
	assert origin["plan"]["effective"].startswith("fp8 (1 of 1 layers)")
	torch = pytest.importorskip("torch")
	torch.manual_seed(0)
	long_sums = torch.nn.Sequential(torch.nn.Linear(4096, 16), torch.nn.ReLU()).eval()
	study = compare(long_sums, "torch:fp16", data=normal(32, 4096))
	origin, said = exported(study, "torch:fp16", tmp_path / "fp16.onnx")
	assert said == "" and "TensorRT" not in str(origin["checks"])


def test_a_row_that_was_measured_with_other_layers_quantized_says_so(tmp_path):
	study = compare(mlp(), "sim:fp8", data=X)
	assert "The study measured" not in exported(study, "sim:fp8", tmp_path / "a.onnx")[1]
	study.record.rows["sim:fp8"].effective = "simulated fp8 (1 of 2 layers), rest fp16"
	said = exported(study, "sim:fp8", tmp_path / "a.onnx")[1]
	assert "but the file holds fp8 (2 of 2 layers)" in said


@needs_recent_ort
def test_a_file_that_a_default_session_spoils_says_which_setting_it_needs(tmp_path):
	study = compare("example:fashion", "sim:fp8")
	origin, said = exported(study, "sim:fp8", tmp_path / "fp8.onnx")
	(setting,) = origin["runtime"]["settings"]
	assert "ORT_DISABLE_ALL" in setting and setting in said
	default, row = map(float, re.search(r"error of (\S+), against (\S+) in", said).groups())
	assert default > 5 * row and row == float(f"{study.table().rel_error['sim:fp8']:.2g}")


def test_a_file_that_onnx_runtime_cannot_load_says_so(tmp_path):
	_, said = exported(compare(mlp(), "sim:bf16", data=X), "sim:bf16", tmp_path / "bf16.onnx")
	assert re.search("onnxruntime .* does not run.*TensorRT.*onnx.reference", said, re.S)


def test_a_runtime_that_hides_the_rows_overflow_is_pointed_out(tmp_path):
	study = compare(root_of_square(), "sim:fp16", data=normal(8, 4, deviation=1000))
	origin, said = exported(study, "sim:fp16", tmp_path / "half.onnx")
	assert "against inf in its row" in said and "hides the row's fault" in said
	assert origin["runtime"]["library"].startswith("onnx.reference")


def test_tf32_is_not_said_to_be_in_the_file(tmp_path):
	origin, said = exported(compare(mlp(), "sim:tf32", data=X), "sim:tf32", tmp_path / "a.onnx")
	assert origin["runtime"] is None and "TF32" in said


def test_a_file_that_agrees_gives_no_warning_and_says_where_it_came_from(tmp_path):
	onnx.save(mlp(), tmp_path / "net.onnx")
	variant = wb.Variant("ort", "int8", keep="node:logits", name="mine")
	study = compare(tmp_path / "net.onnx", [variant], data=X, calibration=X[:20])
	origin, _ = exported(study, "mine", tmp_path / "int8.onnx")
	assert origin["source"]["files"] == ["net.onnx"]
	assert origin["source"]["fingerprint"] == study.record.model.fingerprint
	assert origin["plan"]["keep"] == ["node:logits"] and "1 of 2" in origin["plan"]["effective"]
	assert origin["calibration"]["samples"] == 20
	assert origin["versions"]["onnxruntime"] == onnxruntime.__version__
	assert str(tmp_path) not in json.dumps(origin)
	assert exported(study, "reference", tmp_path / "fp32.onnx")[1] == ""
	with zipfile.ZipFile(study.export("mine", tmp_path / "int8.engine")) as engine:
		assert json.loads(engine.read("engine.json"))["origin"]["plan"] == origin["plan"]


def test_a_variant_with_no_measured_row_is_measured_and_says_so(study, tmp_path):
	assert "Simulated now" in exported(study, "trt:bf16@cpu", tmp_path / "a.onnx")[1]
	namesake = wb.Variant("sim", "fp8", name="sim:fp16")
	assert "no measured row" in exported(study, namesake, tmp_path / "b.onnx")[1]


def test_a_torch_row_is_exported_only_if_its_graph_is_as_good(tmp_path):
	torch = pytest.importorskip("torch")

	class Norm(torch.nn.Linear):
		def forward(self, x):
			wide = super().forward(x).float()
			return (wide * wide.pow(2).mean(-1, keepdim=True).rsqrt()).to(x.dtype)

	torch.manual_seed(0)
	model, path = wb.load(Norm(16, 16).eval(), torch.tensor(X)), tmp_path / "half.onnx"
	with pytest.raises(StudyError, match="PyTorch's own arithmetic"):
		compare(model, "torch:fp16", data=1000 * X).export("torch:fp16", path)
	assert not path.exists()
	origin, _ = exported(compare(model, "torch:fp16", data=X), "torch:fp16", path)
	assert origin["plan"]["backend"] == "torch"


@posix_only
@pytest.mark.parametrize("target", ["net.onnx", "weights.onnx", "link.onnx", "other.onnx"])
def test_an_export_never_replaces_the_source_or_its_weights(target, tmp_path):
	location = "other.onnx.data" if target == "other.onnx" else "weights.onnx"
	onnx.save(mlp(), tmp_path / "net.onnx", save_as_external_data=True, location=location)
	(tmp_path / "link.onnx").symlink_to("net.onnx")
	before = {file: file.read_bytes() for file in tmp_path.iterdir()}
	with pytest.raises(FileError, match="would replace"):
		compare(tmp_path / "net.onnx", "sim:fp16", data=X).export("sim:fp16", tmp_path / target)
	assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


@posix_only
@pytest.mark.parametrize("name", ["a.onnx", "a.engine", "a.study"])
def test_a_write_goes_through_a_link_and_keeps_the_permissions(study, name, tmp_path):
	def write(path):
		return study.save(path) if name == "a.study" else study.export("ort:int8", path)

	real, link, pipe = tmp_path / "real", tmp_path / name, tmp_path / f"pipe-{name}"
	real.touch()
	real.chmod(0o640)
	link.symlink_to(real)
	write(link)
	assert link.is_symlink() and real.stat().st_size > 1000
	assert stat.S_IMODE(real.stat().st_mode) == 0o640
	os.mkfifo(pipe)
	with pytest.raises(FileError, match="pipe or a device"):
		write(pipe)
	assert pipe.is_fifo()


def test_a_row_that_was_saved_with_no_task_is_not_said_to_be_judged():
	saved = wb.load_study(Path(__file__).parents[1] / "results" / "version_1.study")
	assert summary(saved.record.rows["ort:int8"].scores) == "an error of 0.013"


def test_a_row_that_was_computed_in_fp32_warns_of_what_true_fp16_does(tmp_path):
	for deviation, warned in ((1000, True), (1, False)):
		study = compare(root_of_square(), "ort:fp16", data=normal(64, 4, deviation=deviation))
		assert study.table().judgement["ort:fp16"] == "close" and "in fp32" in study.verdict
		assert ("judged breaks" in exported(study, "ort:fp16", tmp_path / "a.onnx")[1]) == warned


@pytest.mark.parametrize("other", ["RandomNormalLike<scale=1e-4>(x)", "Sin(large)"])
@needs_recent_ort
def test_noise_or_a_worse_output_does_not_hide_that_another_is_spoilt(other, tmp_path):
	graph = f"""g (float[N,16] x) => (float[N,16] y, float[N,16] z) {{
        a = MatMul(x, w)\n b = Relu(a)\n y = MatMul(b, w)\n large = Mul(a, gain)\n z = {other}
    }}"""
	model = model_from_text(graph, w=normal(16, 16, seed=1), gain=np.float32(100))
	origin, said = exported(compare(model, "ort:fp8", data=X), "ort:fp8", tmp_path / "a.onnx")
	assert "default settings, output 'y'" in said
	assert not origin["runtime"] or origin["runtime"]["settings"]


def test_a_runtime_that_crashes_on_the_file_is_a_finding(study, tmp_path, monkeypatch):
	def write_with_a_crash(export, progress, trying):
		def crash_at_first(reader):
			trying(reader)
			if "default" in reader:
				os._exit(3)

		return write_graph(export, progress, crash_at_first)

	monkeypatch.setitem(handing_over._WRITERS, ".onnx", write_with_a_crash)
	_, said = exported(study, "sim:fp16", tmp_path / "a.onnx")
	assert "default settings, the file does not run" in said and "exit code 3" in said


@pytest.mark.parametrize(
	("error", "row", "agrees", "harmless"),
	[
		(0.0105, 0.01, True, True),
		(0.014, 0.01, False, True),
		(0.016, 0.01, False, False),
		(0.001, 0.01, False, True),
		(0.3, 0.9, False, False),
		(5e-5, 0.0, True, True),
	],
)
def test_the_limits_of_the_check_are_those_of_the_manual(error, row, agrees, harmless):
	trial = Trial(None, error, row)
	assert (trial.agrees, trial.is_harmless) == (agrees, harmless)


def test_an_engine_that_departs_from_its_row_says_so(tmp_path):
	study = compare(mlp(), "ort:int8", data=X)
	with warnings.catch_warnings():
		warnings.simplefilter("error", UserWarning)
		study.export("ort:int8", tmp_path / "a.engine")
	study.record.rows["ort:int8"].scores.running_errors["logits"] /= 1.2
	with pytest.warns(UserWarning, match="against .* in its row"):
		study.export("ort:int8", tmp_path / "a.engine")


def test_a_variant_that_cannot_run_here_is_simulated_with_what_it_keeps(tmp_path):
	study = compare(root_of_square(), "ort:fp32", data=normal(64, 4, deviation=1000))
	for keep, word in (((), "breaks"), (["*"], "close")):
		variant = wb.Variant("trt", "fp16", device="cpu", keep=keep)
		assert f"judged {word}" in exported(study, variant, tmp_path / "a.onnx")[1]


def test_a_study_of_an_earlier_lowering_says_so_when_it_gets_its_model(tmp_path, recwarn):
	study, path = compare(mlp(), "sim:fp16", data=X), tmp_path / "saved.study"
	study.save(path)
	wb.load_study(path, mlp(), X)
	assert not [one for one in recwarn if "earlier release" in str(one.message)]
	released = wb.load_study(Path(__file__).parents[1] / "results" / "version_1.study")
	study.record.lowering = released.record.lowering
	study.save(path)
	with pytest.warns(UserWarning, match="An earlier release measured"):
		wb.load_study(path, mlp(), X)
