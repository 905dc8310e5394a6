"""Unusual graphs, on each back end that runs ONNX."""

import numpy as np
import pytest

from tests.engines.models import (
	ONE_TO_EIGHT,
	ONNX_BACKENDS,
	expected,
	from_text,
	non_zero,
	rel_error,
	rows,
	with_foreign_ends,
)
from workbench.data import Profile
from workbench.engines import build_engine, load_engine
from workbench.errors import DataError
from workbench.models import load_model

pytestmark = pytest.mark.parametrize("backend", ONNX_BACKENDS)
# Past the call at which a GPU engine changes to a CUDA graph.
CALLS = range(5)


def with_fallback(backend, precision="fp32"):
	return f"{backend}:{precision}" + "+fallback" * (backend == "trt")


def test_scalar_boolean_uint8_and_int64_inputs_run(backend):
	model = from_text(
		"""g (float gain, bool[3] on, uint8[3] pixels, int64[3] offset)
            => (float[3] y, bool[3] off) {
            wide = Cast<to=1>(pixels)
            moved = Cast<to=1>(offset)
            scaled = Mul(wide, gain)
            y = Where(on, scaled, moved)
            off = Not(on)
        }"""
	)
	engine = build_engine(model, f"{backend}:fp32")
	on, pixels = np.array([True, False, True]), np.array([1, 2, 255], "u1")
	for call in CALLS:
		y, off = engine([2.0, np.float32(2)][call % 2], on, pixels, [7, 8, 9])
		assert (y.tolist(), off.tolist()) == ([2, 8, 510], [False, True, False])
	with pytest.raises(DataError, match=r"'offset' is a list that does not read as int64"):
		engine(2.0, on, pixels, [7.5, 8, 9])


def test_a_shape_tensor_decides_the_output_shape(backend):
	model = from_text("g (float[1,1] x, int64[2] size) => (float[A,B] y) { y = Expand(x, size) }")
	profile = Profile({"size": ((1, 1), (2, 3), (8, 8))})
	engine = build_engine(model, f"{backend}:fp32", profiles=[profile])
	size = np.zeros(2, "i8")
	for call in CALLS:
		for size[:] in ((2, 3), (8, 1)):
			result = engine(np.full((1, 1), call, "f"), size)
			np.testing.assert_array_equal(result, np.full(size, call))
	with pytest.raises(DataError, match=r"'size' holds \(9, 1\), but the profile covers"):
		engine(np.ones((1, 1), "f"), [9, 1])


def test_a_shape_can_be_an_output(backend):
	model = from_text("g (float[N,16] x) => (float[N,16] y, int64[2] size) { y = Relu(x)\n size = Shape(x) }")
	engine = build_engine(model, f"{backend}:fp32", profiles=[ONE_TO_EIGHT])
	for _ in CALLS:
		assert [engine(rows(count))[1].tolist() for count in (3, 5)] == [[3, 16], [5, 16]]


def test_an_axis_may_have_no_length(backend):
	model = from_text(
		"""g (float[N,16] past, float[1,16] x) => (float[M,16] y, float[N,16] negated) {
            y = Concat<axis=0>(past, x)
            negated = Neg(past)
        }"""
	)
	profile = Profile({"past": ((0, 16), (2, 16), (4, 16))})
	engine = build_engine(model, f"{backend}:fp32", profiles=[profile])
	for _ in CALLS:
		y, negated = engine(rows(0), rows(1))
		np.testing.assert_array_equal(y, rows(1))
		assert negated.shape == (0, 16)


def test_a_branch_follows_the_data_in_every_call(backend):
	model = from_text(
		"""g (float[4] x, bool up) => (float[4] y) {
            y = If(up) <then_branch = a () => (float[4] p) { p = Add(x, x) },
                        else_branch = b () => (float[4] q) { q = Neg(x) }>
        }"""
	)
	engine = build_engine(model, with_fallback(backend))
	for _ in CALLS:
		assert [engine(np.ones(4, "f"), up)[0] for up in (True, False)] == [2, -1]


def test_a_float64_model_keeps_its_types(backend):
	engine = build_engine(from_text("g (double[4] x) => (double[4] y) { y = Add(x, x) }"), f"{backend}:fp32")
	for call in CALLS:
		result = engine(np.full(4, call, "d"))
		assert (result.dtype, result[0]) == ("d", 2 * call)


def test_a_size_that_depends_on_the_data_is_the_true_one(backend):
	engine = build_engine(load_model(non_zero()), with_fallback(backend), profiles=[ONE_TO_EIGHT])
	for x in (rows(3), -np.ones((3, 16), "f"), rows(3, seed=1), rows(8), rows(3, seed=2)):
		np.testing.assert_array_equal(engine(x), 2 * np.array(np.nonzero(x > 0)))


def test_the_first_and_last_operators_may_be_ones_that_tensorrt_lacks(backend, tmp_path):
	proto = with_foreign_ends()
	profile = Profile({"x": ((1, 16, 2, 2), (2, 16, 2, 2), (8, 16, 2, 2))})
	built = build_engine(load_model(proto), with_fallback(backend, "fp16"), profiles=[profile])
	built.save(tmp_path / "mixed.engine")
	for engine in (built, load_engine(tmp_path / "mixed.engine")):
		for count in (1, 5):
			x = rows(count, 64).reshape(-1, 16, 2, 2)
			y, distinct = engine(x)
			assert rel_error(y, expected(proto, x=x)[0]) < 5e-3
			assert distinct.tolist() == [0, 1]
	assert "first" in {node for nodes in built.layers().nodes for node in nodes}
	if backend == "trt":
		assert "'first' (Det), 'distinct' (Unique)" in " ".join(built.info.notes)
		assert min(built.timer({"x": x}).device(2)) > 0
