import copy
from functools import cache

import numpy as np
import pytest
import torch

from tests.engines.models import gpu, module_and_model, rel_error, rows
from tests.runtimes import torchscript
from workbench.engines import Variant, build_engine, reference_variant, why_unavailable
from workbench.engines.pytorch.arithmetic import arithmetic
from workbench.errors import EngineError, VariantError
from workbench.models import load_model

DEVICES = ["cpu", pytest.param("cuda", marks=gpu)]


class Length(torch.nn.Module):
	def forward(self, x):
		return (x * x).sqrt()


@cache
def overflowing(kind):
	"""BatchNorm's variance and the square in `length` are both beyond fp16."""
	net = torch.nn.Sequential()
	net.add_module("first", torch.nn.ReLU(inplace=True))
	net.add_module("length", Length())
	net.add_module("norm", torch.nn.BatchNorm1d(16))
	net.norm.running_var.fill_(1e6)
	net.eval()
	example = (torch.ones(4, 16),)
	if kind == "program":
		return load_model(torch.export.export(net, example))
	return load_model(torchscript().trace(net, example) if kind == "script" else net, example=example)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("precision", "dtype"), [("fp16", torch.half), ("bf16", torch.bfloat16)])
def test_sixteen_bits_match_the_module_converted_by_hand(device, precision, dtype):
	net, model = module_and_model()
	x = torch.from_numpy(rows(4)).to(device)
	with torch.no_grad():
		truth = copy.deepcopy(net).to(device, dtype)(x.to(dtype), x.to(dtype))["logits"].float()
	engine = build_engine(model, f"torch:{precision}@{device}")
	assert torch.equal(engine(x, x)["logits"], truth)
	assert engine.info.effective == precision


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", ["module", "script", "program"])
@pytest.mark.parametrize("pattern", ["BatchNorm1d", "op:BatchNormalization", "module:no*"])
def test_half_with_batchnorm_kept_holds_a_variance_that_fp16_cannot(device, kind, pattern):
	x, half = np.full((4, 16), 100, "f"), Variant("torch", "fp16", device=device)
	assert (build_engine(overflowing(kind), half)(x) == 0).all()
	kept = build_engine(overflowing(kind), half.replace(keep=pattern))
	np.testing.assert_allclose(kept(x), 0.1, rtol=1e-3)
	assert kept.info.effective == "fp16, 1 module in fp32"


@pytest.mark.parametrize("kind", ["module", "program"])
def test_a_kept_module_computes_in_fp32_throughout(kind):
	variant = Variant("torch", "fp16", device="cpu", keep=["length", "norm"])
	result = build_engine(overflowing(kind), variant)(np.full((4, 16), 300, "f"))
	np.testing.assert_allclose(result, 0.3, rtol=1e-3)


def test_a_pattern_that_cannot_be_kept_raises():
	with pytest.raises(VariantError, match="Did you mean 'length'"):
		build_engine(overflowing("module"), Variant("torch", "fp16", keep="lenght"))
	with pytest.raises(VariantError, match="only BatchNorm"):
		build_engine(overflowing("script"), Variant("torch", "fp16", keep="length"))


def test_a_module_that_works_in_place_leaves_the_callers_input_alone():
	x = rows(4)
	build_engine(overflowing("module"), "torch:fp32")(x)
	np.testing.assert_array_equal(x, rows(4))


@pytest.mark.parametrize("device", DEVICES)
def test_a_function_takes_the_tensors_that_it_captured_along(device):
	weight = torch.from_numpy(rows(16, seed=1))
	model = load_model(lambda x: x @ weight, example=torch.ones(4, 16))
	result = build_engine(model, f"torch:fp16@{device}")(rows(4))
	assert 1e-5 < rel_error(result, rows(4) @ weight.numpy()) < 2e-3


@pytest.mark.parametrize("device", DEVICES)
def test_the_reference_is_strict_whatever_the_user_has_set_and_leaves_that_alone(device):
	net, model = module_and_model()
	x = torch.from_numpy(rows(64))
	with torch.no_grad():
		truth = copy.deepcopy(net).double()(x.double(), x.double())["logits"]
	engine = build_engine(model, reference_variant(model).replace(device=device))
	torch.set_float32_matmul_precision("medium")
	try:
		with torch.autocast(device):
			assert rel_error(engine(x, x)["logits"], truth) < 1e-6
		assert torch.get_float32_matmul_precision() == "medium"
	finally:
		torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("tf32", [False, True])
def test_both_sets_of_switches_agree_during_a_call_and_are_as_before_after_it(tf32):
	def state():
		cuda, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
		return cuda.allow_tf32, cudnn.allow_tf32, cuda.fp32_precision, cudnn.conv.fp32_precision

	before = state()
	with arithmetic("cpu", tf32=tf32):
		assert state() == (tf32, tf32, *["tf32" if tf32 else "ieee"] * 2)
	assert state() == before


def test_what_pytorch_cannot_do_on_the_cpu_has_a_reason():
	model = module_and_model()[1]
	for text, reason in [
		("int4", "int8 and fp8 only"),
		("fp8", "sim:fp8"),
		("tf32", "sim:tf32"),
		("fp16+graph", "+compile"),
	]:
		assert reason in why_unavailable(f"torch:{text}@cpu", model)


@gpu
@pytest.mark.parametrize("text", ["torch:tf32", "torch:tf32+compile", "torch:fp16+compile"])
def test_tf32_and_compiled_variants_round_as_they_should(text):
	net, model = module_and_model()
	x = torch.from_numpy(rows(256))
	truth = net(x, x)["logits"].detach()
	assert 1e-5 < rel_error(build_engine(model, text)(x, x)["logits"], truth) < 3e-3


@gpu
def test_eager_is_launch_bound_where_a_graph_is_quicker():
	feeds = {"x": rows(4), "shift": rows(4)}
	eager, graph = (
		build_engine(module_and_model()[1], f"torch:fp16+{mode}").timer(feeds) for mode in ("eager", "graph")
	)
	assert np.median(graph.device(50)) < np.median(eager.device(50))
	assert eager.launch_bound


@gpu
def test_a_module_that_waits_for_the_gpu_is_refused_as_a_graph_and_harms_nothing():
	model = load_model(lambda x: torch.nonzero(x > 0), example=torch.ones(4, 16))
	engine = build_engine(model, "torch:fp32+graph")
	for _ in range(2):
		with pytest.raises(EngineError, match="cannot run as a CUDA graph"):
			engine(rows(4))
	assert torch.randn(4, device="cuda").isfinite().all()
