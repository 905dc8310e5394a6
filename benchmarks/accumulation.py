"""How TensorRT adds up the terms of a product, and what that does to a whole model's fp16 error.

    python -m benchmarks.accumulation [layers] [resnet18] [minilm] [dinov2] [--backend trt]

`layers` runs single products on inputs that the format holds exactly, so all the error is in the
sum, and sets the result beside two candidates: an fp32 sum rounded once, and a running sum that is
rounded to the format after every 16 terms. The models are run on TensorRT and in the simulation,
with and without `accumulate="fp32"`.
"""

import argparse
import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

import numpy as np
import onnx_ir as ir
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks import assets, timm_resnet
from benchmarks.claims import Claims, all_hold
from workbench.data import derive_profile
from workbench.engines import Variant, build_engine, open_graph, parse_variant
from workbench.engines.backend import wall_times
from workbench.models import Model, load_model
from workbench.precision import FORMATS

_SAMPLES, _AGREEMENT, _MOST_COST = 16, 1.3, 3.0
#: The terms that one tensor-core instruction adds to the running sum.
_TERMS = 16
_FLOAT = ir.DataType.FLOAT


def error(values: np.ndarray, reference: np.ndarray) -> float:
	return float(np.linalg.norm(values.astype(float) - reference) / np.linalg.norm(reference))


def single_layer(name: str, op_type: str, x: np.ndarray, w: np.ndarray) -> Model:
	"""Its ends have the format's own type: a cast after a product would fuse into it."""
	dtype = FORMATS[name].dtype if name == "fp16" else _FLOAT
	weight = ir.val("w", dtype, w.shape, const_value=ir.tensor(w.astype(dtype.numpy())))
	data = ir.val("x", dtype, x.shape)
	node = ir.node(op_type, [data, weight], outputs=[ir.val("y", dtype)])
	graph = ir.Graph([data], node.outputs, nodes=[node], initializers=[weight], opset_imports={"": 20}, name="g")
	return load_model(ir.to_proto(ir.Model(graph, ir_version=10)))


def products() -> Iterator[tuple[str, str, np.ndarray, np.ndarray]]:
	rng = np.random.default_rng(0)
	shapes = [("fp16", "MatMul", (256, k), (k, 256)) for k in (16, 64, 256, 1024, 4096)]
	shapes += [("fp16", "Conv", (4, c, 16, 16), (64, c, 3, 3)) for c in (16, 64, 256)]
	for name in ("bf16", "tf32"):
		shapes += [(name, "MatMul", (256, 1024), (1024, 256))]
		shapes += [(name, "Conv", (4, 64, 16, 16), (64, 64, 3, 3))]
	for name, op_type, *sizes in shapes:
		# TF32 is given fp32 values, to see how it rounds them.
		held = FORMATS["fp32" if name == "tf32" else name]
		yield name, op_type, *(held.round(rng.normal(size=size)) for size in sizes)


def as_matrices(x: np.ndarray, w: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
	"""A convolution as a matrix product, with the channels innermost."""
	if x.ndim == 4:
		windows = sliding_window_view(x, w.shape[2:], (2, 3)).transpose(0, 2, 3, 4, 5, 1)
		x, w = windows.reshape(-1, w[0].size), w.transpose(2, 3, 1, 0).reshape(-1, len(w))
	return x.astype(float), w.astype(float)


def candidates(name: str, x: np.ndarray, w: np.ndarray) -> dict[str, np.ndarray]:
	to_format = FORMATS[name].round
	if name == "tf32":
		cut = [(a.astype("f").view("I") >> 13 << 13).view("f").astype(float) for a in (x, w)]
		return {"rounded": to_format(x).astype(float) @ to_format(w), "truncated": cut[0] @ cut[1]}
	running = np.zeros((len(x), w.shape[1]))
	for start in range(0, len(w), _TERMS):
		running = to_format(running + x[:, start : start + _TERMS] @ w[start : start + _TERMS])
	return {"fp32 sum": to_format(x @ w), f"{name} sum": running}


def layers(backend: str) -> Claims:
	for name, op_type, x, w in products():
		variant = parse_variant(f"{backend}:{name}")
		model = single_layer(name, op_type, x, w)
		with build_engine(model, variant, calibration=None, profiles=()) as engine:
			y = engine.run({"x": x.astype(model.inputs[0].dtype)})["y"].astype("f")
		left, right = as_matrices(x, w)
		y, exact = np.moveaxis(y, 1, -1).reshape(len(left), -1), left @ right
		label = f"{name} {op_type} of {len(right)} terms"
		guesses = candidates(name, left, right)
		fits = (
			f"{kind}: {error(guess, exact):.2e}, {np.isclose(guess, y, rtol=1e-5, atol=0).mean():.0%} equal"
			for kind, guess in guesses.items()
		)
		nearest = min(abs(error(guess, exact) / error(y, exact) - 1) for guess in guesses.values())
		yield f"{label:26} error {error(y, exact):.2e} | {' | '.join(fits)}", nearest < 0.1


def whole_model(name: str, backend: str) -> Claims:
	module, feeds = MODELS[name]()
	model = load_model(module, {key: array[:2] for key, array in feeds.items()})
	output, real = model.outputs[0].name, feeds.get("attention_mask", np.ones(_SAMPLES)) == 1
	reference = open_graph(model.graph())(feeds)[output][real].astype(float)
	profiles, errors, seconds = [derive_profile(model, [feeds])], {}, {}
	for key in product((backend, "sim"), (None, "fp32")):
		variant = Variant(key[0], "fp16", accumulate=key[1])
		with build_engine(model, variant, profiles=profiles) as engine:
			errors[key] = error(engine.run(feeds)[output][real], reference)
			seconds[key] = min(wall_times(partial(engine.run, feeds), 2))
	for sums in (None, "fp32"):
		ours, theirs = errors["sim", sums], errors[backend, sums]
		yield (
			f"accumulate={sums}: {backend} has {theirs:.2e}, and the simulation {ours:.2e}",
			1 / _AGREEMENT <= ours / theirs <= _AGREEMENT,
		)
	cost = seconds["sim", None] / seconds["sim", "fp32"]
	yield f"simulating the running sums takes {cost:.2f}× the time", cost <= _MOST_COST


def _pictures(load: Callable[[], object]) -> tuple[object, dict[str, np.ndarray]]:
	return load(), {"pixel_values": assets.photographs(_SAMPLES)}


MODELS = {
	"resnet18": partial(_pictures, timm_resnet.resnet18),
	"minilm": lambda: (assets.minilm(), assets.tokens(assets.MINILM, _SAMPLES)),
	"dinov2": partial(_pictures, assets.dinov2),
}


def main() -> bool:
	parser = argparse.ArgumentParser(description=__doc__)
	parser.add_argument("parts", nargs="*", default=["layers", *MODELS])
	parser.add_argument("--backend", default="trt")
	options = parser.parse_args()
	cases = {name: partial(whole_model, name, options.backend) for name in MODELS}
	return all_hold({"layers": partial(layers, options.backend), **cases}, options.parts)


if __name__ == "__main__":
	sys.exit(not main())
