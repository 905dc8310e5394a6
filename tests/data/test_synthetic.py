from dataclasses import replace

import numpy as np
import pytest

from tests.data.test_reading import MLP, X, model_of
from workbench.data import Profile, synthetic_samples
from workbench.engines import open_graph
from workbench.errors import DataError

WEIGHTS = {
	"table": X,
	"kernel": np.ones((2, 5, 3, 3), "f"),
	"two": np.int64(2),
	"on_off": np.array([0, 1], "f"),
}


@pytest.mark.parametrize(
	("inputs", "body", "output"),
	[
		("int64[N,T] i", "y = Gather(table, i)", "float[N,T,16]"),
		("uint8[N,4] i", "c = Cast<to=7>(i)\n y = Gather(table, c)", "float[N,4,16]"),
		("float[N,4] i", "c = Cast<to=7>(i)\n y = Gather(table, c)", "float[N,4,16]"),
		("int64[N,4] i", "a = Add(i, two)\n y = Gather(table, a)", "float[N,4,16]"),
		("float[N,3] x, int64[N,1] i", "y = GatherElements<axis=1>(x, i)", "float[N,1]"),
		("int64[N,2] i", "y = GatherND(table, i)", "float[N]"),
		("int64[N,4] i", "y = OneHot(i, two, on_off)", "float[N,4,2]"),
		("float[N,4] x", "y = Log(x)", "float[N,4]"),
		("int32[N,4] a, int32[N,4] b", "y = Div(a, b)", "int32[N,4]"),
		("float[N,C,H,W] x", "y = Conv(x, kernel)", "float[N,2,?,?]"),
		("float[N,K] x", "y = MatMul(x, table)", "float[N,16]"),
		("float[N,4] x, float s, bool b", "y = Where(b, x, s)", "float[N,4]"),
		("float[N,0] x", "y = Relu(x)", "float[N,0]"),
		("float[0,3] x", "y = Relu(x)", "float[0,3]"),
		("float[] x", "y = Relu(x)", "float[]"),
		("float16[N,4] x", "y = Neg(x)", "float16[N,4]"),
		("float[N,6] x, int64[3] s", "y = Reshape(x, s)", "float[?,?,?]"),
		("float[1,6] x, int64[2] s", "y = Expand(x, s)", "float[?,?]"),
		("float[N,6] x, int64[2] s", "y = Tile(x, s)", "float[?,?]"),
		("int64[2] s", "y = ConstantOfShape(s)", "float[?,?]"),
		("int64 a, int64 b, int64 c", "y = Range(a, b, c)", "int64[?]"),
		("float[N,6] x, int64[1] k", "y, i = TopK(x, k)", "float[N,?]"),
		("float[N,6] x, int64[1] a, int64[1] b, int64[1] c", "y = Slice(x, a, b, c)", "float[?,?]"),
		("float[1,1,4,4] x, float[4] s", 'y = Resize(x, "", s)', "float[?,?,?,?]"),
		("float[1,1,4,4] x, int64[4] s", 'y = Resize(x, "", "", s)', "float[?,?,?,?]"),
		("float[N,6] x, int32 axis", "y = CumSum(x, axis)", "float[N,6]"),
		("", "y = Neg(table)", "float[10,16]"),
		(
			"float[1,9,4] boxes, float[1,1,9] scores, int64[1] most, float[1] overlap",
			"y = NonMaxSuppression(boxes, scores, most, overlap)",
			"int64[?,3]",
		),
		("float[N,6] x, int64[4] p", "y = Pad(x, p)", "float[?,?]"),
	],
)
def test_synthetic_inputs_run_and_give_finite_outputs(inputs, body, output):
	weights = {name: array for name, array in WEIGHTS.items() if name in body}
	model = model_of(inputs, body, f"{output} y", **weights)
	samples, run = synthetic_samples(model), open_graph(model.graph())
	assert samples.synthetic and len(samples) == 32 and "synthetic" in samples.notes[0]
	for batch in samples.batches():
		result = run(batch.feeds)["y"]
		assert np.isfinite(result).all() and (result.size or "0" in output)


def test_indices_cover_the_table_and_masks_pad_at_the_end():
	model = model_of("int64[N,T] ids, int64[N,T] attention_mask", "y = Gather(t, ids)", "float[N,T,16] y", t=X)
	(batch,) = synthetic_samples(model).batches()
	assert set(batch.feeds["ids"].flat) == set(range(10))
	real = batch.masks["attention_mask"]
	assert real[:, 0].all() and not real.all()
	assert (np.diff(batch.feeds["attention_mask"], axis=1) <= 0).all()


def test_the_seed_decides_the_samples():
	first, again, other = (synthetic_samples(MLP, seed=seed).fingerprint for seed in (1, 1, 2))
	assert first == again != other


def test_a_profile_or_an_example_sets_the_lengths_and_the_scale():
	model = model_of("float[N,T] x")
	profile = Profile({"x": ("1x2", "4x7", "8x9")})
	assert synthetic_samples(model, profiles=[profile]).feeds_at()["x"].shape == (32, 7)
	x = synthetic_samples(replace(model, example={"x": X[:, :5] * 300})).feeds_at()["x"]
	assert x.shape == (32, 5) and 200 < x.std() < 400


def test_a_huge_input_is_refused_before_memory_is_taken():
	with pytest.raises(DataError, match="the limit is"):
		synthetic_samples(model_of("float[1,99999,99999] x", output="float[] y"))
