"""Small models with planted faults, and studies of them without worker processes."""

import numpy as np

from tests.graphs import model_from_text
from workbench import engines
from workbench.data import to_samples
from workbench.evaluation.evaluation import Evaluation, is_lossy, runner
from workbench.models import load_model


def normal(*shape, deviation=1.0, seed=0):
	return np.random.default_rng(seed).normal(0, deviation, shape).astype("f")


def evaluation_of(graph, data=None, labels=None, reference=None, calibration=None):
	model = load_model(graph)
	if data is None:
		data, labels = model.samples, model.labels
	samples = to_samples(model, data, labels)
	calibration = samples if calibration is None else to_samples(model, calibration)
	evaluation = Evaluation(model, samples, calibration, custom_reference=reference is not None)
	run = reference or engines.open_graph(model.graph())
	evaluation.set_reference(lambda batch: batch.read(run(batch.feeds)))
	return evaluation


def scores_of(evaluation, variant):
	"""What the study's table would show, from the variant's own engine."""
	with engines.build_engine(evaluation.model, variant, calibration=evaluation.calibration) as engine:
		lossy = is_lossy(engines.parse_variant(variant, evaluation.model))
		return evaluation.scores(evaluation.pairs(runner(engine)), lossy).overall


def offset_head():
	"""Like GPT-2's, the last layer's logits lie on a large offset, which hides its error."""
	rng = np.random.default_rng(0)
	table, head = rng.normal(size=(40, 32)), rng.normal(0, 0.3, (32, 40))
	bias = np.eye(32)[0] * 60
	return model_from_text(
		"""g (int64[N,T] ids) => (float[N,T,40] logits) {
            words = Gather(table, ids)
            body = MatMul(words, w)
            mixed = Add(body, bias)
            logits = MatMul(mixed, head)
        }""",
		table=table.astype("f"),
		w=(rng.normal(0, 0.2, (32, 32)) * (bias == 0)).astype("f"),
		bias=bias.astype("f"),
		head=np.where(bias[:, None] > 0, -1 + 0.01 * head, head).astype("f"),
	)


def layer_norm():
	"""A LayerNorm written out, then a dense layer. Large inputs overflow its square."""
	return model_from_text(
		"""g (float[N,32] x) => (float[N,8] y) {
            mean = ReduceMean(x, last)
            centred = Sub(x, mean)
            square = Pow(centred, two)
            variance = ReduceMean(square, last)
            padded = Add(variance, epsilon)
            deviation = Sqrt(padded)
            normed = Div(centred, deviation)
            y = MatMul(normed, w)
        }""",
		last=np.array([-1]),
		two=np.float32(2),
		epsilon=np.float32(1e-5),
		w=normal(32, 8, deviation=0.2, seed=1),
	)


def discarded_infinities():
	"""Log(0) and an overflow, both thrown away by later nodes."""
	return model_from_text(
		"""g (float[N,16] x) => (float[N,16] y) {
            positive = Relu(x)
            log = Log(positive)
            is_positive = Greater(x, one)
            chosen = Where(is_positive, log, x)
            scaled = Mul(x, hundred)
            square = Mul(scaled, scaled)
            saturated = Tanh(square)
            y = Add(chosen, saturated)
        }""",
		one=np.float32(1),
		hundred=np.float32(200),
	)


def depthwise():
	"""The depthwise convolution reads channels whose ranges span 1000×, and evens them out."""
	ranges = np.geomspace(1, 1000, 8).astype("f").reshape(8, 1, 1, 1)
	return model_from_text(
		"""g (float[N,3,8,8] x) => (float[N,4,8,8] y) {
            expand = Conv(x, w1)
            active = Relu(expand)
            depthwise = Conv<group=8, pads=[1,1,1,1]>(active, w2)
            y = Conv(depthwise, w3)
        }""",
		w1=normal(8, 3, 1, 1, seed=1) * ranges,
		w2=normal(8, 1, 3, 3, seed=2) / ranges,
		w3=normal(4, 8, 1, 1, seed=3),
	)


def masked_attention():
	return model_from_text(
		"""g (float[N,6] scores, int64[N,6] attention_mask) => (float[N,6] y) {
            mask = Cast<to=1>(attention_mask)
            inverse = Sub(one, mask)
            filling = Mul(inverse, lowest)
            masked = Add(scores, filling)
            y = Softmax(masked)
        }""",
		one=np.float32(1),
		lowest=np.finfo("f").min,
	)


def chain(length, width=8, seed=0):
	"""Residual dense layers: three nodes each."""
	lines = [
		f"dense{i} = MatMul(x{i}, w{i})\n tanh{i} = Tanh(dense{i})\n x{i + 1} = Add(x{i}, tanh{i})"
		for i in range(length)
	]
	weights = {f"w{i}": normal(width, width, deviation=0.05, seed=seed + i) for i in range(length)}
	head = f"g (float[N,{width}] x0) => (float[N,{width}] x{length})"
	return model_from_text(f"{head} {{ {chr(10).join(lines)} }}", **weights)


def branching():
	"""The square is inside an If, which reads an outer tensor."""
	return model_from_text(
		"""g (float[N,4] x) => (float[N,4] y) {
            outer = Abs(x)
            total = ReduceMax<keepdims=0>(outer)
            any = Greater(total, zero)
            root = If(any) <
                then_branch = t () => (float[N,4] a) { square = Mul(outer, outer)
                    a = Sqrt(square) },
                else_branch = e () => (float[N,4] b) { b = Neg(outer) }
            >
            y = Add(root, x)
        }""",
		zero=np.float32(0),
	)
