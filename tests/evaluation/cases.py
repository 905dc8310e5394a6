"""Evaluations of given outputs, without worker processes."""

import numpy as np
import onnx

from tests.graphs import model_from_text
from workbench import engines
from workbench.data import to_samples
from workbench.evaluation.evaluation import Evaluation
from workbench.evaluation.probing.settling import settle_layout
from workbench.evaluation.task import to_task
from workbench.models import load_model

_TYPES = {"float32": "float", "float64": "double"}


def normal(*shape, seed=0):
	return np.random.default_rng([seed, *shape]).normal(size=shape).astype("f")


def lookup_model(outputs):
	"""It answers a sample's number with that row of each array."""

	def port(name, array):
		sizes = ",".join(map(str, ["batch", *array.shape[1:]]))
		return f"{_TYPES.get(array.dtype.name, array.dtype.name)}[{sizes}] {name}"

	ports = map(port, outputs, outputs.values())
	nodes = "\n".join(f"{name} = Gather(all_{name}, number)" for name in outputs)
	weights = {f"all_{name}": array for name, array in outputs.items()}
	graph = f"g (int64[batch] number) => ({', '.join(ports)}) {{ {nodes} }}"
	return model_from_text(graph, **weights)


def evaluation_of(graph, data, labels=None, task=None, batch_size=32, **options):
	model = load_model(graph) if isinstance(graph, onnx.ModelProto) else graph
	samples = to_samples(model, data, labels, classes=False)
	samples = to_samples(model, samples, layout=settle_layout(model, samples).layout)
	found = Evaluation(model, samples, samples, (), batch_size, task=to_task(task), **options)
	run = engines.open_graph(model.graph())
	found.set_reference(lambda batch: batch.read(run(batch.feeds)))
	return found


def looked_up(expected, name="y", **options):
	outputs = expected if isinstance(expected, dict) else {name: expected}
	count = len(next(iter(outputs.values())))
	return evaluation_of(lookup_model(outputs), np.arange(count), **options)


def scores_with(evaluation, got, lossy=True):
	"""Of a variant whose outputs are these, with a row for each sample."""
	got = got if isinstance(got, dict) else {evaluation.model.outputs[0].name: got}

	def run(batch):
		return batch.read({name: array[batch.indices] for name, array in got.items()})

	return evaluation.scores(evaluation.pairs(run), lossy)


def scores(got, expected, name="y", lossy=True, **options):
	return scores_with(looked_up(expected, name, **options), got, lossy)


def answers(got, expected, task=None, **options):
	return scores(got, expected, task=task, **options).answers


def bigram_model(table):
	"""A language model whose logits at a position depend on the token there."""
	return model_from_text(
		f"g (int64[N,T] ids) => (float[N,T,{len(table)}] logits) {{ logits = Gather(table, ids) }}",
		table=table,
	)
