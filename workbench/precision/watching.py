"""Run samples through a model, and look at the tensors inside it."""

from collections.abc import Callable, Collection, Iterator

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from workbench.data import Batch, Samples
from workbench.errors import DataError
from workbench.models import Arrays

from .placement import Site

OpenGraph = Callable[[ir.Model], Callable[[Arrays], Arrays]]

#: A batch is as many samples as have this many bytes of watched activations.
_BATCH_BYTES = 64 * 2**20
_LARGEST_BATCH = 32


class Watch:
	"""It takes `graph` for its own, and runs only as much of it as the named tensors need."""

	def __init__(self, graph: ir.Model, names: Collection[str], samples: Samples, open_graph: OpenGraph) -> None:
		if not len(samples):
			raise DataError("The calibration data holds no samples. Give at least one.")
		values = ir.convenience.create_value_mapping(graph.graph)
		self._shapes, self._samples = {name: values[name].shape for name in names}, samples
		graph.graph.outputs.clear()
		graph.graph.outputs.extend(values[n] for n in self._shapes if not values[n].is_graph_input())
		RemoveUnusedNodesPass()(graph)
		self._run = open_graph(graph) if graph.graph.outputs else lambda feeds: {}
		one_sample = self._run(next(iter(samples.batches(1))).feeds)
		size = _BATCH_BYTES // max(1, sum(getattr(array, "nbytes", 0) for array in one_sample.values()))
		self.batch_size = int(np.clip(size, 1, _LARGEST_BATCH))

	def __iter__(self) -> Iterator[tuple[Batch, Arrays]]:
		for batch in self._samples.batches(self.batch_size):
			yield batch, {**batch.feeds, **self._run(batch.feeds)}

	def by_channel(self, batch: Batch, tensors: Arrays, site: Site) -> np.ndarray:
		"""A site's values that are not padding, as (rows, channels, positions)."""
		name, axis = site
		tensor, declared = np.asarray(tensors[name], np.float32), self._shapes[name]
		valid = batch.valid(tensor, None if declared is None else declared.dims)
		if axis is None:
			kept = tensor if valid is None else tensor[np.broadcast_to(valid, tensor.shape)]
			return kept.reshape(-1, 1, 1)
		channels = tensor.shape[axis]
		if valid is not None:
			# A mask that varies along the channels has matched an axis of that length by chance.
			rows = np.moveaxis(np.broadcast_to(valid, tensor.shape), axis, -1).any(-1)
			return np.moveaxis(tensor, axis, -1)[rows].reshape(-1, channels, 1)
		return tensor.reshape(int(np.prod(tensor.shape[:axis])), channels, -1 if tensor.size else 1)
