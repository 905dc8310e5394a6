"""Another model's steps beside the source's, cut into stretches between the tensors they share."""

import math
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple, TypeVar

import numpy as np

from workbench import engines
from workbench.analysis.findings import figure
from workbench.analysis.program import Program, Step, all_values
from workbench.analysis.statistics import mask_sizes
from workbench.analysis.workload import Workload, in_parallel
from workbench.data import Batch, Samples
from workbench.data.distance import Distance
from workbench.engines import Variant
from workbench.engines.matching import Match
from workbench.errors import StudyError
from workbench.evaluation.evaluation import Evaluation, runner
from workbench.evaluation.pair import Pair
from workbench.evaluation.tensor_errors import output_error
from workbench.models import Arrays, Model
from workbench.precision import lower_simulated
from workbench.progress import Progress

from .lining_up import (
	NOISE,
	Counterpart,
	Side,
	find_counterparts,
	swapped_outputs,
)

R = TypeVar("R")

#: All of a batch's tensors are held at once.
_BATCH_BYTES, _FIRST_SAMPLES = 64 * 2**20, 4
#: A difference that shrinks by this much in the next layer was only another way to write it.
_VANISHES = 1e-3
_DISAGREE, _MASK_SIZE = 3.0, 1e4
#: For each round of lining up: how near two tensors must be, with only their values to go by.
_ROUNDS = (10 * NOISE, 0.3, 0.3, 0.3)


class Stretch(NamedTuple):
	"""The steps that make a tensor from the nearest shared ones before it."""

	positions: list[int]
	starts: list[str]


class TwoGraphs:
	def __init__(self, evaluation: Evaluation, variant: Variant, progress: Progress) -> None:
		self.evaluation, self.variant, self.progress = evaluation, variant, progress
		self.model = _graph_model(variant)
		progress("reading the models", None)
		self.match = Match(evaluation.model, self.model.inputs, self.model.outputs)
		self.source, self.other = Program(evaluation.model.graph()), Program(self.model.graph())
		self.plan, self.steps = None, self.other.steps
		if not variant.as_it_is:
			samples = self.match.samples(evaluation.calibration, self.model)
			self.plan = engines.plan_for(self.model, variant, samples, progress)
			lowered = lower_simulated(self.model, self.plan)
			self.steps = list(self.other.cut(lowered, range(len(self.steps))).values())
		self.masks = mask_sizes([*self.source.steps, *self.other.steps])
		self.workload = Workload.measure(self.source, evaluation.samples)
		progress("lining up the tensors", None)
		self.first = next(self.batches(evaluation.samples, _FIRST_SAMPLES))
		self.exact, self.its = self.source_values(self.first), self.its_values(self.first)
		#: The source's tensor for each of its own that has one.
		self.shared: dict[str, Counterpart] = {}
		sides = Side(self.source, self.exact), Side(self.other, self.its)
		self.swapped = swapped_outputs(self.first, *sides, self.match.outputs)
		self._line_up()

	@property
	def made(self) -> list[str]:
		"""Its shared tensors but for the inputs, in order."""
		return [name for name in self.shared if name in self.other.producer]

	def batches(self, samples: Samples, most: int = 32) -> Iterator[Batch]:
		size = int(np.clip(_BATCH_BYTES / self.workload.total_bytes, 1, most))
		sizes = (spec.shape[0] for spec in self.model.inputs if spec.shape)
		fixed = next((one for one in sizes if isinstance(one, int)), 0)
		if samples.layout.fixed_batch and fixed not in (0, samples.layout.fixed_batch):
			raise StudyError(
				f"The two models fix their batches at {samples.layout.fixed_batch} and {fixed}, so "
				"their tensors cannot be lined up. Export one of them with a dynamic batch."
			)
		fixed *= 0 in samples.layout.batched.values()
		return (batch.filled(fixed) for batch in samples.batches(fixed or size))

	def each_batch(self, function: Callable[[Batch], R], stage: str) -> Iterator[R]:
		samples, done = self.evaluation.samples, 0
		for count, result in in_parallel(lambda b: (b.count, function(b)), self.batches(samples)):
			done += count
			self.progress(stage, done / len(samples))
			yield result

	def source_values(self, batch: Batch) -> Arrays:
		return all_values(self.source.steps, batch.feeds)

	def its_values(self, batch: Batch) -> Arrays:
		return all_values(self.steps, self.match.feeds(batch.feeds))

	def stretch(self, name: str) -> Stretch:
		return _stretch(self.other.producer, self.steps, name, self.shared)

	def source_stretch(self, name: str) -> Stretch:
		"""The source's way to the counterpart of its tensor; no steps if it only rounds that."""
		ours, starts = self.shared[name].name, self.stretch(name).starts
		if ours in (self.shared[one].name for one in starts if one in self.shared):
			return Stretch([], [ours])
		stops = {one.name for one in self.shared.values()}
		return _stretch(self.source.producer, self.source.steps, ours, stops)

	def fed_exactly(self, stretch: Stretch, batch: Batch, exact: Arrays) -> Arrays:
		"""The values of a stretch that starts from the source's tensors."""
		feeds = self.match.feeds(batch.feeds)
		starts = {n: feeds[n] if n in feeds else self._as_its(n, exact) for n in stretch.starts}
		return all_values([self.steps[at] for at in stretch.positions], starts)

	def distance(self, name: str, batch: Batch, its: Arrays, exact: Arrays) -> Distance:
		ours = self.shared[name].name
		declared = self.source.shapes.get(ours)
		valid = batch.valid(exact[ours], None if declared is None else declared.dims)
		return Distance.between(its[name], exact[ours], valid, self.masks)

	def label(self, at: int) -> str:
		layer = self.other.layers[at]
		return f"`{layer.name}` ({layer.op})"

	def with_no_cause(self, error: float) -> list[str]:
		"""Why the outputs can differ by `error`, if no layer does by itself."""
		note = (
			f"Its outputs differ by {figure(error)}, yet no layer that was lined up differs by "
			"itself. Look at its masks and integers, which are not lined up."
		)
		return [note] * (not self.swapped and not error <= 10 * NOISE)

	@property
	def swaps(self) -> list[str]:
		return [
			f"Its output `{its}` is judged as `{self.match.outputs[its]}`, but holds the source's "
			f"`{ours}`: its outputs seem to be swapped."
			for its, ours in self.swapped.items()
		]

	def caveats(self) -> list[str]:
		"""Its steps run one by one, so hold their result against its real engine's."""
		evaluation, batch = self.evaluation, self.first
		with evaluation.build(self.variant, self.progress) as engine:
			real = runner(engine)(batch)
		stepwise = batch.read(self.match.results(self.other.results(self.its)))
		exact = batch.read(self.source.results(self.exact))
		errors = [output_error([Pair(batch, got, exact)]) for got in (stepwise, real)]
		notes = []
		if self.plan or self.variant.backend == "trt":
			notes.append("Its tensors are simulated, not taken from its engine.")
		if max(errors) > max(_DISAGREE * min(errors), NOISE):
			notes.append(
				f"On the first samples, its nodes give an error of {figure(errors[0])} when run "
				f"one by one, and its engine gives {figure(errors[1])}. So the engine's own "
				"kernels matter, and these figures do not show them."
			)
		if evaluation.custom_reference:
			notes.append("It is compared with the study's model, and not with its `reference`.")
		if varies := evaluation.model.varies or self.model.varies:
			notes.append(f"Some errors may be chance, as {varies}.")
		return notes

	def _line_up(self) -> None:
		"""Past a large difference, a tensor can be nearer to a neighbour than to its counterpart.

		So each round runs it with the source's values in place of those that are shared so far.
		"""
		source, ends = (
			Side(self.source, self.exact),
			self.match.inputs | self.match.outputs | self.swapped,
		)
		its = self.its
		for done, near in enumerate(_ROUNDS):
			before = self.shared
			self.shared = find_counterparts(self.first, source, Side(self.other, its), ends, near)
			self._drop_masks(its, ends)
			kept = {n for n, one in self.shared.items() if n in before and before[n].name == one.name}
			self._drop_false_pairs(its, {*ends, *kept})
			if done + 1 == len(_ROUNDS) or before.keys() == kept == self.shared.keys():
				return
			its = self.match.feeds(self.first.feeds)
			read = dict(its)
			for step in self.steps:
				its |= (made := step(read))
				read |= made | {n: self._as_its(n, self.exact) for n in made if n in self.shared}

	def _as_its(self, name: str, exact: Arrays) -> np.ndarray:
		with np.errstate(over="ignore"):
			return exact[self.shared[name].name].astype(self.its[name].dtype, copy=False)

	def _drop_masks(self, its: Arrays, ends: Collection[str]) -> None:
		"""An error leaves out padding and masked places, so a wrong mask would be mended unseen."""
		for name in set(self.made).difference(ends):
			sides = its[name], self.exact[self.shared[name].name]
			got, exact = (np.clip(one, -_MASK_SIZE, _MASK_SIZE) for one in sides)
			whole = Distance.between(got, exact)
			if whole.error > 10 * self.distance(name, self.first, its, self.exact).error + 0.01:
				del self.shared[name]

	def _drop_false_pairs(self, its: Arrays, settled: Collection[str]) -> None:
		"""Equal graphs can split their work differently, as when a scale is folded into a weight.

		The tensors in between then differ for no fault. That shows in what follows them: it is
		right again, or it gets worse when it is fed the source's tensor.
		"""
		first, exact = self.first, self.exact
		errors = {name: self.distance(name, first, its, exact).error for name in self.made}
		errors = {name: math.inf if math.isnan(one) else one for name, one in errors.items()}
		doubtful = {name for name, one in errors.items() if one > NOISE and name not in settled}
		after: dict[str, float] = {}
		for name in errors:
			while starts := doubtful.intersection((stretch := self.stretch(name)).starts):
				own = self.distance(name, first, self.fed_exactly(stretch, first, exact), exact)
				if not own.error > 2 * errors[name] + NOISE:
					break
				doubtful.remove(worst := max(starts, key=errors.__getitem__))
				del self.shared[worst]
			after |= {start: max(after.get(start, 0), errors[name]) for start in starts}
		for name in doubtful.intersection(after):
			if after[name] <= min(NOISE, _VANISHES * errors[name]):
				del self.shared[name]


def _graph_model(variant: Variant) -> Model:
	held = variant.model.require()
	if not isinstance(held, Model):
		raise StudyError(
			f"{variant.name} is a built engine, which shows only its outputs. To look inside, add "
			"the ONNX file that it was built from as a row."
		)
	if variant.backend == "torch" and not variant.as_it_is:
		raise StudyError(
			f"{variant.name} runs PyTorch's own modules, which round in other places than the "
			f"graph does. Analyse wb.Variant('sim', {variant.precision!r}, model=...) in its place."
		)
	return held


def _stretch(producer: dict[str, int], steps: list[Step], name: str, stops: Collection[str]) -> Stretch:
	positions, starts, pending = set(), [], [producer[name]]
	for at in pending:
		if at not in positions:
			positions.add(at)
			for read in steps[at].inputs:
				if read in stops or read not in producer:
					starts.append(read)
				else:
					pending.append(producer[read])
	return Stretch(sorted(positions), list(dict.fromkeys(starts)))
