"""The real TensorRT's parser and builder. TensorRT-RTX runs these with no GPU."""

import json
from contextlib import nullcontext

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from tests.engines.models import (
	ONE_TO_EIGHT,
	cnn,
	dense,
	expected,
	from_text,
	images,
	non_zero,
	rel_error,
	rows,
	with_foreign_ends,
)
from tests.graphs import model_from_text
from workbench import cache
from workbench.data import Profile, to_samples
from workbench.engines import (
	Variant,
	default_variants,
	effective,
	machine,
	open_graph,
	parse_variant,
	plan_for,
)
from workbench.engines.backend import Request
from workbench.engines.tensorrt import library
from workbench.engines.tensorrt.backend import what_really_runs
from workbench.engines.tensorrt.builder import PLAN_FILE, build_plan
from workbench.engines.tensorrt.caches import KernelCache
from workbench.engines.tensorrt.inspector import read_layers
from workbench.engines.tensorrt.partition import partition
from workbench.engines.tensorrt.parts import build_parts
from workbench.errors import BuildError, Cancelled
from workbench.models import load_model
from workbench.precision import lower_typed
from workbench.progress import ignore

pytest.importorskip("tensorrt_rtx")
FP16 = Variant("trt", "fp16")


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch, tmp_path):
	monkeypatch.setenv("WORKBENCH_CACHE", str(tmp_path / "cache"))


def build(model, variant, x=None, profiles=(), progress=ignore):
	samples = None if x is None else to_samples(model, x)
	plan = lambda: plan_for(model, variant, samples)  # noqa: E731
	return build_parts(Request(model, variant, plan, tuple(profiles), progress, samples and samples.fingerprint))


def plan_of(built):
	return (built.parts[0].path / PLAN_FILE).read_bytes()


@pytest.mark.parametrize("call", ["ConvTranspose(a, w)", "HardSwish(a)", "Mish(a)", "LpNormalization(a)"])
def test_bf16_builds_around_an_operator_that_lacks_it(call):
	text = f"g (float[2,8,6,6] x) => (float[2,8,6,6] y) {{ a = Relu(x)\n y = {call} }}"
	model = load_model(model_from_text(text, w=np.ones((8, 8, 1, 1), "f")))
	arithmetic = build(model, Variant("trt", "bf16")).settings["arithmetic"]
	assert arithmetic.summary == "bf16 (1 of 2 nodes)"
	assert call.partition("(")[0] in arithmetic.notes[0]


def has_int8_convolutions():
	return library.load().version >= (1, 7)


def test_int8_takes_convolutions_or_counts_them_out():
	built = build(load_model(cnn()), Variant("trt", "int8"), images(4))
	assert plan_of(built)
	layers = 3 if has_int8_convolutions() else 1
	assert built.settings["arithmetic"].summary == f"int8 ({layers} of 3 layers), rest fp16"


def test_a_files_own_int8_convolutions_build_or_are_refused_with_their_names():
	model = load_model(cnn())
	for_another = plan_for(model, Variant("sim", "int8"), to_samples(model, images(4)))
	quantized = load_model(ir.to_proto(lower_typed(model, for_another)))
	names = r"int8 convolutions: 'first' \(Conv\), 'second'.*trt:fp8"
	with nullcontext() if has_int8_convolutions() else pytest.raises(BuildError, match=names):
		assert plan_of(build(quantized, FP16))


def test_int8_convolutions_are_chosen_unasked_only_where_they_build(monkeypatch):
	monkeypatch.setattr(machine, "gpus", lambda: (machine.Gpu("RTX 4090", (8, 9)),))
	monkeypatch.setattr(machine, "why_no_cuda_torch", lambda: None)
	bare, default = ("trt", "trt:int8") if has_int8_convolutions() else ("ort", "sim:int8")
	assert parse_variant("int8", dense()).backend == "trt"
	assert parse_variant("int8", load_model(cnn())).backend == bare
	names = {variant.name for variant in default_variants(load_model(cnn()))}
	assert names == {"trt:fp32", "trt:fp16", "trt:bf16", "trt:fp8", default}


def test_an_unsupported_operator_is_named_with_the_option_that_runs_it():
	with pytest.raises(BuildError, match=r"'first' \(Det\), 'distinct' \(Unique\).*trt:fp16\+fallback"):
		build(load_model(with_foreign_ends()), FP16)


@pytest.mark.parametrize(
	("body", "weights", "fault"),
	[
		(
			"q = QuantizeLinear(x, s, z)\n y = DequantizeLinear(q, s, z)",
			{"z": np.uint8(128)},
			"'q': its zero point is not 0",
		),
		(
			"bias = DequantizeLinear(b, s, z)\n y = Add(x, bias)",
			{"z": np.int32(0), "b": np.ones(16, "i4")},
			"'bias': it holds an int32 bias",
		),
	],
)
def test_a_file_quantized_elsewhere_is_refused_with_the_node_and_the_way_out(body, weights, fault):
	text = f"g (float[2,16] x) => (float[2,16] y) {{ {body} }}"
	with pytest.raises(BuildError, match=f"{fault}.*float model as trt:int8"):
		build(from_text(text, s=np.float32(0.1), **weights), Variant("trt", "fp32"))


def test_a_second_build_comes_from_the_cache_unless_something_changed():
	first = build(dense(), FP16)
	again = build(dense(), FP16.replace(name="another name"))
	assert (first.cached, again.cached) == (False, True)
	assert plan_of(again) == plan_of(first)
	assert not build(dense(), FP16, profiles=[ONE_TO_EIGHT]).cached
	assert not build(dense(), FP16.replace(optimization_level=0, workspace=2**26)).cached
	assert not build(dense(), FP16.replace(keep="logits")).cached
	int8 = Variant("trt", "int8")
	assert [build(dense(), int8, rows(8) * gain).cached for gain in (1, 2, 1)] == [
		False,
		False,
		True,
	]


def test_a_damaged_cache_entry_is_rebuilt():
	build(dense(), FP16)
	(entry,) = (cache.folder() / "engines").iterdir()
	entry.write_bytes(entry.read_bytes()[:-9])
	assert [build(dense(), FP16).cached for _ in range(2)] == [False, True]


def test_a_hook_sees_the_parsed_network_in_every_build():
	seen = []
	variant = FP16.replace(on_network=lambda network: seen.append(network.get_input(0).name))
	build(dense(), variant), build(dense(), variant)
	assert seen == ["x", "x"]


def test_a_build_reports_progress_and_can_be_cancelled():
	fractions = []

	def cancel(stage, fraction):
		if fraction is not None:
			fractions.append(fraction)
			raise Cancelled("stopped")

	with pytest.raises(Cancelled):
		build(dense(), FP16, progress=cancel)
	assert len(fractions) == 1
	assert not build(dense(), FP16).cached


def test_a_missing_range_is_named():
	with pytest.raises(BuildError, match="range of shapes that input 'x' will take"):
		build_plan(dense().graph(), FP16, [])


def test_a_users_cache_file_is_added_to_and_a_foreign_one_is_left_alone(tmp_path):
	path = tmp_path / "mine.cache"
	KernelCache(path, "any").store(b"kernels")
	assert KernelCache(path, "other").load(lambda content: content) == b"kernels"
	with pytest.raises(BuildError, match="was left as it is"):
		KernelCache(path, "any").load(lambda content: None)
	assert path.read_bytes() == b"kernels"


def test_fp32_that_is_really_tf32_is_not_called_fp32(monkeypatch):
	def really(precision, **options):
		model = dense()
		arithmetic = effective.of_plan(model, plan_for(model, Variant("trt", precision, **options), None))
		return what_really_runs(arithmetic, machine.Gpu("H100", (9, 0)))[0]

	monkeypatch.delenv("NVIDIA_TF32_OVERRIDE", raising=False)
	assert [really("fp32"), really("tf32"), really("fp16")] == ["tf32", "tf32", "fp16"]
	assert really("fp16", keep="logits").endswith("fp32 products in tf32")
	monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
	assert really("fp32") == "tf32"  # too late: the library has loaded
	monkeypatch.setattr(library.load(), "_tf32_off_at_import", True)
	assert [really("fp32"), really("tf32")] == ["fp32", "fp32"]


def run_parts(parts, **values):
	for part in parts:
		onnx.checker.check_model(ir.to_proto(part.graph), full_check=True)
		values |= open_graph(part.graph)(values)
	return values


def test_fallback_keeps_the_middle_in_tensorrt_with_the_ranges_that_it_will_see():
	proto, x = with_foreign_ends(), rows(3, 64).reshape(3, 16, 2, 2)
	profile = Profile({"x": ((1, 16, 2, 2), (2, 16, 2, 2), (8, 16, 2, 2))})
	parts, outside = partition(load_model(proto).graph(), [profile])
	assert outside == {"first", "distinct"}
	assert [part.in_tensorrt for part in parts] == [False, True, False]
	assert parts[1].profiles == (Profile({"first": ((1, 16), (2, 16), (8, 16))}),)
	assert rel_error(run_parts(parts, x=x)["y"], expected(proto, x=x)[0]) < 1e-6


def test_what_follows_a_size_that_depends_on_the_data_falls_back_too():
	parts, outside = partition(load_model(non_zero()).graph(), [ONE_TO_EIGHT])
	assert outside == {"found", "twice"}
	assert run_parts(parts, x=-np.ones((2, 16), "f"))["twice"].shape == (2, 0)


@pytest.mark.parametrize("batch", ["N", 2])
def test_what_follows_another_vendors_operator_stays_in_tensorrt(batch):
	proto = model_from_text(
		f"""g (float[{batch},16] x) => (float[{batch},16] y) {{
            first = com.microsoft.QuickGelu(x)
            product = MatMul(first, w)
            y = com.microsoft.QuickGelu(product)
        }}""",
		w=rows(16),
	)
	proto.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
	model = load_model(proto)
	parts, outside = partition(model.graph(), [ONE_TO_EIGHT] * (batch == "N"))
	assert outside == {"first", "y"}
	assert parts[1].profiles == (Profile({"first": ONE_TO_EIGHT.ranges["x"]}),) * (batch == "N")
	first, again = (build(model, FP16.replace(fallback=True)) for _ in range(2))
	assert (len(first.parts), len(again.parts), again.cached) == (3, 3, True)


def test_a_fallback_that_would_leave_tensorrt_nothing_is_refused():
	model = from_text("g (float[4] x) => (float y) { found = Unique(x)\n y = MatMul(found, found) }")
	with pytest.raises(BuildError, match=r"No part of this graph.*ort variant"):
		build(model, Variant("trt", "fp32", fallback=True))


def test_the_default_profiles_are_the_example_alone_and_a_wide_one():
	ranges = [one["ranges"]["x"] for one in build(dense(), FP16).settings["profiles"]]
	assert ranges == [[[1, 16]] * 3, [[1, 16], [1, 16], [32, 16]]]


def test_parts_share_constants_and_branches_read_across_them():
	proto = model_from_text(
		"""g (float[2,2,2] x, bool up) => (float[2] y) {
            gain = Constant<value = float[1] {3}>()
            scaled = Mul(x, gain)
            volume = Det(scaled)
            y = If(up) <then_branch = a () => (float[2] p) { p = Mul(volume, gain) },
                        else_branch = b () => (float[2] q) { q = Neg(volume) }>
        }"""
	)
	parts, outside = partition(load_model(proto).graph(), [])
	feeds = {"x": rows(2, 4).reshape(2, 2, 2), "up": np.array(True)}
	assert outside == {"volume"}
	assert rel_error(run_parts(parts, **feeds)["y"], expected(proto, **feeds)[0]) < 1e-6


@pytest.mark.parametrize("precision", ["fp16", "bf16", "int8"])
def test_a_fallback_build_says_which_nodes_went_where(precision):
	x = rows(4, 64).reshape(4, 16, 2, 2)
	built = build(load_model(with_foreign_ends()), Variant("trt", precision, fallback=True), x)
	arithmetic = built.settings["arithmetic"]
	assert arithmetic.summary.endswith("2 of 5 nodes in ONNX Runtime")
	assert "'first' (Det), 'distinct' (Unique) on the CPU" in arithmetic.notes[-1]


def test_fallback_changes_nothing_where_tensorrt_takes_the_whole_graph():
	built = build(dense(), FP16.replace(fallback=True))
	assert (len(built.parts), built.settings["arithmetic"].summary) == (1, "fp16")


def test_the_inspectors_layers_are_read_with_or_without_details():
	fused = {"Name": "a", "LayerType": "gemm", "Metadata": "[ONNX Layer: x[0]]\x1e[ONNX Layer: y]"}
	layers = read_layers(json.dumps({"Layers": [fused, "b"], "I/O Tensors": []}), {"a": 1, "b": 2})
	assert layers == [("a", "gemm", 1, ("x[0]", "y")), ("b", "", 2, ())]
