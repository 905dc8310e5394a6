"""ONNX Runtime on CUDA. test_contract.py and test_on_gpu.py hold it to what all engines do."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx_ir as ir
import pytest
import torch

import workbench as wb
from tests.engines.models import (
	cnn,
	dense,
	expected,
	from_text,
	gpu,
	images,
	non_zero,
	ort_cuda,
	rel_error,
	rows,
	with_foreign_ends,
)
from tests.graphs import mlp, model_from_text, root_of_square
from tests.runtimes import needs_recent_ort
from workbench.data import to_samples
from workbench.engines import Variant, build_engine, effective, plan_for, providers
from workbench.engines.session import Session, session_options, stored_graph
from workbench.errors import BuildError
from workbench.models import load_model
from workbench.precision import lower_typed


def on_cuda(test):
	return gpu(ort_cuda(test))


def flattening():
	return model_from_text(
		"""g (float[N,4,4] x) => (float[N,16] y) {
            size = Shape<end=1>(x)
            shape = Concat<axis=0>(size, rest)
            flat = Reshape(x, shape)
            y = Relu(flat)
        }""",
		rest=np.array([-1]),
	)


def recording_session(proto, device, profile=None):
	options = session_options(optimise=False)
	options.add_session_config_entry(*providers.RECORD_ASSIGNMENT)
	if profile:
		options.enable_profiling, options.profile_file_prefix = True, str(profile)
	files = stored_graph(load_model(proto).graph())
	return Session(files, options, providers.providers_for(device))


def assignment(session):
	return providers.assignment(session, ir.load(session.path).graph)


@pytest.mark.parametrize(
	("precision", "keep", "allowed", "noted"),
	[
		("tf32", [], True, False),
		("fp32", [], False, False),
		("int8", [], False, False),
		("fp16", [], True, False),
		("fp16", ["active"], True, False),
		("fp16", ["y"], False, True),
	],
)
def test_tensor_cores_are_allowed_unless_fp32_would_become_tf32(precision, keep, allowed, noted):
	model = load_model(cnn())
	plan = plan_for(model, Variant("ort", precision, keep=keep), to_samples(model, images(2)))
	found = providers.choose_tf32(lower_typed(model, plan).graph, effective.of_plan(model, plan))
	assert (found.allowed, "keep 'y' in true fp32" in "".join(found.notes)) == (allowed, noted)


@needs_recent_ort
def test_a_weight_that_is_dequantized_on_the_cpu_is_counted():
	proto = model_from_text(
		"""g (float[N,16] x) => (float[N,16] y) {
            weight = DequantizeLinear(w, scale)
            y = MatMul(x, weight)
        }""",
		scale=np.float32(0.03),
		w=(rows(16) * 30).astype("i1"),
	)
	assert set(assignment(recording_session(proto, "cpu")).on_cpu) == {"weight", "y"}


@needs_recent_ort
def test_nodes_on_the_cpu_are_counted_unless_they_only_work_out_shapes():
	found = assignment(recording_session(flattening(), "cpu"))
	assert found.on_cpu == {"flat": "Reshape", "y": "Relu"}
	summary, notes = providers.describe(found, effective.of_graph(ir.from_proto(flattening())))
	assert summary == "fp32, 2 nodes on the CPU"
	assert "'y' (Relu)" in notes[0]


def test_a_release_that_cannot_say_where_nodes_run_is_not_taken_for_all_gpu(monkeypatch):
	monkeypatch.setattr(providers.onnxruntime, "__version__", "1.23.2")
	found = assignment(recording_session(flattening(), "cpu"))
	summary, _ = providers.describe(found, effective.of_graph(ir.from_proto(flattening())))
	assert summary == "fp32, perhaps partly on the CPU"


def test_a_session_that_did_not_get_cuda_is_refused():
	with pytest.raises(BuildError, match="would have run on the CPU"):
		providers.require_cuda(recording_session(flattening(), "cpu"))


@on_cuda
def test_the_nodes_said_to_fall_back_are_those_that_a_real_run_has_on_the_cpu(tmp_path):
	session = recording_session(with_foreign_ends(), "cuda:0", tmp_path / "profile")
	session.run({"x": rows(3, 64).reshape(3, 16, 2, 2)})
	events = json.loads(Path(session.native.end_profiling()).read_bytes())
	on_cpu = {
		event["args"]["op_name"]
		for event in events
		if event["cat"] == "Node" and event["args"].get("provider") == "CPUExecutionProvider"
	}
	assert "Det" in on_cpu
	assert set(assignment(session).on_cpu.values()) == on_cpu


@on_cuda
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_graph_that_is_partly_on_the_cpu_says_so_and_is_right(precision):
	engine = build_engine(load_model(with_foreign_ends()), f"ort:{precision}@cuda")
	inputs = [rows(3, 64, seed).reshape(3, 16, 2, 2) for seed in range(5)]
	results = [engine(torch.from_numpy(x).cuda()) for x in inputs]
	for x, (y, distinct) in zip(inputs, results, strict=True):
		assert rel_error(y, expected(with_foreign_ends(), x=x)[0]) < 3e-3
		assert distinct.is_cuda
		assert distinct.tolist() == [0, 1]
	assert engine.info.effective.endswith("nodes on the CPU")
	assert "'first' (Det)" in engine.info.notes[-1]
	timer = engine.timer({"x": inputs[0]})
	assert min(timer.device(3)) > 0
	assert not timer.launch_bound


@on_cuda
def test_arithmetic_on_shapes_is_no_fallback():
	engine = build_engine(load_model(flattening()), "ort:fp32@cuda")
	assert engine.info.effective == "fp32"
	np.testing.assert_array_equal(engine(rows(3).reshape(3, 4, 4)), np.maximum(rows(3), 0))


@on_cuda
def test_fp16_is_true_fp16():
	engine = build_engine(load_model(root_of_square()), "ort:fp16@cuda")
	assert np.isinf(engine(np.full((1, 4), 300, "f"))).all()
	assert engine.info.effective == "fp16"


@on_cuda
@pytest.mark.parametrize(("precision", "low", "high"), [("fp32", 0, 5e-6), ("tf32", 5e-5, 2e-3), ("bf16", 1e-3, 2e-2)])
def test_a_float_format_errs_as_its_name_says(precision, low, high):
	proto, x = mlp(width=256, classes=64), rows(64, 256)
	engine = build_engine(load_model(proto), f"ort:{precision}@cuda")
	assert low < rel_error(engine(x), expected(proto, x=x)[0]) < high
	assert engine.info.effective == precision


@on_cuda
@pytest.mark.parametrize("precision", ["int8", "fp8", "int4"])
@pytest.mark.parametrize(("proto", "x"), [(mlp(), rows(16)), (cnn(), images(2))], ids=["mlp", "cnn"])
def test_a_quantized_graph_gives_its_own_values(precision, proto, x):
	model, variant = load_model(proto), Variant("ort", precision, device="cuda")
	samples = to_samples(model, x)
	typed = ir.to_proto(lower_typed(model, plan_for(model, variant, samples)))
	truth, source = expected(typed, x=x)[0], expected(proto, x=x)[0]
	result = build_engine(model, variant, calibration=samples)(x)
	assert rel_error(result, truth) < 0.6 * rel_error(source, truth)


@on_cuda
@pytest.mark.parametrize("rest", ["fp32", "fp16"])
def test_int8_is_said_to_be_computed_in_floats_and_is(rest):
	variant = Variant("ort", "int8", device="cuda", rest=rest)
	engine = build_engine(dense(), variant, calibration=to_samples(dense(), rows(16)))
	operators = set(engine.layers().type)
	assert "DequantizeLinear" in operators
	assert not any(name.startswith(("QLinear", "QGemm")) or "Integer" in name for name in operators)
	assert engine.info.effective.startswith("int8")
	assert ", computed in fp" in engine.info.effective


@on_cuda
def test_data_can_decide_an_outputs_size():
	engine = build_engine(load_model(non_zero()), "ort:fp32@cuda")
	for x in (rows(3), -np.ones((2, 16), "f"), rows(5)):
		np.testing.assert_array_equal(engine(x), expected(non_zero(), x=x)[0])


@on_cuda
def test_a_shape_input_and_other_types_arrive():
	model = from_text(
		"""g (bool[N,1] x, int64[2] size) => (bool[A,B] y, bool[N,1] same) {
            y = Expand(x, size)
            same = Identity(x)
        }"""
	)
	x = torch.tensor([[True], [False]], device="cuda")
	y, same = build_engine(model, "ort:fp32@cuda")(x, torch.tensor([2, 3], device="cuda"))
	assert y.tolist() == [[True] * 3, [False] * 3]
	assert torch.equal(same, x)


@on_cuda
def test_a_layers_time_is_that_of_its_own_kernels():
	model = from_text(
		"""g (float[4096,4096] x, float[4] small) => (float[4096,4096] product, float[4] tiny) {
            product = MatMul(x, x)
            tiny = Sigmoid(small)
        }"""
	)
	times = build_engine(model, "ort:fp32@cuda").layers().set_index("layer").time_ms
	assert 0 < 20 * times["tiny"] < times["product"]  # their launches take about the same


@on_cuda
def test_an_operator_with_no_kernel_is_named_with_a_way_out():
	model = from_text(
		"""g (float[N,32,16,16] x) => (float[N,32,15,15] y) {
            active = Relu(x)
            y = MaxPool<kernel_shape=[2,2]>(active)
        }"""
	)
	with pytest.raises(BuildError, match=r"no kernel for 'y' \(MaxPool\).*keep=\['op:MaxPool'\]"):
		build_engine(model, "ort:bf16@cuda")
	kept = Variant("ort", "bf16", device="cuda", keep="op:MaxPool")
	assert build_engine(model, kept)(images(2)).shape == (2, 32, 15, 15)


@on_cuda
def test_an_engine_whose_kernels_take_pinned_buffers_can_be_timed_and_closed():
	script = """
from tests.engines.models import from_text, rows
from workbench.engines import build_engine
model = from_text("g (float[N,16] x, float[N,8] z) => (float[N,40] y) {y = Concat<axis=1>(x,z,x)}")
feeds = {"x": rows(4), "z": rows(4, 8)}
for _ in range(20):
    with build_engine(model, "ort:fp32@cuda") as engine:
        engine.run(feeds)
        engine.timer(feeds).device(200)
"""
	done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
	assert done.returncode == 0, done.stderr


@on_cuda
def test_an_export_in_fp32_says_how_to_switch_tf32_off(tmp_path):
	model, x = load_model(mlp(width=256, classes=64)), rows(64, 256)
	study = wb.compare(model, ["ort:fp32@cuda"], data=x, latency=False, progress=False)
	with pytest.warns(UserWarning, match="as well as its row with providers=.*'use_tf32': 0"):
		study.export("ort:fp32@cuda", tmp_path / "model.onnx", progress=False)


@on_cuda
def test_without_pytorch_it_finds_its_libraries_and_says_that_it_copies():
	script = """
import sys
sys.modules["torch"] = None
from tests.engines.models import cnn, expected, images, rel_error
from workbench.engines import build_engine
from workbench.models import load_model
engine = build_engine(load_model(cnn()), "ort:fp32@cuda")
assert rel_error(engine(images(2)), expected(cnn(), x=images(2))[0]) < 1e-5
assert engine.layers().time_ms.isna().all()
print(engine.info.effective, *engine.info.notes)
"""
	done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
	assert done.stdout.startswith("fp32 PyTorch cannot use this GPU, so"), done.stderr
