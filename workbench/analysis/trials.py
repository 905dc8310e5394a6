"""Many mixes of steps on the same few batches, each run only from where it differs."""

import math
from collections.abc import Iterable, Sequence

from workbench.data import Batch, BySample
from workbench.models import Arrays

from .program import Program, Step
from .workload import Workload, in_parallel

_CHECKPOINT_BYTES = 2**28
_MOST_CHECKPOINTS = 64


class Trials:
	def __init__(self, program: Program, workload: Workload, batches: Sequence[Batch], exact: list[Step]) -> None:
		self._program, self.batches = program, batches
		rows = sum(batch.rows or 1 for batch in batches)
		count = min(_CHECKPOINT_BYTES / (rows * workload.live_bytes), _MOST_CHECKPOINTS)
		self._spacing = math.ceil(len(exact) / max(count, 1)) or 1
		self._base = exact
		#: For each batch, the live values before every `_spacing`-th step of `_base`.
		self._checkpoints = [[batch.feeds] for batch in batches]

	def outputs(self, steps: list[Step]) -> list[BySample]:
		"""Run the batches on all threads. Later trials resume from this one."""
		shared = self._shared(steps)
		self._base = steps
		for saved in self._checkpoints:
			del saved[shared + 1 :]
		return self._read(in_parallel(lambda saved: self._run(steps, saved), self._checkpoints))

	def outputs_aside(self, steps: list[Step]) -> list[BySample]:
		"""Run on this thread alone, and remember nothing: several such trials can run at once."""
		shared = self._shared(steps)
		return self._read(self._run(steps, saved[: shared + 1]) for saved in self._checkpoints)

	def before(self, at: int) -> list[Arrays]:
		"""Each batch's live values as step `at` of the last remembered run begins."""
		found = []
		for saved in self._checkpoints:
			index = min(at // self._spacing, len(saved) - 1)
			values = dict(saved[index])
			for earlier in range(index * self._spacing, at):
				values.update(self._base[earlier](values))
				self._program.release(values, earlier)
			found.append(values)
		return found

	def _read(self, outputs: Iterable[Arrays]) -> list[BySample]:
		return [batch.read(one) for batch, one in zip(self.batches, outputs, strict=True)]

	def _shared(self, steps: list[Step]) -> int:
		"""The last checkpoint that holds for these steps too."""
		pairs = enumerate(zip(steps, self._base, strict=True))
		first = next((at for at, (new, old) in pairs if new is not old), len(steps))
		return first // self._spacing

	def _run(self, steps: list[Step], saved: list[Arrays]) -> Arrays:
		values = dict(saved[-1])
		for at in self._program.walk(values, (len(saved) - 1) * self._spacing):
			if at == len(saved) * self._spacing:
				saved.append(dict(values))
			values.update(steps[at](values))
		return self._program.results(values)
