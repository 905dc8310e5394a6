"""Graphs as their makers ship them. A note is shown only where it is true."""

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image

import workbench as wb
from tests.graphs import mlp, model_from_text
from tests.precision.helpers import error, normal


def compare(model, variant, **options):
	return wb.compare(model, [variant], latency=False, progress=False, **options)


def last_row(model, variant, **options):
	return compare(model, variant, **options).table().iloc[-1]


# Conversion


@pytest.mark.parametrize(("op", "limit"), [("Div", "65,504"), ("Add", "24,576"), ("Where", "24,576")])
def test_only_what_may_be_a_mask_is_clamped_below_the_end_of_fp16(op, limit):
	call = "Where(real, x, large)" if op == "Where" else f"{op}(x, large)"
	graph = f"g (float[N,4] x) => (float[N,4] y) {{ real = IsNaN(x)\n y = {call} }}"
	row = last_row(model_from_text(graph, large=np.float32(3e5)), "sim:fp16", data=normal(4, 4))
	assert f"clamped to ±{limit}" in row.note


def test_an_operator_that_is_defined_with_a_float32_constant_stays_in_fp32(tmp_path):
	graph = """g (float[N,3,4,4] x) => (float[N,3,4,4] y) {
        twice = Add(x, x)\n y = MeanVarianceNormalization<axes=[2,3]>(twice)
    }"""
	study = compare(model_from_text(graph), "sim:fp16", data=normal(4, 3, 4, 4))
	onnx.checker.check_model(study.export("sim:fp16", tmp_path / "a.onnx"), full_check=True)
	assert "MeanVarianceNormalization" in study.table().note["sim:fp16"]


def test_token_numbers_that_arrive_as_floats_stay_exact_and_are_made_up_in_range():
	graph = """g (float[N,6] ids) => (float[N,6,8] y) {{
        moved = {}\n index = Cast<to=7>(moved)\n y = Gather(table, index)
    }}"""
	shifted = model_from_text(graph.format("Sub(ids, one)"), one=np.float32(1), table=normal(6000, 8))
	ids = np.random.default_rng(0).integers(2049, 6000, (16, 6)).astype("f")
	assert 0 < last_row(shifted, "sim:fp16", data=ids).rel_error < 1e-3
	assert last_row(model_from_text(graph.format("Identity(ids)"), table=normal(2, 8)), "sim:fp16").rel_error < 1e-3


def test_an_overflow_that_adds_to_the_harm_of_rounding_is_not_harmless():
	graph = """g (float[N,16] p, float[N,16] q) => (bool[N,16] y) {
        a = Mul(p, gain)\n b = Mul(q, gain)\n y = Greater(a, b)
    }"""
	p = 150 + normal(32, 16)
	data = {"p": p, "q": p + normal(32, 16, seed=1, deviation=0.1)}
	study = compare(model_from_text(graph, gain=np.float32(1000)), "sim:fp16", data=data)
	causes = study.blame("sim:fp16", progress=False).cause.tolist()
	assert causes[0] == "overflow" and "harmless overflow" not in causes


# Sizes


@pytest.mark.parametrize(
	("nodes", "variant", "share"),
	[
		("a = Gather(w, ids)\n t = Transpose(w)\n y = MatMul(a, t)", "sim:fp16", 1 / 2),
		("a = MatMul(x, w)\n b = MatMul(a, w)\n y = MatMul(b, w)", "sim:int8", 1 / 4),
		("a = MatMul(x, w)\n b = MatMul(a, w)\n y = MatMul(b, w)", "ort:int8", 3 / 4),
		("c = Identity(w)\n y = MatMul(x, c)", "sim:fp16", 1 / 2),
	],
	ids=["tied", "shared", "copied", "in a Constant node"],
)
def test_a_weight_is_exported_once_or_the_row_says_why_not(nodes, variant, share, tmp_path):
	graph = f"g (float[N,256] x, int64[N] ids) => (float[N,256] y) {{ {nodes} }}"
	model = model_from_text(graph, w=normal(256, 256, deviation=0.06))
	if "Identity" in nodes:
		constant = onnx.helper.make_node("Constant", [], ["c"], value=model.graph.initializer.pop())
		model.graph.node[0].CopyFrom(constant)
	study = compare(model, variant, data={"x": normal(16, 256), "ids": np.arange(16)})
	size = study.export(variant, tmp_path / "a.onnx").stat().st_size
	assert size == pytest.approx(share * 4 * 256**2, rel=0.1)
	row = study.table().loc[variant]
	assert row.size_mb * 1e6 == pytest.approx(size, rel=0.1)
	assert ("copied: 'w'" in row.note) == (share == 3 / 4)


# The batch


@pytest.mark.parametrize("sizes", [[1, 6], [1, -1]])
def test_a_batch_of_one_in_a_reshape_runs_one_sample_at_a_time(sizes):
	graph = "g (float[N,2,3] x) => (float[N,6] y) { flat = Reshape(x, sizes)\n y = Softmax(flat) }"
	study = compare(model_from_text(graph, sizes=np.array(sizes)), "sim:fp16", data=normal(8, 2, 3))
	np.testing.assert_allclose(study.outputs("sim:fp16")["y"].sum(1), np.ones(8), rtol=1e-2)
	assert "one at a time, as node 'flat'" in " ".join(study.notes)


def test_a_reshape_that_gives_a_sequence_its_batch_axis_leaves_it_whole():
	graph = """g (float[T,3] x) => (float[1,3] y) {
        one = Reshape(x, sizes)\n y = ReduceMean<keepdims=0>(one, time)
    }"""
	model, x = model_from_text(graph, sizes=np.array([1, -1, 3]), time=np.array([1])), normal(8, 3)
	got = compare(model, "ort:fp32", data=x).outputs("ort:fp32")["y"]
	np.testing.assert_allclose(got.ravel(), x.mean(0), rtol=1e-5)


# No data


def test_made_up_lengths_rates_and_factors_are_plausible():
	graph = """g (float[N,T] x, int64[N] lengths, int64 sr, float[3] scales)
        => (int64[N] held, int64 rate, float[3] factors, float[S] steps, float[N,T] y) {
        held = Identity(lengths)\n rate = Identity(sr)\n factors = Identity(scales)\n y = Neg(x)
        total = ReduceSum<keepdims=0>(scales)\n steps = Range(zero, total, one)
    }"""
	model = model_from_text(graph, zero=np.float32(0), one=np.float32(1))
	seen = compare(model, "ort:fp32").outputs("reference")
	assert set(seen["held"].ravel()) == {seen["y"].shape[-1]}
	assert (seen["rate"] == 16_000).all() and (seen["factors"] == 1).all()


def test_a_failure_is_laid_to_made_up_inputs_only_if_they_were():
	graph = "g (float[N,3,H,W] x) => (float[N,5] y) { flat = Flatten(x)\n y = MatMul(flat, w) }"
	model = model_from_text(graph, w=normal(48, 5))
	for data in (None, normal(2, 3, 5, 5)):
		with pytest.raises(wb.WorkbenchError, match="reference failed") as raised:
			compare(model, "sim:fp16", data=data)
		assert ("guessed" in str(raised.value)) == (data is None)


# What is read


def test_the_dictionaries_of_a_zipmap_become_a_table():
	model = model_from_text("g (float[N,3] x) => (float[N,3] y) { p = Softmax(x)\n y = Neg(p) }")
	helper, x = onnx.helper, normal(8, 3)
	zipmap = helper.make_node("ZipMap", ["p"], ["y"], domain="ai.onnx.ml", classlabels_int64s=[0, 1, 2])
	model.graph.node[1].CopyFrom(zipmap)
	entry = helper.make_map_type_proto(7, helper.make_tensor_type_proto(1, []))
	model.graph.output[0].type.CopyFrom(helper.make_sequence_type_proto(entry))
	model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 1))
	before = model.SerializeToString()
	(expected,) = onnxruntime.InferenceSession(before).run(None, {"x": x})
	study = compare(model, "sim:fp16", data=x)
	assert error(study.outputs("sim:fp16")["y"], [list(row.values()) for row in expected]) < 2e-3
	assert "ZipMap is left out" in " ".join(study.notes) and model.SerializeToString() == before


@pytest.mark.parametrize("dtype", ["float32", "int32", "uint16"])
def test_a_tiff_is_read_only_if_its_white_is_known(dtype, tmp_path):
	ramp = np.linspace(0, 1, 64).reshape(8, 8)
	Image.fromarray((ramp * 65535).astype(dtype)).save(tmp_path / "ramp.tiff")
	model = model_from_text("g (float[N,1,8,8] x) => (float[N,1,8,8] y) { y = Relu(x) }")
	if dtype == "uint16":
		seen = compare(model, "ort:fp32", data=tmp_path).outputs("reference")["y"]
		np.testing.assert_allclose(seen[0, 0], ramp, atol=0.005)
	else:
		with pytest.raises(wb.WorkbenchError, match=r"ramp\.tiff.*32-bit"):
			compare(model, "ort:fp32", data=tmp_path)


def test_recurrent_layers_keep_any_length_or_say_that_they_do_not():
	torch = pytest.importorskip("torch")

	class Tagger(torch.nn.Module):
		def __init__(self, layer):
			super().__init__()
			self.words, self.layer = torch.nn.Embedding(20, 4), layer

		def forward(self, ids):
			return self.layer(self.words(ids))[0]

	def tagger(kind, **options):
		net = Tagger(kind(4, 6, batch_first=True, **options)).eval()
		return net, wb.load(net, torch.randint(20, (3, 5)))

	longer = torch.randint(20, (2, 9))
	for net, model in (tagger(torch.nn.LSTM), tagger(torch.nn.LSTM, bidirectional=True)):
		assert model.outputs[0].shape[:2] == model.inputs[0].shape
		if torch.__version__ < "2.13" and "fixes the length" in " ".join(model.notes):
			continue
		assert error(wb.build(model, "ort:fp32")(longer.numpy()), net(longer).detach()) < 1e-5
	_, model = tagger(torch.nn.RNN)
	assert (model.inputs[0].shape[1] == 5) == ("fixes the length" in " ".join(model.notes))
	with pytest.raises(wb.WorkbenchError, match="'layer' with proj_size=3"):
		tagger(torch.nn.LSTM, proj_size=3)


# What is said


@pytest.mark.parametrize("output", ["int64[N,4,2] best", "float[N,4,5] picked"])
def test_ties_are_called_a_change_of_order_and_other_changes_are_not(output):
	graph = f"""g (float[N,8,2] x) => ({output}) {{
        values, best = TopK<axis=1>(x, four)\n first = Gather<axis=2>(best, zero)
        picked = Gather(boxes, first)
    }}"""
	model = model_from_text(graph, four=np.array([4]), zero=np.array(0), boxes=normal(8, 5))
	close = np.tile(5 + 1e-4 * np.arange(8, dtype="f")[:, None], (4, 1, 2))
	for tied, noted in ((np.arange(8) < 4, True), (np.arange(8) < 8, False)):
		row = last_row(model, "sim:fp16", data=close * tied[:, None])
		assert row.judgement != "close" and ("in another order" in row.note) == noted


def test_a_file_with_scales_of_its_own_gives_up_no_samples_to_calibration(tmp_path):
	x = normal(160, 16)
	first = compare(mlp(), "ort:int8", data=x)
	again = compare(first.export("ort:int8", tmp_path / "int8.onnx"), "ort:int8", data=x)
	assert (len(first.sample_indices), len(again.sample_indices)) == (120, 160)
	assert "calibrate" not in " ".join(again.notes)


@pytest.mark.parametrize(("deviation", "noted"), [(60, True), (0.1, False)])
def test_the_rest_is_blamed_only_where_fp16_alone_breaks_the_model(deviation, noted):
	graph = """g (float[N,64] x) => (float[N,64] y) {
        a = MatMul(x, w)\n squares = Mul(a, a)\n size = Sqrt(squares)\n y = Div(a, size)
    }"""
	model = model_from_text(graph, w=normal(64, 64, seed=1, deviation=deviation))
	assert "fp16 alone" not in last_row(model, "sim:int4", data=normal(32, 64)).note
	row = last_row(model, wb.Variant("sim", "int4", rest="fp16"), data=normal(32, 64))
	assert row.rel_error > 0.2 and ("rest='bf16'" in row.note) == noted
	mended = wb.Variant("sim", "int4", rest="fp16", keep=dict.fromkeys(["node:s*", "node:y"], "bf16"))
	assert "rest=" not in last_row(model, mended, data=normal(32, 64)).note


def test_the_state_of_a_cell_that_is_written_out_is_cut_with_its_samples():
	graph = "g (float[A,8] x, float[2,D,8] old) => (float[A,8] y, float[2,C,8] new) {"
	nodes = "h = Gather(old, zero)\n y = Add(x, h)\n one = Unsqueeze(y, front)\n"
	nodes += "new = Concat<axis=0>(one, one) }"
	model = model_from_text(graph + nodes, zero=np.array(0), front=np.array([0]))
	data = {"x": normal(40, 8), "old": normal(2, 40, 8)}
	got = compare(model, "ort:fp32", data=data).outputs("ort:fp32")["new"]
	np.testing.assert_allclose(got, np.stack(2 * [data["old"][0] + data["x"]]), atol=1e-6)


def test_the_verdict_says_what_really_ran_where_that_is_not_the_variants_format():
	model = model_from_text("g (int64[N,4] x) => (int64[N,4] y) { y = Neg(x) }")
	assert "really fp32" in compare(model, "sim:fp16", data=np.eye(4, dtype=int)).verdict
	assert "really" not in compare(mlp(), "sim:fp16", data=normal(8, 16)).verdict


def test_a_fixed_batch_of_sequences_is_no_recurrent_state():
	model = model_from_text("g (float[4,T,16] x) => (float[4,T,16] y) { y = Tanh(x) }")
	assert compare(model, "ort:fp32", data=normal(8, 5, 16)).layout().batch_axis.tolist() == [0, 0]
