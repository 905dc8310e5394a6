import numpy as np
import onnx_ir as ir
import pytest

import workbench as wb
from tests.engines.models import cnn, expected, images, rel_error, rows
from tests.graphs import mlp, model_from_text, root_of_square
from workbench.data import to_samples
from workbench.engines import Variant, build_engine, build_from_graph, open_graph, plan_for, session
from workbench.errors import BuildError, EngineError, VariantError
from workbench.models import load_model
from workbench.precision import lower_typed


def test_the_simulation_overflows_and_onnx_runtime_says_why_it_does_not():
	model, x = load_model(root_of_square()), np.full((1, 4), 300, "f")
	assert np.isinf(build_engine(model, "sim:fp16")(x)).all()
	engine = build_engine(model, "ort:fp16")
	assert (engine(x) == 300).all()
	assert engine.info.effective == "fp16, computed in fp32"
	assert "sim:fp16" in engine.info.notes[-1]


@pytest.mark.parametrize("precision", ["int8", "fp8", "int4"])
@pytest.mark.parametrize(("proto", "x"), [(mlp(), rows(16)), (cnn(), images(2))], ids=["mlp", "cnn"])
def test_onnx_runtimes_optimisers_do_not_change_a_quantized_graph(precision, proto, x):
	model, variant = load_model(proto), Variant("ort", precision)
	samples = to_samples(model, x)
	typed = ir.to_proto(lower_typed(model, plan_for(model, variant, samples)))
	truth, source = expected(typed, x=x)[0], expected(proto, x=x)[0]
	result = build_engine(model, variant, calibration=samples)(x)
	assert rel_error(result, truth) < 0.6 * rel_error(source, truth)


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_onnx_runtimes_fused_convolutions_are_traced_to_their_nodes(precision):
	model = load_model(cnn())
	engine = build_engine(model, f"ort:{precision}", calibration=to_samples(model, images(2)))
	named = {node for nodes in engine.layers().nodes for node in nodes}
	assert "second" in named
	assert named & {"first", "active"}


def test_int8_with_nothing_to_quantize_is_not_called_int8():
	model = load_model(root_of_square())
	engine = build_engine(model, "ort:int8", calibration=to_samples(model, rows(4, 4)))
	assert engine.info.effective == "fp32, no layer quantized"


def test_a_file_whose_layers_share_a_quantized_weight_runs_as_it_is():
	proto = model_from_text(
		"""g (float[N,16] x) => (float[N,16] y) {
            q = QuantizeLinear(x, scale, zero)
            d = DequantizeLinear(q, scale, zero)
            first = DequantizeLinear(w, scale, zero)
            second = DequantizeLinear(w, scale, zero)
            a = MatMul(d, first)
            b = MatMul(d, second)
            y = Add(a, b)
        }""",
		scale=np.float32(0.03),
		zero=np.int8(0),
		w=(rows(16) * 30).astype("i1"),
	)
	engine = build_engine(load_model(proto), "ort:fp32")
	assert rel_error(engine(rows(4)), expected(proto, x=rows(4))[0]) < 1e-5
	assert engine.info.effective.startswith("int8 as in the file")


def test_a_variant_that_calibrates_asks_for_samples():
	with pytest.raises(VariantError, match="calibration="):
		build_engine(load_model(mlp()), "sim:int8")


def test_a_simulated_engine_has_the_size_of_the_file_that_would_be_exported():
	model = load_model(cnn())
	assert build_engine(model, "sim:fp16").info.size_bytes == pytest.approx(model.size_bytes / 2, 0.02)


def test_a_typed_graph_can_expose_its_inner_tensors():
	graph = load_model(mlp()).graph()
	graph.graph.outputs.append(graph.graph.node("active").outputs[0])
	outputs = build_from_graph(graph, Variant("ort", "fp32")).run({"x": rows(3)})
	assert {name: value.shape for name, value in outputs.items()} == {
		"logits": (3, 10),
		"active": (3, 64),
	}


def test_a_large_graph_runs_from_external_weights_and_is_left_unchanged(monkeypatch):
	monkeypatch.setattr(session, "_INLINE_LIMIT_BYTES", 0)
	graph = ir.from_proto(mlp())
	result = open_graph(graph)({"x": rows(2)})["logits"]
	np.testing.assert_allclose(result, expected(ir.to_proto(graph), x=rows(2))[0], atol=1e-5)


def test_onnx_runtimes_errors_become_ours(capfd):
	with pytest.raises(EngineError, match="cannot run"):
		open_graph(ir.from_proto(mlp()))({"x": rows(2, 3)})
	graph = ir.from_proto(mlp())
	graph.graph.node("active").op_type = "Unheard"
	with pytest.raises(BuildError, match="Unheard"):
		open_graph(graph)
	assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_every_convolutions_kernel_is_traced_to_its_node(precision):
	model = wb.load("example:fashion")
	layers = wb.build(model, f"ort:{precision}").layers({"image": model.samples["image"][:4]})
	traced = {node for nodes in layers.nodes for node in nodes}
	assert {node.name for node in model.graph().graph if node.op_type == "Conv"} <= traced
