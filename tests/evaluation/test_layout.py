"""The layout follows the graph and probe runs before names, and `layout=` overrules it."""

import numpy as np
import onnxruntime
import pytest

import workbench as wb
from tests.evaluation.cases import evaluation_of, normal, scores_with
from tests.graphs import model_from_text
from workbench.errors import DataError

REAL = np.arange(6) < np.array([6, 4, 2, 5, 3, 6, 1, 4])[:, None]
X = normal(8, 6, 6)
#: How the input `m` is declared, how the graph gets 1 at real tokens from it, and its values.
MASKS = {
	"1 is real": ("int64[N,T]", "keep = Cast<to=1>(m)", REAL.astype(np.int64)),
	"1 is padding": ("bool[N,T]", "real = Not(m)\n keep = Cast<to=1>(real)", ~REAL),
	"0 is real": ("float[N,T]", "keep = Exp(m)", np.where(REAL, 0, -1e4).astype("f")),
	"lengths": (
		"int64[N]",
		"column = Unsqueeze(m, first)\n real = Less(steps, column)\n keep = Cast<to=1>(real)",
		REAL.sum(1),
	),
}


def compare(model, variants="ort:fp32", **options):
	return wb.compare(model, variants, latency=False, progress=False, **options)


def pooling(sense, name):
	"""Each token gets the sum of the real ones. The width equals the number of tokens."""
	declared, nodes, values = MASKS[sense]
	graph = f"""g (float[N,T,6] x, {declared} m) => (float[N,T,6] tokens, float[N,6] pooled) {{
        {nodes}
        weights = Unsqueeze(keep, last)
        kept = Mul(x, weights)
        total = ReduceSum(kept, first)
        tokens = Add(x, total)
        pooled = Squeeze(total, first)
    }}"""
	graph = graph.replace(" m)", f" {name})").replace("(m", f"({name}")
	model = model_from_text(graph, first=np.array([1]), last=np.array([2]), steps=np.arange(6))
	return model, {"x": X, name: values}


@pytest.mark.parametrize("name", ["attention_mask", "padding_mask", "extra"])
@pytest.mark.parametrize("sense", MASKS)
def test_a_mask_is_known_by_what_it_does_whatever_its_name(sense, name):
	evaluation = evaluation_of(*pooling(sense, name))
	assert evaluation.layout.masks == {name: sense}
	((_, exact),) = evaluation.expected()
	got = {"tokens": np.where(REAL[..., None], 1.5 * exact["tokens"], np.nan)}
	got["pooled"] = exact["pooled"] + (np.arange(6) == 5)
	found = scores_with(evaluation, got).by_output
	assert found["tokens"]["rel_error"] == pytest.approx(0.5)
	assert found["pooled"]["sum_abs_error"] == pytest.approx(8)


def test_an_input_that_is_only_named_like_a_mask_hides_nothing():
	model = model_from_text(
		"""g (float[N,T] x, float[N,T] mask) => (float[N,T] y) {
            total = ReduceSum(x, first)\n y = Add(total, mask)
        }""",
		first=np.array([1]),
	)
	study = compare(model, data={"x": normal(8, 6), "mask": REAL.astype("f")})
	assert study.layout().role["mask"] == "data"
	assert study.layout().masked_by["y"] == ""


def test_the_user_overrules_a_mask_and_the_saved_study_keeps_that(tmp_path):
	model, data = pooling("1 is real", "attention_mask")
	study = compare(model, "sim:bf16", data=data, layout={"attention_mask": "data"})
	got, exact = (study.outputs(row)["tokens"] for row in ("sim:bf16", "reference"))
	error = study.record.rows["sim:bf16"].scores.by_output["tokens"]["rel_error"]
	assert error == pytest.approx(np.linalg.norm(got - exact) / np.linalg.norm(exact))
	again = wb.load_study(study.save(tmp_path / "a.study"), model=model, data=data)
	assert again.layout().equals(study.layout())
	assert "layout=" in again.layout().evidence["attention_mask"]
	again.add(wb.Variant("sim", "bf16", name="again"), progress=False)
	assert again.table().harm["again"] == study.table().harm["sim:bf16"]


def test_a_mask_that_hides_everything_passes_nothing():
	model, data = pooling("1 is real", "attention_mask")
	data["attention_mask"] = np.ones_like(data["attention_mask"])
	task = wb.Task("regression", output="tokens")
	study = compare(model, data=data, layout={"attention_mask": "padding"}, task=task)
	assert study.table().judgement["ort:fp32"] == "unsure"
	with pytest.raises(AssertionError, match="padding"):
		study.assert_close("ort:fp32")


RUNNING_SUM = "g (float[A,B,3] x) => (float[A,B,3] y) { y = CumSum(x, zero) }"


@pytest.mark.parametrize("layout", [None, {"x": "time batch feature"}])
def test_a_model_that_runs_along_its_first_axis_is_cut_along_its_second(layout):
	x, model = normal(300, 40, 3), model_from_text(RUNNING_SUM, zero=np.int64(0))
	study = wb.compare(model, "ort:fp32", data=x, layout=layout, batch_sizes=2, runs=2)
	assert len(study.sample_indices) == 40
	assert study.layout().loc["y", "axes"] == "time batch feature"
	np.testing.assert_allclose(study.outputs("reference")["y"], x.cumsum(0), atol=1e-4)
	assert study.record.rows["ort:fp32"].timing.shapes == {"x": [300, 2, 3]}


def test_a_recurrent_state_is_cut_with_its_samples():
	model = model_from_text(
		"""g (float[T,N,4] x, float[1,N,5] h) => (float[T,1,N,5] y, float[1,N,5] next) {
            y, next = GRU<hidden_size=5>(x, w, r, , , h)
        }""",
		w=normal(1, 15, 4),
		r=normal(1, 15, 5),
	)
	data = {"x": normal(7, 50, 4), "h": normal(1, 50, 5)}
	study = compare(model, data=data)
	assert study.layout().role.tolist() == ["data", "state", "output", "state out"]
	assert study.layout().batch_axis.tolist() == [1, 1, 2, 1]
	right = onnxruntime.InferenceSession(model.SerializeToString()).run(None, data)
	for got, exact in zip(study.outputs("ort:fp32").values(), right, strict=True):
		np.testing.assert_allclose(got, exact, atol=1e-5)


def test_outputs_are_followed_to_their_own_batch_axis():
	model = model_from_text(
		"""g (float[N,2,3] x, float[3,3] w)
        => (float[A,B,3] turned, float[K,3] flat, float[3,3] own) {
            y = MatMul(x, w)\n turned = Transpose<perm=[1,0,2]>(y)
            flat = Reshape(y, rows)\n own = Neg(w)
        }""",
		rows=np.array([-1, 3]),
	)
	x, w = normal(35, 2, 3), normal(3, 3)
	study = compare(model, data={"x": x, "w": w})
	assert study.layout().role["w"] == "shared"
	outputs = study.outputs("reference")
	np.testing.assert_allclose(outputs["turned"], (x @ w).transpose(1, 0, 2), atol=1e-5)
	np.testing.assert_allclose(outputs["flat"], (x @ w).reshape(-1, 3), atol=1e-5)


def test_rows_that_mix_behind_a_product_are_found_and_run_together():
	model = model_from_text(
		"""g (float[N,4] x) => (float[N,4] y) {
            turned = Transpose(x)\n gram = MatMul(turned, x)\n y = MatMul(x, gram)
        }"""
	)
	x = normal(100, 4)
	study = compare(model, data=x)
	assert any("rest of its batch" in note for note in study.notes)
	np.testing.assert_allclose(study.outputs("reference")["y"], x @ x.T @ x, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
	("layout", "message"),
	[
		({"z": "batch"}, "no input or output"),
		({"x": "time batch"}, "names 2 axes"),
		({"x": "tme batch feature"}, "Did you mean 'time'"),
		({"x": "batch batch feature"}, "too many"),
		({"y": "mask"}, "is an output"),
		("time batch feature", "by tensor name"),
	],
)
def test_a_layout_that_cannot_be_is_refused(layout, message):
	with pytest.raises(DataError, match=message):
		compare(model_from_text(RUNNING_SUM, zero=np.int64(0)), data=X[..., :3], layout=layout)
