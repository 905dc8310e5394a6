"""torch:int8 and torch:fp8. int8 runs on a CPU too."""

import copy
import subprocess
import sys
from functools import cache

import numpy as np
import pytest
import torch
from torch import nn

import workbench as wb
from tests.engines.models import gpu, module_and_model, rel_error, rows
from tests.runtimes import torchscript
from workbench.engines import Variant, build_engine, machine, parse_variant, why_unavailable
from workbench.errors import BuildError, StudyError, VariantError
from workbench.models import load_model

pytestmark = pytest.mark.skipif(not machine.installed_version("torchao"), reason="needs torchao")
PLACES = [
	("int8", "cpu"),
	pytest.param("int8", "cuda", marks=gpu),
	pytest.param("fp8", "cuda", marks=gpu),
]
#: bf16 alone gives about 0.005.
ERRORS = {"int8": (0.007, 0.03), "fp8": (0.02, 0.09)}
INT8 = Variant("torch", "int8", device="cpu")


def loaded(module, *shape):
	return module.eval(), load_model(module, example=torch.randn(4, *shape))


@cache
def three_layers():
	torch.manual_seed(0)
	layers = nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, 32)
	return loaded(nn.Sequential(*layers), 64)


def exact(module, x):
	with torch.no_grad():
		return module(torch.from_numpy(x)).numpy()


def by_hand(module, x, precision, skipped=()):
	"""Each row of a layer's input and of its weight is rounded on a scale of its own."""

	def rounded(values):
		peak = values.abs().amax(dim=1, keepdim=True)
		if precision == "int8":
			return (values / (peak / 127.5)).round().clamp(-128, 127) * (peak / 127.5)
		scale = (peak / 448).bfloat16().float()
		return (values / scale).clamp(-448, 448).to(torch.float8_e4m3fn).float() * scale

	module = copy.deepcopy(module)
	for path, layer in module.named_modules():
		if isinstance(layer, nn.Linear) and path not in skipped:
			layer.weight.data = rounded(layer.weight.data)
			layer.register_forward_pre_hook(lambda _, inputs: rounded(inputs[0]))
	return exact(module, x)


@pytest.mark.parametrize(("precision", "device"), PLACES)
def test_a_layer_rounds_its_weight_and_its_input_as_the_notes_say(precision, device):
	torch.manual_seed(0)
	module, model = loaded(nn.Linear(64, 32), 64)
	# Values that bf16 holds, so that only the format rounds.
	x = torch.from_numpy(rows(32, 64)).bfloat16().float().numpy()
	rest = "fp32" if precision == "int8" else "bf16"
	engine = build_engine(model, Variant("torch", precision, device=device, rest=rest))
	if rest == "bf16":
		module = copy.deepcopy(module).bfloat16().float()
	truth = by_hand(module, x, precision)
	assert rel_error(engine(x), truth) < 0.35 * rel_error(exact(module, x), truth)
	assert engine.info.effective == f"{precision} (1 of 1 layers), rest {rest}"
	assert "each row" in engine.info.notes[0]


@pytest.mark.parametrize(
	"text",
	[
		"int8@cpu",
		*(
			pytest.param(f"{precision}+{mode}@cuda", marks=gpu)
			for precision in ERRORS
			for mode in ("eager", "graph", "compile")
		),
	],
)
def test_every_mode_runs_any_batch_on_every_call(text):
	module, model = three_layers()
	engine = build_engine(model, f"torch:{text}")
	low, high = ERRORS[parse_variant(f"torch:{text}").precision]
	for seed in range(3):
		x = rows(40, 64, seed)
		assert low < rel_error(engine(x), exact(module, x)) < high
		x[0] = 0
		assert rel_error(engine(x[:3]), exact(module, x[:3])) < high
	assert "(3 of 3 layers), rest bf16" in engine.info.effective
	assert engine.info.size_bytes < 0.32 * model.size_bytes


@pytest.mark.parametrize(("precision", "device"), PLACES)
def test_the_products_really_are_in_the_format(precision, device):
	engine = build_engine(three_layers()[1], f"torch:{precision}@{device}")
	kernel = {"int8": "_int_mm", "fp8": "_scaled_mm"}[precision]
	with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profiler:
		engine(rows(2, 64))
	calls = {event.key: event.count for event in profiler.key_averages()}
	assert calls[f"aten::{kernel}"] >= 3
	assert not {"aten::mm", "aten::addmm"} & set(calls)


@pytest.mark.parametrize("rest", ["fp16", "fp32"])
@pytest.mark.parametrize(("precision", "device"), PLACES)
def test_the_rest_can_have_another_format(precision, device, rest):
	module, model = three_layers()
	engine = build_engine(model, Variant("torch", precision, device=device, rest=rest))
	x = rows(40, 64)
	assert rel_error(engine(x), exact(module, x)) < ERRORS[precision][1]
	assert engine.info.effective.endswith(f"rest {rest}")


def test_eager_int8_gives_what_torchao_gives_by_itself():
	from torchao.quantization import Int8DynamicActivationInt8WeightConfig, quantize_

	module, model = three_layers()
	theirs, x = copy.deepcopy(module), rows(32, 64)
	quantize_(theirs, Int8DynamicActivationInt8WeightConfig(version=2, set_inductor_config=False))
	assert rel_error(build_engine(model, INT8.replace(rest="fp32"))(x), exact(theirs, x)) < 1e-6


def test_a_kept_module_is_not_rounded_and_not_counted():
	module, model = three_layers()
	x = rows(32, 64)
	engine = build_engine(model, INT8.replace(keep=["0", "2"], rest="fp32"))
	assert rel_error(engine(x), by_hand(module, x, "int8", skipped=["0", "2"])) < 1e-3
	assert engine.info.effective == "int8 (1 of 3 layers), rest fp32"
	assert "'0', '2' (named in keep=)" in engine.info.notes[1]


def test_a_module_is_kept_in_fp32_or_in_the_rest():
	def effective(keep):
		return build_engine(three_layers()[1], INT8.replace(keep=keep)).info.effective

	assert effective("0") == "int8 (2 of 3 layers), rest bf16, 1 module in fp32"
	assert effective({"0": "bf16"}) == "int8 (2 of 3 layers), rest bf16"
	with pytest.raises(VariantError, match="fp32 or bf16 only"):
		effective({"0": "fp8"})


def test_layers_that_torchao_cannot_take_are_counted_and_named():
	class Net(nn.Module):
		def __init__(self):
			super().__init__()
			self.conv, self.unused = nn.Conv1d(8, 8, 1), nn.Linear(32, 32)
			self.block = nn.TransformerEncoderLayer(32, 2, 64, batch_first=True)
			self.head = nn.Linear(32, 10)

		def forward(self, x):
			return self.head(self.block(self.conv(x)))

	module, model = loaded(Net(), 8, 32)
	engine = build_engine(model, INT8.replace(rest="fp32"))
	x = rows(32, 32).reshape(4, 8, 32)
	assert 1e-4 < rel_error(engine(x), exact(module, x)) < 0.02  # the block's fused path is off
	assert engine.info.effective == "int8 (2 of 6 layers), rest fp32"
	assert "'conv', 'block.self_attn' (not a plain nn.Linear)" in engine.info.notes[1]
	assert "'head' (a size is no multiple of 8)" in engine.info.notes[1]


def test_a_weight_that_is_tied_to_an_embedding_leaves_the_embedding_exact():
	class Tied(nn.Module):
		def __init__(self):
			super().__init__()
			self.table, self.head = nn.Embedding(32, 16), nn.Linear(16, 32, bias=False)
			self.head.weight = self.table.weight

		def forward(self, x):
			return self.table(x), self.head(self.table(x))

	module, x = Tied().eval(), torch.arange(32).reshape(4, 8)
	embedded, logits = build_engine(load_model(module, example=x), INT8.replace(rest="fp32"))(x)
	assert torch.equal(embedded, module(x)[0])
	assert 1e-3 < rel_error(logits, module(x)[1].detach()) < 0.02
	assert type(module.head) is nn.Linear


def test_a_model_with_no_layer_to_quantize_fails_with_the_reason():
	_, model = loaded(nn.Sequential(nn.Conv1d(8, 8, 1)), 8, 4)
	with pytest.raises(BuildError, match=r"no layer to quantize.*'0' \(not a plain.*sim:int8"):
		build_engine(model, INT8)


def test_what_is_missing_is_named(monkeypatch):
	module, model = three_layers()
	traced = load_model(torchscript().trace(module, torch.ones(4, 64)), example=torch.ones(4, 64))
	assert "Load the nn.Module" in why_unavailable(INT8, traced)
	monkeypatch.setattr(machine, "installed_version", {"torch": "2.11"}.get)
	assert "pip install torchao" in why_unavailable(INT8, model)


def test_a_bare_precision_does_not_choose_torchao():
	assert parse_variant("int8", module_and_model()[1]).backend != "torch"


def test_building_prints_nothing_and_changes_no_setting():
	script = """
import logging, torch, torch._inductor.config as compiler, workbench as wb
def settings():
    tuning = compiler.coordinate_descent_tuning
    return torch.get_float32_matmul_precision(), tuning, logging.root.manager.disable
before = settings()
model = wb.load(torch.nn.Linear(16, 16).eval(), example=torch.ones(2, 16))
wb.build(model, "torch:int8@cpu")(torch.ones(2, 16))
assert settings() == before
"""
	done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
	assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_a_study_calibrates_on_nothing_and_refuses_an_export_that_would_differ(tmp_path):
	study = wb.compare(three_layers()[0], [INT8], data=rows(64, 64), latency=False, progress=False)
	row = study.table().loc[INT8.name]
	assert (row["status"], row["effective"]) == ("ok", "int8 (3 of 3 layers), rest bf16")
	assert len(next(iter(study.outputs(INT8.name).values()))) == 64
	assert np.isfinite(row["harm"])
	with pytest.raises(StudyError, match=r"picks its scales in every call.*'sim:int8'"):
		study.export(INT8.name, tmp_path / "model.onnx", progress=False)
	assert not list(tmp_path.iterdir())
