"""Where another model parts from the source, and what is to blame."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from onnxruntime import quantization

import workbench as wb
from tests.graphs import model_from_text

X = np.random.default_rng(0).normal(size=(24, 16)).astype("f")
WEIGHTS = {f"w{n}": np.random.default_rng(n).normal(0, 0.3, (16, 16)).astype("f") for n in range(4)}
WEIGHTS["half"] = np.float32(0.5)
BODY = """
    a = MatMul(x, w0)\n r = Relu(a)\n b = MatMul(r, w1)\n s = Mul(b, half)\n t = Tanh(s)
    c = MatMul(t, w2)\n sum = Add(c, r)\n y = MatMul(sum, w3)"""


def net(body=BODY, **weights):
	return model_from_text(f"g (float[N,16] x) => (float[N,16] y) {{ {body} }}", **WEIGHTS | weights)


def renamed(model, names):
	for node in model.graph.node:
		node.name = names.get(node.name, node.name)
		for field in (node.input, node.output):
			field[:] = [names.get(name, name) for name in field]
	return model


def study_of(other):
	variant = wb.Variant("ort", "fp32", model=other, name="other")
	return wb.compare(net(), [variant], data=X, latency=False, progress=False)


def parting(other):
	table = study_of(other).layers("other", progress=False)
	return table[table.diverges].source_node.tolist(), table.attrs["notes"][0]


def error(model):
	got, exact = (ReferenceEvaluator(one).run(None, {"x": X})[0] for one in (model, net()))
	return np.linalg.norm(got - exact) / np.linalg.norm(exact)


INNER = ["a", "r", "b", "s", "t", "c", "sum"]
NAMINGS = {
	"same": {},
	"none shared": {name: f"n{at}" for at, name in enumerate(INNER)},
	"shifted": dict(zip(INNER, [*INNER[1:], "a"], strict=True)),
}


@pytest.mark.parametrize("naming", NAMINGS)
@pytest.mark.parametrize(("weight", "node", "by"), [("w1", "b", 1e-3), ("w2", "c", 30), ("w0", "a", 0.2)])
def test_one_changed_weight_names_its_node_alone_whatever_the_names(naming, weight, node, by):
	changed = WEIGHTS[weight].copy()
	changed[3, 5] += by
	nodes, note = parting(renamed(net(**{weight: changed}), NAMINGS[naming]))
	assert nodes == [node]
	assert f"at `{NAMINGS[naming].get(node, node)}`" in note and "1 of its 256 values" in note


def test_a_scale_that_was_folded_into_a_weight_is_no_divergence():
	folded = BODY.replace("s = Mul(b, half)", "").replace("Tanh(s)", "Tanh(b)")
	assert parting(net(folded, w1=WEIGHTS["w1"] / 2))[0] == []
	# Moved, and not folded: `b` has the same name and place, and is half the source's.
	moved = net(w1=WEIGHTS["w1"] / 2, half=np.float32(1))
	nodes, note = parting(moved)
	assert nodes == [] and "do not part" in note
	early = WEIGHTS["w0"] + np.float32(0.01)
	assert parting(net(w0=early, w1=WEIGHTS["w1"] / 2, half=np.float32(1)))[0] == ["a"]


def test_a_changed_weight_that_no_sample_reaches_is_named():
	changed = WEIGHTS["w0"].copy()
	changed[0] += 1
	study = wb.compare(net(), [net(w0=changed)], data=X * (np.arange(16) > 0), latency=False)
	assert study.layers("ModelProto").query("diverges").node.tolist() == ["a"]


@pytest.mark.parametrize("naming", ["same", "none shared"])
def test_another_operator_is_named(naming):
	nodes, note = parting(renamed(net(BODY.replace("Relu", "Cos")), NAMINGS[naming]))
	assert nodes == ["r"] and "takes Cos where the source takes Relu" in note


def test_a_wrong_mask_is_not_mended_unseen():
	body = "a = MatMul(x, w0)\n m = Where(keep, a, low)\n p = Softmax(m)\n y = MatMul(p, w1)"
	source, leaky = (net(body, keep=np.arange(16) < n, low=np.float32(-1e9)) for n in (7, 9))
	study = wb.compare(source, [leaky], data=X, latency=False)
	assert study.layers("ModelProto").query("diverges").node.tolist() == ["p"]


def test_swapped_outputs_are_not_called_changed_weights():
	def heads(a, b):
		ends = "(float[N,16] x) => (float[N,16] a, float[N,16] b)"
		return model_from_text(f"g {ends} {{ {a} = MatMul(x, w0)\n {b} = MatMul(x, w1) }}", **WEIGHTS)

	study = wb.compare(heads("a", "b"), [heads("b", "a")], data=X, latency=False)
	layers = study.layers("ModelProto")
	assert "swapped" in layers.attrs["notes"][0] and not layers.diverges.any()


def test_a_wrong_weight_in_a_quantized_file_is_not_called_rounding(tmp_path):
	quantization.quantize_dynamic(net(w1=WEIGHTS["w1"].T.copy()), tmp_path / "q.onnx")
	first = study_of(tmp_path / "q.onnx").blame("other").iloc[0]
	assert (first.node, first.cause) == ("b_quant", "other weights")


def test_each_cause_has_the_effect_of_a_model_with_that_change_alone():
	changes = {"w0": WEIGHTS["w0"] * np.float32(1.01), "w2": WEIGHTS["w2"] * np.float32(1.3)}
	study = study_of(net(**changes))
	causes = study.blame("other", progress=False)
	assert causes.node.tolist() == ["c", "a"] and set(causes.cause) == {"other weights"}
	alone = [error(net(**{name: changes[name]})) for name in ("w2", "w0")]
	assert causes.effect.tolist() == pytest.approx(alone, rel=1e-3)
	layers = study.layers("other").set_index("node")
	assert layers.own_error[["a", "c"]].tolist() == pytest.approx([0.01, 0.3], rel=1e-3)
	assert layers.error["y"] == pytest.approx(error(net(**changes)), rel=1e-3)
	seen = study.inspect("other", "a")
	np.testing.assert_allclose(seen.values, 1.01 * (X @ WEIGHTS["w0"])[: len(seen.values)], atol=1e-5)


class Calibration(quantization.CalibrationDataReader):
	def __init__(self):
		self._feeds = iter([{"x": X}])

	def get_next(self):
		return next(self._feeds, None)


def quantized(folder, **options):
	quantization.quantize_static(
		net(),
		folder / "q.onnx",
		Calibration(),
		activation_type=quantization.QuantType.QUInt8,
		**options,
	)
	return onnx.load(folder / "q.onnx")


def test_blame_finds_the_pair_of_another_tool_that_clips(tmp_path):
	other = quantized(tmp_path)
	assert "Relu" not in [node.op_type for node in other.graph.node]
	sound = study_of(other)
	assert sound.layers("other").own_error.max() < 0.02
	assert set(sound.blame("other").cause) <= {
		"weight rounding",
		"activation rounding",
		"quantized layer",
	}

	scale = next(one for one in other.graph.initializer if one.name == "t_scale")
	scale.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(scale) / 8, scale.name))
	study = study_of(other)
	first = study.blame("other").iloc[0]
	assert (first.node, first.cause) == ("t_QuantizeLinear", "clipping")
	assert first.effect == pytest.approx(study.table().rel_error["other"], rel=0.05)

	study.add("sim:int8", progress=False)
	cells = study.plot.layers().to_dict()["data"][0]["customdata"]
	assert len(cells) == 9 and list(cells[5]) == [
		["other", "t_DequantizeLinear"],
		["sim:int8", "t"],
	]


def test_a_graph_of_integer_kernels_gets_no_place_that_was_not_measured(tmp_path):
	body = "a = MatMul(x, w0)\n b = MatMul(a, w1)\n y = MatMul(b, w2)"
	form = quantization.QuantFormat.QOperator
	quantization.quantize_static(
		net(body),
		tmp_path / "q.onnx",
		Calibration(),
		form,
		activation_type=quantization.QuantType.QUInt8,
	)
	study = wb.compare(net(body), [tmp_path / "q.onnx"], data=X, latency=False, progress=False)
	note = study.layers(tmp_path / "q.onnx").attrs["notes"][0]
	assert "divergence is before" in note and "between `a_quant`" in note
