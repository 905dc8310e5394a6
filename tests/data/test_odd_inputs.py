"""Unusual inputs, all the way through a study."""

import numpy as np
import pytest

import workbench as wb
from tests.data.test_reading import X, model_of

FLAGS = X > 0
CASES = {
	"scalar": ("float[N,16] x, float s", "y = Mul(x, s)", "float[N,16]", (X, 2.0), X * 2),
	"only a scalar": ("float x", "y = Neg(x)", "float", 2.0, -2),
	"boolean": (
		"float[N,16] x, bool[N,16] b",
		"n = Neg(x)\n y = Where(b, x, n)",
		"float[N,16]",
		(X, FLAGS),
		abs(X),
	),
	"uint8": ("uint8[N,16] x", "y = Cast<to=1>(x)", "float[N,16]", FLAGS * 255, FLAGS * 255),
	"int64": ("int64[N,16] x", "y = Neg(x)", "int64[N,16]", FLAGS * 2**40, FLAGS * -(2**40)),
	"no length": (
		"float[N,16] x, float[N,K] e",
		"y = Concat<axis=1>(x, e)",
		"float[N,?]",
		(X, X[:, :0]),
		X,
	),
	"shape tensor": (
		"float[N,16] x, int64[2] s",
		"y = Reshape(x, s)",
		"float[?,?]",
		(X, [-1, 40]),
		X.reshape(4, 40),
	),
	"fixed batch": ("float[4,16] x", "y = Neg(x)", "float[4,16]", X, -X),
}


@pytest.mark.parametrize("case", CASES)
def test_a_study_gives_the_right_outputs(case):
	inputs, body, output, data, expected = CASES[case]
	model = model_of(inputs, body, f"{output} y")
	for given in (None, data):
		study = wb.compare(model, ["ort:fp32", "sim:fp16"], data=given, runs=3, progress=False)
		assert (study.table()["status"] == "ok").all()
		assert (study.table()["rel_error"].dropna() < 1e-3).all()
	np.testing.assert_array_equal(np.squeeze(study.outputs("ort:fp32")["y"]), expected)
