import numpy as np
import pytest

from tests.engines.models import ONE_TO_EIGHT, dense, from_text, rows
from workbench.data import Profile
from workbench.engines import build_engine, load_engine
from workbench.errors import DataError

ZERO, ONE = np.array([0]), np.array([1])
MIXERS = {
	"a mean over the batch": "m = ReduceMean(x, zero)\n y = Sub(x, m)",
	"a softmax down the batch": "y = Softmax<axis=0>(x)",
	"attention between rows": "t = Transpose(x)\n s = MatMul(x, t)\n y = MatMul(s, x)",
	"a division by the batch size": "n = Shape<end=1>(x)\n f = Cast<to=1>(n)\n y = Div(x, f)",
	"rows in reverse": "y = Slice(x, last, before_first, zero, last)",
	"a limit that only outliers reach": "m = ReduceMax(x)\n top = Max(m, big)\n y = Div(x, top)",
}


@pytest.mark.parametrize("body", MIXERS.values(), ids=MIXERS)
def test_rows_that_depend_on_each_other_are_never_sliced(body, tmp_path):
	constants = {"zero": ZERO, "last": -ONE, "before_first": -ONE << 40, "big": np.float32(1e3)}
	model = from_text(f"g (float[N,16] x) => (float[N,16] y) {{ {body} }}", **constants)
	engine = build_engine(model, "ort:fp32", profiles=[ONE_TO_EIGHT])
	engine.save(tmp_path / "mixer.engine")
	for one in (engine, load_engine(tmp_path / "mixer.engine")):
		assert one(rows(8)).shape == (8, 16)
		with pytest.raises(DataError, match=r"\(52, 16\).*\(1, 16\) to \(8, 16\).*in slices"):
			one(rows(52))


def test_an_output_with_no_rows_is_never_sliced():
	model = from_text("g (float[N,16] x) => (float[N,16] z, float[16,N] y) { z = Neg(x)\n y = Transpose(x) }")
	with pytest.raises(DataError, match="'y' does not have a row for each input row"):
		build_engine(model, "ort:fp32", profiles=[ONE_TO_EIGHT])(rows(16))


def test_work_inside_each_row_does_not_stop_slicing():
	body = "m = ReduceMean(x, one)\n centred = Sub(x, m)\n y = Softmax(centred)"
	model = from_text(f"g (float[N,16] x) => (float[N,16] y) {{ {body} }}", one=ONE)
	sliced = build_engine(model, "ort:fp32", profiles=[ONE_TO_EIGHT])(rows(52))
	np.testing.assert_allclose(sliced, np.exp(rows(52)) / np.exp(rows(52)).sum(1)[:, None], 1e-5)


def test_every_row_comes_back_once_whatever_the_profile_and_the_batch():
	rng = np.random.default_rng(0)
	whole = build_engine(dense(), "ort:fp32")
	for _ in range(12):
		low, high = sorted(rng.integers(1, 12, 2).tolist())
		profile = Profile({"x": ((low, 16), (low, 16), (high, 16))})
		x = rows(int(rng.integers(low, 60)))
		sliced = build_engine(dense(), "ort:fp32", profiles=[profile])(x)
		np.testing.assert_allclose(sliced, whole(x), atol=1e-5)


def test_only_the_batch_axis_is_sliced():
	model = from_text("g (float[N,T] x) => (float[N,T] y) { y = Relu(x) }")
	engine = build_engine(model, "ort:fp32", profiles=[Profile({"x": ((1, 1), (4, 8), (8, 16))})])
	with pytest.raises(DataError, match=r"\(20, 17\), but the profile covers \(1, 1\) to \(8, 16"):
		engine(rows(20, 17))
