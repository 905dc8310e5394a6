"""Records with known contents: outputs that a test makes up, scored by the real evaluation."""

import re

import numpy as np
import pandas as pd

import workbench as wb
from tests.graphs import model_from_text
from workbench.evaluation.evaluation import Evaluation
from workbench.evaluation.task import to_task
from workbench.files import Scratch
from workbench.results import storage
from workbench.results.analyses import LayerAnalysis, LayerSample, Search, SearchStep
from workbench.results.record import REFERENCE, DataInfo, ModelInfo, Port, Record, Row
from workbench.results.tensors import KeptTensor
from workbench.timing.rounds import Timing

NOISE = {"ort:fp32": 1e-7, "ort:int8": 0.03, "sim:fp16": 5e-4, "sim:int8": 0.08}


def record_of(reference, outputs, output="y", name="net", task=None, inputs=None, labels=None):
	"""`outputs` maps each variant's name to its version of `reference`.

	With no `task`, the record is like that of a study that was saved without one.
	"""
	count = len(reference)
	inputs = np.zeros((count, 1), "f") if inputs is None else inputs
	model = _shaped_model(inputs, reference)
	chosen = to_task(task or "regression")
	samples = wb.preview_data(model, inputs, labels, task=chosen)
	evaluation = Evaluation(model, samples, samples, task=chosen)

	def giving(values):
		return lambda batch: batch.read({"y": values[batch.indices]})

	evaluation.set_reference(giving(reference))
	ports = [Port(output, "float32", list(reference.shape))]
	record = Record(ModelInfo(name, "m", ports, ports), DataInfo("d", False, np.arange(count)))
	for at, (variant, values) in enumerate({REFERENCE: reference, **outputs}.items()):
		pairs = evaluation.pairs(giving(values)) if at else evaluation.own_pairs()
		scores = evaluation.scores(pairs, lossy=True)
		scores.by_output, scores.kinds = (
			{output: scores.by_output["y"]},
			{output: scores.kinds["y"]},
		)
		if task is None:
			scores.answers = None
		elif variant == REFERENCE:
			scores.task = evaluation.jury.info
		backend, _, precision = variant.partition(":")
		record.rows[variant] = Row(
			variant,
			_settings(variant),
			backend=backend,
			device="cpu",
			effective=precision or "fp32",
			size_mb=4 / (1 + at),
			scores=scores,
			outputs={output: KeptTensor([values])},
		)
	return record


def _settings(name):
	"""Those of the variant that the name starts with; none for a made-up name."""
	real = re.match(r"(sim|ort|trt):(\w+\d)", name)
	return wb.Variant(*real.groups(), name=name).to_dict() if real else {}


def _shaped_model(inputs, outputs):
	"""It is never run."""
	x, y = (",".join(map(str, ["N", *array.shape[1:]])) for array in (inputs, outputs))
	are_tokens = inputs.dtype.kind == "i"
	kind, read = ("int64", "Gather(table, x)") if are_tokens else ("float", "Identity(x)")
	graph = f"g ({kind}[{x}] x) => (float[{y}] y) {{ f = {read}\n y = Reshape(f, shape) }}"
	table = np.zeros((int(inputs.max()) + 1 if are_tokens else 1, 2), "f")
	return wb.load(model_from_text(graph, table=table, shape=np.array([-1, *outputs.shape[1:]])))


def noisy_record(shape, noise=NOISE, **options):
	random = np.random.default_rng(0)
	reference = random.standard_normal(shape, np.float32)
	outputs = {name: reference + size * random.standard_normal(shape, np.float32) for name, size in noise.items()}
	return record_of(reference, outputs, **options)


def add_timings(record, medians, batches=(1,)):
	random = np.random.default_rng(1)
	for name, median in medians.items():
		for batch in batches:
			calls = median * batch**0.7 * random.lognormal(0, 0.05, (20, 15))
			timing = Timing(calls.ravel(), np.median(calls, 1), "t", {"x": [batch, 4]}, batch)
			record.rows[name].timings.append(timing)
	return record


def add_layers(record, count, stem="block"):
	"""The middle node is the one with the largest error of its own."""
	random = np.random.default_rng(2)
	nodes = [f"{stem}_{at}" for at in range(count)]
	for row in record.measured:
		own = row.scores.error * random.uniform(0.001, 0.05, count)
		own[count // 2] = row.scores.error
		table = pd.DataFrame(
			{
				"node": nodes,
				"op": "MatMul",
				"module": [f"{stem}.{at // 4}.dense{at % 4}" for at in range(count)],
				"precision": row.effective,
				"error": np.sqrt(np.cumsum(own**2)),
				"own_error": own,
				"peak": 3.0,
				"nonfinite": 0.0,
				"time_ms": random.uniform(0.01, 0.1, count),
			}
		)
		record.layers[row.name] = LayerAnalysis(table, [f"A note on {stem}."])
	name, node = record.measured[-1].name, nodes[count // 2]
	causes = table.nlargest(3, "own_error")[["node", "module", "op", "own_error"]]
	causes = causes.rename(columns={"own_error": "effect"}).reset_index(drop=True)
	if record.task:
		causes["harm"] = [0.25, 0.01, 0.0]
	record.blame[name] = causes.assign(cause="outliers", explanation=f"`{node}` has outliers.")
	exact = random.standard_normal((2, 4, 12, 12), np.float32)
	counts, edges = np.histogram(np.abs(exact), np.geomspace(1e-5, 10, 60))
	rounded = np.round(exact / 0.02).clip(-127, 127) * 0.02
	layer = LayerSample(node, "int8", exact, rounded, edges, counts, 0.02, 2.54, 0.02)
	record.layer_samples[name] = {node: layer}
	steps = [SearchStep(f"{stem} {at}", 0.08 / 2**at, 1 - at / 9) for at in range(4)]
	measure = "harm" if record.task else "rel_error"
	record.searches[name] = Search(name, {}, 0.02, measure, steps=steps, notes=[f"Kept {stem}."])
	return record


def reopened(part):
	"""A record, or a part of one, after a trip through the study format."""
	scratch = Scratch()
	storage.write_part(part, scratch.path / "part")
	return storage.read_part(scratch.path / "part")


def crowded_record():
	"""Many variants with long names, close together, and every analysis."""
	noise = {"ort:fp32": 1e-7, "ort:int8": 0.03, "ort:int8, 2 kept": 0.028, "sim:fp16": 5e-4}
	noise |= {"sim:bf16": 4e-3, "sim:fp8": 0.07, "trt:int8 with a long name, tuned": 0.02}
	record = noisy_record((300, 10), noise, task="classification", output="last_hidden_state" * 3)
	record.data.class_names = [f"a kind of thing {at}" for at in range(10)]
	medians = {"reference": 2.0, "ort:fp32": 1.9, "ort:int8": 0.5, "ort:int8, 2 kept": 0.55}
	add_timings(record, medians | {record.measured[-1].name: 0.2}, (1, 2, 4, 8, 16, 32, 64, 128))
	return add_layers(record, 200, "model.encoder.layers.attention.output.projection")
