"""Diagnose and tune a model that fails in trt:fp16, and time the result against trt:fp32.

    python -m benchmarks.repair_on_gpu

The model needs no download. It is a stack of transformer blocks with seeded random weights and a
planted fault: as in T5, two blocks write huge values into a few channels of the residual path.
"""

import time

import numpy as np
import onnx
import onnx.parser

import workbench as wb

BLOCKS, TOKENS, WIDTH, HEADS, HIDDEN = 4, 64, 1024, 16, 2048
SAMPLES, BUDGET = 32, 0.01
#: What a block's feed-forward output is multiplied by, in its first channels.
GAINS = {1: 2e3, 2: 3e5}
LARGE_CHANNELS = 4

_NORM = """
    {name}_square = Mul({x}, {x})
    {name}_mean = ReduceMean({name}_square, last)
    {name}_padded = Add({name}_mean, epsilon)
    {name}_root = Sqrt({name}_padded)
    {name} = Div({x}, {name}_root)
"""
_HEADS = """
    b{i}_{part} = MatMul(b{i}_norm1, w{i}_{part})
    b{i}_{part}_split = Reshape(b{i}_{part}, by_head)
    b{i}_{part}_heads = Transpose<perm={order}>(b{i}_{part}_split)
"""
_ATTENTION = """
    b{i}_scores = MatMul(b{i}_query_heads, b{i}_key_heads)
    b{i}_weights = Softmax(b{i}_scores)
    b{i}_mixed = MatMul(b{i}_weights, b{i}_value_heads)
    b{i}_turned = Transpose<perm=[0,2,1,3]>(b{i}_mixed)
    b{i}_joined = Reshape(b{i}_turned, by_token)
    b{i}_out = MatMul(b{i}_joined, w{i}_out)
    b{i}_sum = Add(x{i}, b{i}_out)
"""
_FEED_FORWARD = """
    b{i}_up = MatMul(b{i}_norm2, w{i}_up)
    b{i}_active = Relu(b{i}_up)
    b{i}_down = MatMul(b{i}_active, w{i}_down)
    x{next} = Add(b{i}_sum, b{i}_down)
"""


def make_model() -> onnx.ModelProto:
	rng = np.random.default_rng(0)
	weights = {
		"last": np.array([-1]),
		"epsilon": np.float32(1e-4),
		"by_head": np.array([0, TOKENS, HEADS, WIDTH // HEADS]),
		"by_token": np.array([0, TOKENS, WIDTH]),
	}
	shapes = dict.fromkeys(("query", "key", "value", "out"), (WIDTH, WIDTH))
	shapes |= {"up": (WIDTH, HIDDEN), "down": (HIDDEN, WIDTH)}
	orders = {"query": [0, 2, 1, 3], "key": [0, 2, 3, 1], "value": [0, 2, 1, 3]}
	text = ""
	for i in range(BLOCKS):
		for part, shape in shapes.items():
			weights[f"w{i}_{part}"] = rng.standard_normal(shape, "f") / np.float32(shape[0] ** 0.5)
		weights[f"w{i}_query"] /= (WIDTH / HEADS) ** 0.5
		weights[f"w{i}_down"][:, :LARGE_CHANNELS] *= GAINS.get(i, 1)
		text += _NORM.format(name=f"b{i}_norm1", x=f"x{i}")
		text += "".join(_HEADS.format(i=i, part=p, order=order) for p, order in orders.items())
		text += _ATTENTION.format(i=i) + _NORM.format(name=f"b{i}_norm2", x=f"b{i}_sum")
		text += _FEED_FORWARD.format(i=i, next=i + 1)
	text += _NORM.format(name="hidden", x=f"x{BLOCKS}")
	tensor = f"float[batch,{TOKENS},{WIDTH}]"
	model = onnx.parser.parse_model(
		f'<ir_version: 10, opset_import: ["": 20]> g ({tensor} x0) => ({tensor} hidden) {{{text}}}'
	)
	for name, array in weights.items():
		model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
	for node in model.graph.node:
		node.name = node.output[0]
	return model


def main() -> None:
	start = time.perf_counter()
	full, half = "trt:fp32", "trt:fp16"
	data = np.random.default_rng(1).standard_normal((SAMPLES, TOKENS, WIDTH), "f")
	study = wb.compare(make_model(), [full, half], data=data, batch_sizes=[SAMPLES], progress=False)
	print(f"compare ended at {time.perf_counter() - start:.0f} s")
	blame = study.blame(half, progress=False)
	for cause in blame.head(5).itertuples():
		print(f"  {cause.effect:8.2g}  {cause.explanation}")
	print(*blame.attrs["notes"], f"blame ended at {time.perf_counter() - start:.0f} s", sep="\n")
	tuned = study.tune(half, max_error=BUDGET, progress=False)
	print(repr(tuned), f"tune ended at {time.perf_counter() - start:.0f} s", sep="\n")

	table = study.table()
	print(table[["effective", "rel_error", "nonfinite", "latency_ms"]].to_string())
	print(table.loc[tuned.name, "note"])
	speedup = table.loc[full, "latency_ms"] / table.loc[tuned.name, "latency_ms"]
	print(f"The tuned variant is {speedup:.2f}× as fast as {full}.")
	fails, repaired = (table.loc[name, "rel_error"] for name in (half, tuned.name))
	if not (fails > BUDGET >= repaired and speedup > 1):
		raise SystemExit("FAILED: fp16 must miss the budget, and its repair meet it and be faster.")


if __name__ == "__main__":
	main()
