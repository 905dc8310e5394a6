"""What only a real GPU can show."""

import gc
import os
import re
import subprocess
import sys
import weakref

import numpy as np
import pytest
import torch

from tests.engines.models import (
	ONE_TO_EIGHT,
	cnn,
	dense,
	expected,
	from_text,
	gpu,
	images,
	module_and_model,
	ort_cuda,
	rel_error,
	rows,
)
from tests.engines.test_contract import Foreign
from tests.graphs import mlp
from workbench.data import Profile, to_samples
from workbench.engines import Variant, build_engine, build_from_graph, load_engine, machine
from workbench.engines.tensorrt import library
from workbench.errors import BuildError, EngineError
from workbench.models import load_model

pytestmark = gpu
QUEUED = ["trt:fp16", "torch:fp16", "torch:fp16+graph"]
CUDA_VARIANTS = [*QUEUED, pytest.param("ort:fp16@cuda", marks=ort_cuda)]


def test_the_real_driver_is_read_as_its_own_tools_read_it():
	said = subprocess.run("nvidia-smi", capture_output=True, encoding="utf-8").stdout
	assert re.search(rf"CUDA.* Version: {machine.dotted(machine.gpus()[0].driver_cuda)}\s", said)
	assert machine.dotted(machine.torch_cuda()) == torch.version.cuda
	code = "from workbench import engines; print(engines.why_unavailable('trt:fp16'))"
	hidden = os.environ | {"CUDA_VISIBLE_DEVICES": "-1"}
	assert b"DEVICES='-1'" in subprocess.check_output([sys.executable, "-c", code], env=hidden)


def test_engines_that_differ_in_their_profiles_share_their_kernels(monkeypatch, tmp_path):
	monkeypatch.setenv("WORKBENCH_CACHE", str(tmp_path))
	model, (one, many) = load_model(mlp()), (Profile({"x": ((n, 16),) * 3}) for n in (1, 512))

	def kernel_bytes():
		(entry,) = (tmp_path / "kernels").glob("*.entry")
		return entry.stat().st_size

	whole = build_engine(model, "trt:fp16", profiles=[one, many])
	before = kernel_bytes()
	build_engine(model, "trt:fp16", profiles=[many])
	assert kernel_bytes() > before
	x = np.ones((512, 16), "f")
	assert rel_error(whole(x), build_engine(model, "ort:fp32")(x)) < 1e-2


def truth(x):
	with torch.no_grad():
		return module_and_model()[0](x.cpu(), x.cpu())["logits"]


@pytest.mark.parametrize("variant", CUDA_VARIANTS)
def test_cuda_in_gives_cuda_out_without_waiting_for_the_gpu(variant):
	engine, x = build_engine(module_and_model()[1], variant), torch.randn(4, 16, device="cuda")
	for other in (x, Foreign(x), x.cpu(), x.cpu().numpy(), x.T.contiguous().T):
		result = engine(x, other)["logits"]
		assert result.is_cuda
		assert rel_error(result, truth(x)) < 3e-3
	torch.cuda._sleep(2_000_000_000)
	engine(x, x)
	assert variant not in QUEUED or not torch.cuda.current_stream().query()
	host = x.cpu().numpy()
	assert engine.run({"x": host, "shift": host}, keep_on_gpu=True)["logits"].is_cuda


@pytest.mark.parametrize("variant", CUDA_VARIANTS)
def test_calls_keep_their_order_on_whichever_stream_the_caller_uses(variant):
	engine = build_engine(module_and_model()[1], variant)
	streams = [torch.cuda.Stream(), torch.cuda.Stream(), torch.cuda.default_stream()]
	calls = []
	for call in range(12):
		with torch.cuda.stream(streams[call % 3]):
			x = torch.zeros(4, 16, device="cuda")
			torch.cuda._sleep(20_000_000)  # an engine that ran ahead would read the zeros
			x += call + 1
			calls.append((x, engine(x, x)["logits"] * 2))
	torch.cuda.synchronize()
	assert max(rel_error(result, 2 * truth(x)) for x, result in calls) < 3e-3


def test_inputs_that_keep_their_address_are_read_afresh_and_not_kept():
	engine = build_engine(module_and_model()[1], "trt:fp16")
	x, other = (torch.zeros(4, 16, device="cuda") for _ in range(2))
	calls = []
	for call in range(60):
		x.normal_()
		given = x if call % 20 < 19 else other.copy_(x)
		shift = given if call < 30 else given.cpu()
		calls.append((x.clone(), engine(given, shift)["logits"]))
	assert max(rel_error(result, truth(value)) for value, result in calls) < 3e-3
	for _ in range(3):
		assert rel_error(engine(x.normal_(), x)["logits"], truth(x)) < 3e-3
		assert engine.last_ms > 0
	held = weakref.ref(x)
	del x, given
	assert held() is None


def test_large_host_inputs_arrive_whole_even_when_the_caller_does_not_wait():
	model = from_text("g (float[3,1000003] x) => (float[3,1000003] y) { y = Neg(x) }")
	engine = build_engine(model, "trt:fp32")
	inputs = [rows(3, 1000003, seed) for seed in range(6)]
	for x in inputs:
		np.testing.assert_array_equal(engine(x), -x)
	torch.cuda._sleep(200_000_000)
	results = [engine.run({"x": x}, keep_on_gpu=True)["y"] for x in inputs]
	for x, result in zip(inputs, results, strict=True):
		np.testing.assert_array_equal(result.cpu(), -x)


def test_graphs_of_many_shapes_do_not_disturb_each_other():
	proto = cnn()
	engine = build_engine(load_model(proto), "trt:fp16")
	(all_rows,) = expected(proto, x=images(6))
	for _ in range(6):
		for count in (1, 6, 3):
			assert rel_error(engine(images(6)[:count]), all_rows[:count]) < 3e-3


@pytest.mark.parametrize("variant", CUDA_VARIANTS)
def test_closing_gives_the_memory_back(variant):
	x = torch.randn(4, 16, device="cuda")

	def use():
		with build_engine(module_and_model()[1], variant) as engine:
			timer = engine.timer({"x": x, "shift": x})
			timer.device(2)
		return engine, timer

	use()
	gc.collect()
	torch._C._cuda_clearCublasWorkspaces()
	before = torch.cuda.memory_allocated()
	_, timer = use()
	torch._C._cuda_clearCublasWorkspaces()
	assert torch.cuda.memory_allocated() == before
	with pytest.raises(EngineError, match="closed"):
		timer.device(1)


@pytest.mark.parametrize("precision", ["bf16", "int8", "fp8", "int4"])
def test_low_precisions_err_about_as_much_as_their_simulation(precision):
	proto, x = mlp(width=3072, classes=64), rows(32, 3072)
	model = load_model(proto)
	real, simulated = (
		rel_error(
			build_engine(model, f"{backend}:{precision}", calibration=to_samples(model, x))(x),
			expected(proto, x=x)[0],
		)
		for backend in ("trt", "sim")
	)
	assert 0.6 < real / simulated < 1.5


def test_fp32_is_called_fp32_only_where_it_is(tmp_path):
	script = """
import sys
from tests.engines.models import cnn, expected, images, rel_error
from workbench.engines import build_engine, load_engine
from workbench.models import load_model
building = sys.argv[1] == "build"
engine = build_engine(load_model(cnn()), "trt:fp32") if building else load_engine(sys.argv[2])
error = rel_error(engine(images(2)), expected(cnn(), x=images(2))[0])
assert engine.info.effective == ("fp32" if error < 1e-5 else "tf32"), (engine.info.effective, error)
engine.save(sys.argv[2])
print(engine.info.effective)
"""

	def run(action, **environment):
		command = [sys.executable, "-c", script, action, tmp_path / "fp32.engine"]
		done = subprocess.run(command, env=os.environ | environment, text=True, capture_output=True)
		return done.stdout + done.stderr

	assert run("build", NVIDIA_TF32_OVERRIDE="0") == "fp32\n"
	assert "built with NVIDIA_TF32_OVERRIDE=0 in the environment" in run("load")
	assert run("build") == "tf32\n"


def test_an_output_whose_size_is_not_known_in_advance_comes_through_the_allocator(monkeypatch):
	# TensorRT-RTX has no operator of that kind, so the size of an ordinary output is withheld.
	from workbench.engines.tensorrt.context import Context

	infer = Context._infer_shapes

	def withhold(context):
		infer(context)
		context._shapes["logits"] = (-1, 10)

	monkeypatch.setattr(Context, "_infer_shapes", withhold)
	engine = build_engine(dense(), "trt:fp16")
	inputs = [rows(count, seed=seed) for seed in range(4) for count in (2, 7)]
	results = [engine(torch.from_numpy(x).cuda()) for x in inputs]
	for x, result in zip(inputs, results, strict=True):
		assert rel_error(result, expected(mlp(), x=x)[0]) < 3e-3


def test_a_bare_plan_loads_with_its_profiles_and_shape_tensors(tmp_path):
	model = from_text("g (float[N,1] x, int64[2] size) => (float[A,B] y) { y = Expand(x, size) }")
	profile = Profile({"x": ((1, 1), (2, 1), (4, 1)), "size": ((1, 1), (2, 3), (4, 8))})
	build_engine(model, "trt:fp32", profiles=[profile]).save_plan(tmp_path / "bare.plan")
	engine = load_engine(tmp_path / "bare.plan")
	assert engine.profiles == (profile,)
	result = engine(np.ones((2, 1), "f"), torch.tensor([2, 5], device="cuda"))
	assert result.is_cuda
	assert result.tolist() == [[1] * 5] * 2


def test_a_plan_that_does_not_load_names_this_tensorrt_and_gpu(tmp_path):
	path = tmp_path / "old.plan"
	build_engine(dense(), "trt:fp16").save_plan(path)
	path.write_bytes(path.read_bytes()[:200])
	with pytest.raises(EngineError, match=f"{library.load().name} on NVIDIA"):
		load_engine(path)


def test_a_hook_can_add_an_output():
	def expose(network):
		layers = map(network.get_layer, range(network.num_layers))
		network.mark_output(next(one for one in layers if one.name == "active").get_output(0))

	engine = build_engine(dense(), Variant("trt", "fp32", on_network=expose))
	assert [value.shape for value in engine(rows(3))] == [(3, 10), (3, 64)]


def test_a_typed_graph_can_expose_its_inner_tensors():
	graph = dense().graph()
	graph.graph.outputs.append(graph.graph.node("active").outputs[0])
	engine = build_from_graph(graph, Variant("trt", "fp32"), [ONE_TO_EIGHT])
	assert engine.run({"x": rows(3)})["active"].shape == (3, 64)


def test_a_users_cache_file_is_loaded_and_added_to(tmp_path):
	path = tmp_path / "mine.cache"
	variant = Variant("trt", "fp16", cache_file=path)
	build_engine(dense(), variant)(rows(2))
	first = path.stat().st_size
	build_engine(load_model(cnn()), variant)(images(2))
	assert path.stat().st_size > first
	path.write_text("my notes")
	with pytest.raises(BuildError, match="left as it is"):
		build_engine(dense(), variant)
	assert path.read_text() == "my notes"
