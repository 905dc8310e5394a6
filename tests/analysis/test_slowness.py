"""`why_slow` charges each layer's time to one cause, and says no more than the timings show."""

import os
from dataclasses import replace

import numpy as np
import pytest

import workbench as wb
from tests.analysis.cases import evaluation_of
from tests.graphs import mlp
from tests.precision.helpers import conv_net, normal
from workbench.analysis.profiling import QUANTIZES, Side, TimedLayer, time_layers
from workbench.analysis.slowness import compare_layers
from workbench.engines import Timer, Variant
from workbench.errors import StudyError
from workbench.progress import ignore
from workbench.results.record import Row
from workbench.study import slowness
from workbench.timing.rounds import Timing


def layer(ms, nodes="", products="", conversion=""):
	return TimedLayer(ms, frozenset(nodes.split()), conversion, tuple(products.split()))


def sides(overhead=0.0, our_ms=15.515):
	ours = [
		layer(2, products="big", conversion=QUANTIZES),
		layer(8, "big", "big"),
		layer(1.5, "relu norm", "big"),
		layer(0.015, "tiny", "tiny"),
		layer(3, "q k", "q k"),
		layer(1, "softmax", "k"),
	]
	theirs = [
		layer(4, "big relu", "big"),
		layer(1, "norm", "big"),
		layer(0.005, "tiny", "tiny"),
		layer(2, "q", "q"),
		layer(2, "k", "k"),
		layer(0.9, "softmax", "k"),
	]
	ours, theirs = ([one._replace(ms=one.ms + overhead) for one in side] for side in (ours, theirs))
	return Side("low", our_ms, ours), Side("high", 9.905, theirs)


OPERATIONS = {"big": 1e10, "tiny": 1e3, "q": 1e9, "k": 1e9}


@pytest.mark.parametrize("overhead", [0, 0.3])
def test_each_layers_time_goes_to_one_cause(overhead):
	ours, theirs = sides(overhead)
	ours = ours._replace(layers=[*ours.layers, layer(overhead, conversion=QUANTIZES)])
	causes = compare_layers(ours, theirs, OPERATIONS).set_index("cause")
	assert causes.extra_ms.to_dict() == pytest.approx(
		{
			"slower kernels": 4,
			"quantizing": 2,
			"lost fusions": 0.5,
			"too small to gain": 0.01,
			"other layers": 0.1,
			"faster kernels": -1,
		}
	)
	assert causes.index[0] == "slower kernels"
	assert causes.nodes["lost fusions"] == causes.nodes["quantizing"] == ["big"]
	assert "`relu`" in causes.explanation["lost fusions"] and len(causes.attrs["notes"]) == 1


def test_causes_that_miss_the_measured_difference_say_so():
	assert "rough guide" in compare_layers(*sides(our_ms=20), OPERATIONS).attrs["notes"][1]


def test_a_profiler_that_adds_more_to_one_engine_is_not_taken_for_a_cause():
	(ours, _), (_, theirs) = sides(overhead=2), sides(overhead=0.1)
	causes = compare_layers(ours, theirs, OPERATIONS)
	assert causes.set_index("cause").extra_ms["quantizing"] == pytest.approx(2)
	assert causes.attrs["rough"]


def test_traced_times_stand_as_they_are():
	ours, theirs = (side._replace(traced=True) for side in sides(overhead=0.3))
	causes = compare_layers(ours, theirs, OPERATIONS).set_index("cause")
	assert causes.extra_ms["quantizing"] == pytest.approx(2.3)


def test_a_fused_kernels_time_is_shared_by_its_products_arithmetic():
	ours = Side("low", 4, [layer(4, "q k", "q k")])
	theirs = Side("high", 4, [layer(2, "q", "q"), layer(2, "k", "k")])
	causes = compare_layers(ours, theirs, {"q": 3e9, "k": 1e9})
	assert causes.nodes.tolist() == [["q"], ["k"]]
	assert causes.extra_ms.tolist() == pytest.approx([1, -1])


def test_each_engine_gets_the_time_of_its_own_calls(monkeypatch):
	def device(timer, count):
		return [3.0 if "int8" in timer._engine.info.effective else 1.0] * count

	monkeypatch.setattr(Timer, "device", device)
	x, variants = normal(4, 16), [Variant("ort", "int8"), Variant("ort", "fp32")]
	found = time_layers(evaluation_of(mlp(), x), variants, {"x": x}, ignore)
	assert {side.name: side.ms for side in found} == {"ort:int8": 3, "ort:fp32": 1}


@pytest.fixture(scope="module")
def study():
	model, _ = conv_net(classes=8192)  # so that the head too takes a time that can be told
	variants = ["ort:int8", "sim:fp16"]
	return wb.compare(model, variants, data=normal(8, 16, 8, 8), batch_sizes=[1, 8], runs=20)


def test_onnx_runtimes_layers_are_traced_to_the_sources_products(study, tmp_path):
	causes = study.why_slow("ort:int8", batch=8)
	assert (causes.attrs["against"], causes.attrs["batch"]) == ("reference", 8)
	nodes = causes.set_index("cause").nodes
	kernels = nodes[nodes.index.str.contains("kernels|small")]
	assert {name for names in kernels for name in names} == {"stem", "inner", "branch", "y"}
	assert {"stem", "inner", "branch"} <= set(nodes["quantizing"])
	opened = wb.load_study(study.save(tmp_path / "a.study"))
	assert opened.why_slow("ort:int8").equals(causes)
	assert list(opened.plot.why_slow("ort:int8").data[0].x) == causes.extra_ms.tolist()
	assert "loses time to" in opened.report(tmp_path / "a.html").read_text()


def test_the_verdict_quotes_the_first_cause_only_of_a_row_that_is_slower(study):
	study.why_slow("ort:int8")
	causes = study.record.slowness["ort:int8"]
	for slower in (True, False):
		causes.attrs["slower"] = slower
		assert (causes.explanation[0] in study.verdict) == slower


@pytest.mark.parametrize(
	("arguments", "message"),
	[
		({"variant": "sim:fp16"}, "no timed layers"),
		({"variant": "ort:int8", "against": "sim:fp16"}, "no timed layers"),
		({"variant": "ort:int8", "against": "ort:int8"}, "itself"),
		({"variant": "ort:int8", "batch": 3}, r"\[1, 8\]"),
	],
)
def test_what_was_not_timed_is_refused(study, arguments, message):
	with pytest.raises(StudyError, match=message):
		study.why_slow(**arguments)


def lasting(ms, timing=None):
	rounds = np.full(20, float(ms))
	return replace(timing or Timing(rounds, rounds), device_ms=rounds, rounds_ms=rounds)


def test_the_default_rival_is_the_fastest_that_runs_in_the_same_process(study):
	def rival(name, **times):
		variants = [Variant("trt", precision) for precision in times]
		rows = {
			one.name: Row(one.name, one.to_dict(), backend="trt", timings=[lasting(ms)])
			for one, ms in zip(variants, times.values(), strict=True)
		}
		return list(slowness.paired_timings(replace(study.record, rows=rows), rows[name], None, None))[1]

	assert rival("trt:int8", int8=5, bf16=3, fp16=2, tf32=4, fp32=1) == "trt:fp16"
	assert rival("trt:fp32", fp32=2, tf32=1) == "trt:tf32"


@pytest.fixture
def explained(study, monkeypatch):
	"""Explains ort:int8 at batch 8 with these timings. In the profile it is always the slower."""

	def profile(evaluation, variants, feeds, progress):
		batch = len(next(iter(feeds.values())))
		times = [batch * (2 if one.precision == "int8" else 1) for one in variants]
		where = os.environ.get("WORKBENCH_TEST_PLACE", "")
		return [
			Side(one.name + where, ms, [TimedLayer(ms, frozenset(["y"]), "", ("y",))])
			for one, ms in zip(variants, times, strict=True)
		]

	def explain(*times):
		paired = slowness.paired_timings(study.record, study.record.rows["ort:int8"], None, 8)
		timings = {name: lasting(ms, paired[name]) for name, ms in zip(paired, times, strict=True)}
		with study._state.work() as pool:
			return slowness.find_causes(study._state.live(), timings, study._state.variant, pool, ignore)

	monkeypatch.setattr(slowness, "time_layers", profile)
	return explain


@pytest.mark.parametrize(("ms", "slower"), [(2, True), (1.01, False), (0.5, False)])
def test_a_row_is_slower_only_if_the_studys_timings_show_it(explained, ms, slower):
	found = explained(ms, 1).attrs
	assert found["slower"] == slower and ("not shown to be slower" in found["notes"][0]) != slower


def test_the_batch_that_was_asked_for_is_profiled(explained):
	assert explained(2, 1).attrs["difference_ms"] == 8


def test_engines_that_need_different_environments_are_each_profiled_in_their_own(explained, monkeypatch):
	def environment(variant):
		return {"WORKBENCH_TEST_PLACE": " apart"} if variant.precision == "fp32" else {}

	monkeypatch.setattr(slowness, "_environment", lambda row: {})
	monkeypatch.setattr("workbench.engines.worker_environment", environment)
	notes = explained(2, 1).attrs["notes"]
	assert "16 ms in ort:int8 and 8 ms in reference apart" in notes[0]
	assert "one after the other" in notes[-1]


@pytest.mark.gpu
def test_tensorrts_layers_are_traced_to_the_sources_products():
	study = wb.compare(mlp(width=64), ["trt:fp16", "trt:fp8"], data=normal(32, 64))
	causes = study.why_slow("trt:fp8")
	assert (causes.attrs["against"], causes.attrs["traced"]) == ("trt:fp16", True)
	assert {"hidden", "logits"} & {name for names in causes.nodes for name in names}


@pytest.mark.gpu
def test_true_fp32_and_tf32_are_profiled_in_their_own_workers():
	study = wb.compare(mlp(width=64), ["trt:fp32", "trt:tf32"], data=normal(32, 64))
	causes = study.why_slow("trt:fp32", against="trt:tf32")
	assert "one after the other" in causes.attrs["notes"][-1]
