"""What no config tells of a model, found by running its graph on the CPU.

On a GPU, a position past the end of its table may give zeros in place of an error.
"""

from bisect import bisect_left

import numpy as np

from workbench.engines.session import open_graph
from workbench.errors import BuildError, EngineError
from workbench.models import Model

from .feeding import Feeder, Run

_NOISE = 1e-4


def probe(model: Model, feeder: Feeder, source: np.ndarray | None, longest: int) -> tuple[int | None, bool]:
	"""The most tokens that it can read, if fewer than `longest`, and whether it looks ahead."""
	try:
		run = open_graph(model.graph())
	except BuildError:  # as with a TensorRT plugin
		return None, False

	def fails(length: int) -> bool:
		try:
			run(feeder.feeds(source, [0] * length))
		except EngineError:
			return True
		return False

	limit = bisect_left(range(1, longest), True, key=fails) if fails(longest) else None
	if limit == 0:  # the reference will say what is wrong
		return None, False
	return limit, (limit or longest) > 1 and _looks_ahead(run, feeder, source, limit or longest)


def _looks_ahead(run: Run, feeder: Feeder, source: np.ndarray | None, length: int) -> bool:
	first, second = (feeder.all_scores(run, feeder.feeds(source, [0, *[later] * (length - 1)])) for later in (0, 1))
	scored = np.isfinite(first[0]) & np.isfinite(second[0])
	change, size = (np.abs(one[scored]).max(initial=0) for one in (first[0] - second[0], first[0]))
	return len(first) > 1 and bool(change > _NOISE * size)
