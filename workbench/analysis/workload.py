"""What a model costs to run, and how to spread that over the cores."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from workbench.data import Samples
from workbench.engines.machine import usable_cores

from .program import Program

T = TypeVar("T")
R = TypeVar("R")

#: More threads than this would wait for the interpreter, and each holds its own activations.
THREADS = min(usable_cores(), 8)
_LARGEST_BATCH = 32
#: Tensors that fit the processor's cache are the quickest to compare. But every batch reads all
#: the weights, so a model with many of them gets more room.
_LEAST_LIVE_BYTES, _MOST_LIVE_BYTES = 2**22, 2**24
_PRODUCTS_WITH_WEIGHTS = ("LSTM", "GRU", "RNN", "Einsum", "Attention", "FusedMatMul")


@dataclass(frozen=True)
class Workload:
	"""The weights, and what one sample adds, measured on the first."""

	weight_bytes: int
	#: The arithmetic operations of each step.
	operations: np.ndarray
	#: Of all the activations, and of the most that are needed at once.
	total_bytes: float
	live_bytes: float
	output_bytes: float

	@classmethod
	def measure(cls, program: Program, samples: Samples) -> "Workload":
		batch = next(samples.batches(1))
		values = dict(batch.feeds)
		operations, total, live = [], 0, _bytes(values.values())
		for at in program.walk(values):
			step = program.steps[at]
			made = step(values)
			operations.append(_operations(program.layers[at].op, step.arguments(values), list(made.values())))
			values.update(made)
			total += _bytes(made.values())
			live = max(live, _bytes(values.values()))
		rows = batch.rows or 1
		sizes = (total, live, _bytes(program.results(values).values()))
		weights = sum(_bytes(step.weights) for step in program.steps)
		shares = (max(size / rows, 1) for size in sizes)
		return cls(weights, np.array(operations, float) / rows, *shares)

	@property
	def effort(self) -> float:
		"""The time of one sample on a CPU, in operations: moving a byte costs about ten."""
		return float(self.operations.sum()) + 10 * self.total_bytes

	def batch_size(self, samples: int) -> int:
		"""Small enough to bound memory and to give every thread a batch."""
		room = min(max(self.weight_bytes, _LEAST_LIVE_BYTES), _MOST_LIVE_BYTES)
		fitting = int(room / self.live_bytes)
		return max(1, min(fitting, _LARGEST_BATCH, math.ceil(samples / THREADS)))


def in_parallel(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
	"""`map` on threads, in order, which never reads far ahead."""
	remaining = iter(items)
	with ThreadPoolExecutor(THREADS) as pool:
		running = [pool.submit(function, item) for item in itertools.islice(remaining, THREADS)]
		while running:
			result = running.pop(0).result()
			running += [pool.submit(function, item) for item in itertools.islice(remaining, 1)]
			yield result


def _bytes(arrays: Iterable[Any]) -> int:
	return sum(getattr(array, "nbytes", 0) for array in arrays)


def _operations(op: str, arguments: list[Any], results: list[Any]) -> float:
	elements = max(getattr(array, "size", 0) for array in results)
	if op in ("Shape", "Size"):
		return elements
	first, second = arguments[0], arguments[min(1, len(arguments) - 1)]
	if op == "MatMul":
		return 2 * elements * first.shape[-1]
	if op == "Gemm":
		return 2 * first.size * results[0].shape[1]
	if op in ("Conv", "ConvTranspose"):
		return 2 * (elements if op == "Conv" else first.size) * math.prod(second.shape[1:])
	if op in _PRODUCTS_WITH_WEIGHTS and first.ndim > 1:
		return 2 * math.prod(first.shape[:-1]) * second.size
	# A lookup reads only what it returns, and a reduction reads more.
	return elements if op.startswith("Gather") else max(elements, getattr(first, "size", 0))
