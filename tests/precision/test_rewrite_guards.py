"""Graphs that look like a rewrite's own, and must come through every one of them unharmed."""

import numpy as np
import onnx.reference
import pytest

from tests.graphs import model_from_text
from tests.precision.helpers import error, normal, plan_of, typed

WEIGHTS = {
	"w": normal(8, 8, seed=1),
	"row": normal(8, seed=2),
	"rows": normal(2, 4, 8, seed=3),
	"filter": normal(4, 4, 2, 2, seed=4),
	"halves": normal(4, 2, 2, 2, seed=5),
	"third": np.float32(0.3),
	"yes": np.True_,
	"flat": np.array([-1, 4, 8]),
	"back": np.array([-1, 8, 8, 2]),
}
SCALED = "q = Mul(x, third)\n k = Mul(x, third)\n"
#: The shape of x, the nodes that make y and perhaps z, and the opset.
CASES = {
	"grouped patches": ("2,4,6,6", "y = Conv<strides=[2,2], group=2>(x, halves)", 13),
	"patches in an old opset": ("2,4,7,7", "y = Conv<strides=[2,2]>(x, filter)", 9),
	"patches with no bias": ("2,4,6,6", 'y = Conv<strides=[2,2]>(x, filter, "")', 13),
	"patches of a weight that is read again": (
		"2,4,6,6",
		"y = Conv<strides=[2,2]>(x, filter)\n z = Conv(x, filter)",
		13,
	),
	"a bias for each value": ("2,4,8", "p = MatMul(x, w)\n s = Add(p, rows)\n y = Gelu(s)", 20),
	"a GELU in an old opset": (
		"2,4,8",
		"p = MatMul(x, w)\n s = Add(p, row)\n h = Mul(s, third)\n e = Erf(h)\n y = Mul(s, e)",
		11,
	),
	"keys that end in another shape": (
		"2,4,4,8",
		"f = Reshape(x, flat)\n t = Transpose<perm=[0,2,1]>(f)\n y = Reshape(t, back)",
		17,
	),
	"scaled keys that are read again": ("8,8", f"{SCALED} p = MatMul(q, k)\n y = Add(p, k)", 17),
	"scaled keys that are an output": (
		"8,8",
		"q = Mul(x, third)\n z = Mul(x, third)\n y = MatMul(q, z)",
		17,
	),
	"a product inside a branch": (
		"8,8",
		f"""{SCALED} y = If(yes) <
            then_branch = a () => (float[8,8] p) {{ p = MatMul(q, k) }},
            else_branch = b () => (float[8,8] n) {{ n = Neg(x) }}>""",
		17,
	),
	"a scale from the data": (
		"8,8",
		"m = ReduceMax<keepdims=0>(x)\n q = Mul(x, m)\n k = Mul(x, m)\n y = MatMul(q, k)",
		17,
	),
	"a Gemm in an old opset": ("4,8", "y = Gemm(x, w, row)", 9),
	"a convolution with constants": ("2,4,6,6", "c = Conv(x, filter)\n y = Relu(c)", 17),
}


def model_of(shape, body, opset):
	rank = {"y": shape.count(",") + 1} | ({"z": shape.count(",") + 1} if " z = " in body else {})
	outputs = ", ".join(f"float[{','.join('?' * count)}] {name}" for name, count in rank.items())
	used = {name: array for name, array in WEIGHTS.items() if name in body}
	return model_from_text(f"g (float[{shape}] x) => ({outputs}) {{ {body} }}", opset, **used)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(("precision", "accumulate"), [("fp32", None), ("fp16", None), ("fp16", "fp32")])
def test_the_graph_stays_valid_and_keeps_its_values(case, precision, accumulate):
	model, feeds = model_of(*CASES[case]), {"x": normal(*map(int, CASES[case][0].split(",")))}
	proto = typed(plan_of(model, precision, accumulate=accumulate))
	ours, theirs = (onnx.reference.ReferenceEvaluator(g).run(None, feeds) for g in (proto, model))
	for got, expected in zip(ours, theirs, strict=True):
		assert got.shape == expected.shape and error(got, expected) < 3e-3


def test_a_scale_moves_if_it_comes_from_a_size_and_not_if_from_the_data():
	body = """size = Shape<start=-1>(x)
        real = Cast<to=1>(size)
        root = Sqrt(real)
        inverse = Reciprocal(root)
        m = Sqrt(inverse)
        q = Mul(x, m)
        k = Mul(x, m)
        y = MatMul(q, k)"""
	for model, moves in (
		(model_of("N,N", body, 17), True),
		(model_of(*CASES["a scale from the data"]), False),
	):
		product = next(n for n in typed(plan_of(model, "fp32")).graph.node if n.op_type == "MatMul")
		assert (product.input[1] == "x") == moves


def test_patches_inside_a_branch_are_rewritten_too():
	body = """y = If(yes) <
        then_branch = a () => (float[2,4,3,3] p) { p = Conv<strides=[2,2]>(x, filter) },
        else_branch = b () => (float[2,4,3,3] n) {
            n = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x)
        }>"""
	(branches,) = typed(plan_of(model_of("2,4,6,6", body, 17), "fp32")).graph.node
	inside = {node.op_type for one in branches.attribute for node in one.g.node}
	assert "MatMul" in inside and "Conv" not in inside
