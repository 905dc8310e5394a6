"""Models that put the widget in awkward spots."""

import numpy as np
import onnx

from tests.graphs import model_from_text

ROWS = np.random.default_rng(0).standard_normal((40, 16), np.float32)


def write_endless_in_bf16(folder):
	"""A model that returns at once, except in bf16, which rounds 257 to 256 and loops for days."""
	model = model_from_text(
		"""g (float[N,4] x) => (float[N,4] y) {
            gap = Sub(x, base)
            lost = Sub(one, gap)
            worst = ReduceMax<keepdims=0>(lost)
            whole = Cast<to=7>(worst)
            turns = Mul(whole, many)
            y = Loop(turns, always, x) <body = body (int64 i, bool go, float[N,4] value)
                => (bool again, float[N,4] next) { again = Identity(go)\n next = Neg(value) }>
        }""",
		base=np.float32(256),
		one=np.float32(1),
		many=np.int64(10**13),
		always=np.array(True),
	)
	onnx.save(model, folder / "endless.onnx")
	np.save(folder / "endless.npy", np.full((4, 4), 257, "f"))
	return folder / "endless.onnx", folder / "endless.npy"


def two_faults():
	"""Two branches that each overflow fp16 on values of 300, and a third that does not."""
	return model_from_text(
		"""g (float[N,4] x) => (float[N,4] y) {
            square = Mul(x, x)
            root = Sqrt(square)
            large = Mul(x, gain)
            small = Div(large, gain)
            calm = Tanh(x)
            y = Sum(root, small, calm)
        }""",
		gain=np.float32(1000),
	)


def two_outputs():
	"""In fp16, `second` is the worse output over all, but sample 3 errs only in `first`."""
	model = model_from_text(
		"""g (float[N,4] a, float[N,4] b) => (float[N,4] first, float[N,4] second) {
            first = Neg(a)
            second = Neg(b)
        }"""
	)
	a, b = np.full((6, 4), 64, "f"), np.full((6, 4), 1.0001, "f")
	a[3], b[3] = 1.0004, 1
	return model, {"a": a, "b": b}


def any_size():
	return model_from_text("g (float[N,1,H,W] x) => (float[N,1,H,W] y) { y = Tanh(x) }")
