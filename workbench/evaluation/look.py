"""The evidence on what the outputs mean: the graph, the first outputs, the labels, the config."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import onnx_ir as ir

from workbench.data import Batch, BySample, Layout, Samples
from workbench.data.layout import DATA
from workbench.data.valid_values import known_table_length
from workbench.models import Arrays, Model

from .task import Task
from .vocabulary import Vocabulary

#: A fixed number, so that what is decided does not depend on the batch size.
_SAMPLES, _BYTES = 64, 2**24
_ONLY_MOVE = ("Identity", "Cast", "Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze")


@dataclass(frozen=True)
class Look:
	model: Model
	#: As the user gave it.
	task: Task
	vocabulary: Vocabulary
	#: The first batch, and the reference's outputs for it.
	batch: Batch
	first: BySample
	#: The reference's outputs for the first samples, with the samples first.
	outputs: Arrays
	samples: Samples

	@classmethod
	def at(
		cls,
		model: Model,
		task: Task,
		vocabulary: Vocabulary,
		samples: Samples,
		expected: Iterable[tuple[Batch, BySample]],
	) -> "Look":
		batches = iter(expected)
		batch, first = next(batches)
		sample_bytes = sum(array[:1].nbytes for array in first.values())
		wanted = int(np.clip(_BYTES // max(sample_bytes, 1), 1, _SAMPLES))
		parts, count = [first], batch.count
		while count < wanted and (later := next(batches, None)):
			parts.append(later[1])
			count += later[0].count
		outputs = {
			name: np.concatenate([one[name][:wanted] for one in parts if one[name].shape[1:] == array.shape[1:]])[
				:wanted
			]
			for name, array in first.items()
		}
		return cls(model, task, vocabulary, batch, first, outputs, samples)

	@property
	def labels_given(self) -> bool:
		"""Whether the labels came as `labels=`, and not with the data."""
		return bool(self.samples.all_labels and self.samples.all_labels.given)

	@property
	def layout(self) -> Layout:
		return self.batch.layout

	@property
	def labels(self) -> np.ndarray | None:
		"""Those of the first batch."""
		return self.batch.labels

	@cached_property
	def start(self) -> Batch:
		"""The first samples as one batch, which unlike `batch` is the same at any batch size."""
		return next(self.samples.batches(_SAMPLES))

	@cached_property
	def many_labels(self) -> np.ndarray:
		"""Those of the first samples, as many as are quick to read. Empty if there are none."""
		if (labels := self.samples.all_labels) is None:
			return np.empty(0)
		count = max(_BYTES * self.samples.store.count // max(labels.nbytes, 1), 1)
		return labels.take(self.samples.indices[:count])

	def named(self, output: str, pattern: str) -> bool:
		return re.search(pattern, output, re.IGNORECASE) is not None

	def built_as(self, pattern: str) -> bool:
		"""Whether the model's class, where its config names one, matches."""
		return re.search(pattern, self.model.architecture) is not None

	def last_node(self, output: str) -> ir.Node | None:
		"""The node that computes the output's values, before they are only moved about."""
		return self._source(output).producer()

	def last_op(self, output: str) -> str:
		node = self.last_node(output)
		return "" if node is None else node.op_type

	def leads_to(self, output: str) -> set[str]:
		"""The other outputs that this one is computed from."""
		seen, waiting = set(), [self._values[output]]
		while waiting:
			node = (value := waiting.pop()).producer()
			if value not in seen and node is not None and node.op_type not in ("Shape", "Size"):
				waiting += filter(None, node.inputs)
			seen.add(value)
		return {n for n in self._values if n != output and self._source(n) in seen} - {
			name for name in self._values if self._source(name) is self._source(output)
		}

	@cached_property
	def token_inputs(self) -> dict[str, int]:
		"""The inputs that hold tokens, with the rows of their tables; the decoder's first."""
		found = {}
		for value in self._graph.inputs:
			name, array = str(value.name), self.batch.inputs[str(value.name)]
			if array.dtype.kind in "iu" and array.ndim == 2:
				rows = known_table_length(value)
				if rows and self.layout.of_input[name].role == DATA:
					found[name] = rows
		return dict(sorted(found.items(), key=lambda one: ("decoder" not in one[0], -one[1])))

	@cached_property
	def picture_input(self) -> str | None:
		pictures = (n for n, array in self.batch.inputs.items() if channel_axis(array.shape))
		return next(pictures, None)

	@cached_property
	def _graph(self) -> ir.Graph:
		return self.model.graph().graph

	@cached_property
	def _values(self) -> dict[str, ir.Value]:
		return {str(value.name): value for value in self._graph.outputs}

	def _source(self, output: str) -> ir.Value:
		value = self._values[output]
		while (node := value.producer()) and node.op_type in _ONLY_MOVE and node.inputs[0]:
			value = node.inputs[0]
		return value


def channel_axis(shape: tuple[int, ...]) -> int | None:
	"""Where a batch of this shape has the channels of a picture, if it does."""
	if len(shape) != 4:
		return None
	if shape[1] in (1, 3) and min(shape[2:]) > 1:
		return 1
	return 3 if shape[3] in (1, 3) and min(shape[1:3]) > 1 else None
