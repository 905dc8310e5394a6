"""The analyses on real TensorRT. Its builder needs no GPU, and the rest does."""

import numpy as np
import pytest

from tests.analysis import cases
from tests.graphs import mlp
from workbench.analysis import (
	Budget,
	analyse_layers,
	exposing,
	find_blame,
	inspect_layer,
	search_plan,
)
from workbench.analysis.subject import Subject
from workbench.data import derive_profile
from workbench.engines import Variant
from workbench.engines.tensorrt.builder import build_plan
from workbench.precision import lower_typed
from workbench.progress import ignore

FP16 = Variant("trt", "fp16")


@pytest.mark.parametrize("apart", [False, True])
def test_tensorrt_builds_the_graphs_that_show_every_tensor(transformer, apart):
	pytest.importorskip("tensorrt_rtx")
	subject = Subject(transformer, Variant("sim", "fp16"), ignore)
	graph = lower_typed(transformer.model, subject.mixer.plan)
	feeds = next(transformer.batches()).feeds
	values = dict(feeds)
	for step in subject.exact:
		values.update(step(values))
	if apart:
		shown = exposing.disconnect(graph, {name: array.shape for name, array in values.items()})
	else:
		shown = exposing.expose(graph, values)
	assert len(shown) > 100
	plan = build_plan(graph, FP16, [derive_profile(transformer.model, [feeds])], ignore)
	assert b"trt" in plan[:4]


@pytest.mark.gpu
def test_each_layer_of_a_real_engine_errs_as_its_simulation_does():
	evaluation = cases.evaluation_of(mlp(width=64, classes=32), cases.normal(32, 64))
	for precision in ("bf16", "int8"):
		real = analyse_layers(evaluation, Variant("trt", precision))
		simulated = analyse_layers(evaluation, Variant("sim", precision)).table
		assert not any("simulated" in note for note in real.notes)
		assert real.table.time_ms.sum() > 0
		np.testing.assert_allclose(real.table.error, simulated.error, rtol=0.5)
		products = simulated.op != "Relu"
		np.testing.assert_allclose(real.table.own_error[products], simulated.own_error[products], rtol=0.5)


@pytest.mark.gpu
def test_the_overflows_of_the_transformer_show_in_a_real_engine(transformer):
	found = analyse_layers(transformer, FP16)
	table = found.table.set_index("node")
	assert not any("simulated" in note for note in found.notes)
	assert table.loc["blocks.2.mlp.down/MatMul", "own_error"] == np.inf
	assert table.loc["blocks.1.mlp.down/MatMul", "own_error"] < 5e-3
	assert table.loc["blocks.1.mlp.down/MatMul", "error"] < 1e-2


@pytest.mark.gpu
def test_a_real_engine_shows_one_tensor():
	layer = inspect_layer(cases.evaluation_of(mlp(), cases.normal(8, 16)), FP16, "hidden")
	np.testing.assert_allclose(layer.values, layer.reference, atol=0.02)
	assert not np.array_equal(layer.values, layer.reference)


@pytest.mark.gpu
def test_a_real_engine_is_diagnosed_and_repaired(transformer):
	assert cases.scores_of(transformer, FP16)["rel_error"] > 0.1
	first = find_blame(transformer, FP16).iloc[0]
	assert (first.module, first.cause) == ("blocks.2.mlp.down", "overflow")
	search = search_plan(transformer, FP16, Budget(0.01))
	assert search.met
	assert search.low_share > 0.5
	assert "layer time" in search.notes[0]
	assert cases.scores_of(transformer, Variant.from_dict(search.variant))["rel_error"] <= 0.01
