"""Cards and drivers that are not here. The driver's answers are staged; TensorRT-RTX is real."""

import ctypes
import shutil
import subprocess
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest

import workbench as wb
from tests.engines.models import dense, from_text, rows
from tests.engines.test_tensorrt_build import FP16, build, empty_cache, plan_of  # noqa: F401
from tests.graphs import model_from_text
from workbench.engines import machine, why_unavailable, worker_environment
from workbench.engines.tensorrt import builder, library
from workbench.errors import BuildError, VariantError
from workbench.precision import FORMATS
from workbench.study.doctor import diagnosis

# From NVIDIA's support matrix. It leaves out int8, which each of these cards has.
TURING = {"fp16", "int8"}
AMPERE = TURING | {"fp32", "tf32", "bf16", "w8", "int4"}
CARDS = {
	(7, 5): TURING,
	(8, 6): AMPERE,
	(8, 9): AMPERE | {"fp8"},
	(12, 0): AMPERE | {"fp8", "nvfp4", "mxfp8"},
}


@pytest.fixture
def plug_in(monkeypatch):
	def plug_in(capability, driver=(13, 0), torch=(13, 0)):
		monkeypatch.setattr(machine, "gpus", lambda: (machine.Gpu("Card", capability, driver),))
		monkeypatch.setattr(machine, "torch_cuda", lambda: torch)

	return plug_in


def one_layer(operator, *weights):
	shape = f"float[2,{weights[0]}{',4,4' * (operator == 'Conv')}]"
	w = np.random.default_rng(0).normal(size=weights).astype("f")
	return from_text(f"g ({shape} x) => ({shape} y) {{ y = {operator}(x, w) }}", w=w)


@pytest.mark.parametrize("precision", [name for name in FORMATS if name != "int8-dynamic"])
@pytest.mark.parametrize("card", CARDS, ids=machine.dotted)
def test_a_card_gets_an_engine_in_each_of_its_precisions_and_a_reason_for_the_rest(
	card, precision, plug_in, monkeypatch
):
	plug_in(card)
	model, variant = one_layer("MatMul", 128, 128), wb.Variant("trt", precision)
	reason = why_unavailable(variant, model)
	if precision not in CARDS[card]:
		assert f"no {precision} " in reason and f"capability {machine.dotted(card)}" in reason
		return
	configure, configs = builder._configure, []
	monkeypatch.setattr(builder, "_configure", lambda *a: configs.append(configure(*a)) or configs[0])
	built = build(model, variant, rows(2, 128))
	assert reason is None and plan_of(built)[1:4] == b"trt"
	assert built.settings["arithmetic"].summary.startswith(precision)
	assert int(configs[0].get_compute_capability(0)) == 10 * card[0] + card[1]


def test_turing_builds_fp32_convolutions_and_its_own_refusals_are_explained(plug_in):
	plug_in((7, 5))
	assert why_unavailable("trt:fp32", convolution := one_layer("Conv", 16, 16, 1, 1)) is None
	assert plan_of(build(convolution, wb.Variant("trt", "fp32")))
	assert "no bf16 hardware" in why_unavailable(wb.Variant("trt", "int8", rest="bf16"))
	with pytest.raises(BuildError, match=r"holds b16 values.*7\.5\) has no hardware"):
		build(dense(), wb.Variant("trt", "bf16"))
	with pytest.raises(BuildError, match=r"no FP32 GEMM on.*7\.5.*'logits.*install tensorrt"):
		build(dense(), FP16.replace(keep="logits"))


@pytest.mark.parametrize("name", ["fashion", "language"])
def test_what_a_student_with_turing_is_offered_builds(name, plug_in):
	plug_in((7, 5))
	model = wb.load(f"example:{name}")
	offered = [one for one in wb.default_variants(model) if one.backend == "trt"]
	assert "trt:fp16" in map(str, offered)
	samples = {name: values[:8] for name, values in model.samples.items()}
	assert all(plan_of(build(model, variant, samples)) for variant in offered)


@pytest.mark.parametrize(
	("variant", "card", "driver", "torch", "reason"),
	[
		(
			"trt:fp16",
			(8, 6),
			(12, 4),
			(12, 6),
			"CUDA 12.4 at most. Update the driver to release 580",
		),
		("trt:fp16", (6, 1), (13, 0), (12, 6), "too old for TensorRT"),
		("trt:fp16", (8, 6), (13, 0), (), "PyTorch with CUDA is not installed"),
		("torch:fp16@cuda", (8, 6), (12, 4), (13, 0), "or install a build for CUDA 12.6"),
		("torch:fp16@cuda", (7, 0), (13, 0), (12, 8), "CUDA 12.8, and has dropped this GPU"),
		("torch:fp16@cuda", (12, 0), (13, 0), (12, 6), "older than this GPU"),
		("torch:fp16@cuda", (6, 1), (12, 2), (12, 6), None),
	],
)
def test_the_obstacle_is_named(variant, card, driver, torch, reason, plug_in):
	plug_in(card, driver, torch)
	found = why_unavailable(variant)
	assert reason in found if reason else found is None
	on_cpu = wb.Variant("torch", "fp32")
	assert why_unavailable(on_cpu) is None  # so a reference still runs


def test_hopper_is_offered_only_by_a_release_that_runs_there(plug_in, monkeypatch):
	plug_in((9, 0))
	monkeypatch.setattr(library.load(), "version", (1, 6))
	assert why_unavailable("trt:fp16") is None
	monkeypatch.setattr(library.load(), "version", (1, 7))
	assert "tensorrt-rtx-cu13<1.7" in why_unavailable("trt:fp16")


@pytest.mark.parametrize(
	("status", "vendor", "reason"),
	[
		(None, "0x8086", "No NVIDIA GPU was found, and no NVIDIA driver"),
		(None, "0x10de", "an NVIDIA card, but no driver"),
		(100, "0x10de", "with CUDA_VISIBLE_DEVICES='-1'"),
		(803, "0x10de", "driver does not start: error (803)"),
	],
)
def test_why_no_card_is_seen(status, vendor, reason, monkeypatch, tmp_path):
	staged = SimpleNamespace(cuInit=lambda _: status, cuGetErrorString=lambda *_: 1)
	monkeypatch.setattr(machine, "cuda_driver", lambda: staged if status else ctypes.CDLL("none"))
	monkeypatch.setattr(machine, "gpus", tuple)
	monkeypatch.setattr(machine, "_PCI_DEVICES", tmp_path)
	monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
	(tmp_path / "slot").mkdir()
	(tmp_path / "slot" / "vendor").write_bytes(f"{vendor}\n".encode())
	assert reason in why_unavailable("trt:fp16")


def test_doctor_says_when_two_onnx_runtimes_clash(monkeypatch, plug_in):
	monkeypatch.setattr(machine, "installed_version", lambda _: "1.30")
	monkeypatch.setattr(onnxruntime, "get_available_providers", list)
	plug_in((8, 6), driver=(12, 4))
	assert "overwritten each other" in why_unavailable("ort:fp16@cuda")
	said = " ".join(diagnosis().split())
	assert "overwritten each other" in said and "Update the driver to release 580" in said


PYTHON_PLUGIN = """
import tensorrt_rtx as trt
creator = type("Creator", (trt.IPluginCreatorV3One,), {})()
creator.name, creator.plugin_version, creator.plugin_namespace = "Mine", "1", ""
creator.field_names = trt.PluginFieldCollection([])
trt.get_plugin_registry().register_creator(creator, "")
"""


def test_the_standard_plugins_and_the_users_own_are_registered(tmp_path):
	(file := tmp_path / "mine.py").write_bytes(PYTHON_PLUGIN.encode())
	variant = FP16.replace(plugins=file)
	assert eval(repr(variant)) == variant and worker_environment(variant)
	assert not build(dense(), variant).cached and not build(dense(), FP16).cached
	registry = library.load().trt.get_plugin_registry()
	assert registry.get_creator("ROIAlign_TRT", "2")
	registry.deregister_creator(registry.get_creator("Mine", "1"))
	assert str(tmp_path) not in str(variant.to_dict())
	with pytest.raises(VariantError, match="was not saved"):
		build(dense(), wb.Variant.from_dict(variant.to_dict()))
	file.write_bytes(b"edited = True")
	edited = FP16.replace(plugins=file)
	assert worker_environment(edited) != worker_environment(variant)
	with pytest.raises(BuildError, match="has changed"):
		build(dense(), edited)
	with pytest.raises(VariantError, match="no plugin file"):
		FP16.replace(plugins=["none.so"])


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_tensorrt_asks_a_library_for_its_plugins_and_refuses_one_with_none(tmp_path):
	source = "void setLoggerFinder() {} void *getCreators(int *n) { *n = 0; return 0; }"
	file, broken = tmp_path / "empty.so", tmp_path / "text.so"
	subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", file], input=source.encode())
	with pytest.raises(BuildError, match="refuses the plugin"):
		build(dense(), FP16.replace(plugins=file))
	broken.write_bytes(b"text")
	with pytest.raises(BuildError, match="Cannot load the plugin"):
		build(dense(), FP16.replace(plugins=broken))


def test_an_operator_that_needs_a_plugin_says_which_tensorrt_takes_one():
	proto = model_from_text("g (float[2,4] x) => (float[2,4] y) { y = my.Gate(x) }")
	proto.opset_import.append(onnx.helper.make_opsetid("my", 1))
	with pytest.raises(BuildError, match=r"plugins=\[FILE\]\) and the standard TensorRT"):
		build(wb.load(proto), FP16)
