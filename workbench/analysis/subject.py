"""A variant, taken apart into steps: what every analysis starts from."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar

import numpy as np

from workbench import engines
from workbench.data import Batch, Samples, shapes_of
from workbench.data.distance import Distance
from workbench.engines import Engine, Variant
from workbench.errors import StudyError
from workbench.evaluation.evaluation import Evaluation
from workbench.precision import FORMATS, Recipe, lower_simulated, make_plan, prepare_plan
from workbench.progress import Progress

from .mixing import Mixer
from .program import Program, Step
from .statistics import Spread, mask_sizes
from .workload import Workload, in_parallel

R = TypeVar("R")

_CUSTOM_REFERENCE = (
	"Layers are compared with the model's own graph in fp32, since the study's reference shows only its outputs."
)


class Subject:
	def __init__(self, evaluation: Evaluation, variant: Variant, progress: Progress) -> None:
		if variant.backend == "torch":
			raise StudyError(
				f"{variant.name} runs PyTorch's own modules, which round in other places than the "
				"graph does, so it has no nodes to look into or to keep. For the same precision in "
				f"the graph, use study.add('sim:{variant.precision}') and analyse that row."
			)
		progress("reading the model", None)
		self.evaluation, self.variant, self.progress = evaluation, variant, progress
		self.program = Program(evaluation.model.graph())
		plan = engines.plan_for(evaluation.model, variant, evaluation.calibration, progress)
		self.exact = self._widened() if plan.survey.file_halves else self.program.steps
		replan = partial(
			prepare_plan,
			evaluation.model,
			samples=evaluation.calibration,
			open_graph=engines.open_graph,
			target=plan.target,
			progress=progress,
			known=plan.calibration,
		)
		self.mixer = Mixer(self.program, self.exact, plan, replan)
		self.masks = mask_sizes(self.exact)
		self.workload = Workload.measure(self.program, evaluation.samples)

	@property
	def simulated(self) -> bool:
		return self.variant.backend == "sim"

	@property
	def caveats(self) -> list[str]:
		"""What holds for any analysis of it."""
		varies = self.evaluation.model.varies
		chance = f"Some errors may be chance, as {varies}."
		return [_CUSTOM_REFERENCE] * self.evaluation.custom_reference + [chance] * bool(varies)

	def build(self, variant: Variant, calibration: Samples | None = None) -> Engine:
		return self.evaluation.build(variant, self.progress, calibration)

	def fits(self, engine: Engine, batch: Batch) -> bool:
		shapes = shapes_of(self.evaluation.model, batch.feeds)
		return any(profile.fits(shapes) for profile in engine.profiles)

	def each_batch(self, function: Callable[[Batch], R], samples: Samples, stage: str) -> Iterator[R]:
		"""Call `function` on small batches, on all threads, and yield its results in order."""
		batches = samples.batches(self.workload.batch_size(len(samples)))
		self.progress(stage, 0.0)
		done = 0
		for count, result in in_parallel(lambda batch: (batch.count, function(batch)), batches):
			done += count
			self.progress(stage, done / len(samples))
			yield result

	def valid(self, batch: Batch, name: str, array: Any) -> np.ndarray | None:
		if not isinstance(array, np.ndarray):
			return None
		declared = self.program.shapes.get(name)
		return batch.valid(array, None if declared is None else declared.dims)

	def distance(self, at: int, batch: Batch, name: str, got: Any, exact: Any) -> Distance:
		"""Of one of a step's results from the exact one."""
		got, exact = (self.mixer.as_read(at, array) for array in (got, exact))
		return Distance.between(got, exact, self.valid(batch, name, exact), self.masks)

	def spread(self, array: Any, held_in: str) -> Spread:
		"""Padding counts, since the hardware computes it too and a NaN can spread from it."""
		number = FORMATS[held_in]
		return Spread.of(array, number.smallest, number.max, self.masks)

	def quantized_input(self, at: int, batch: Batch, values: dict[str, Any]) -> np.ndarray | None:
		"""What a layer quantizes, smoothed and without padding; None if it quantizes nothing."""
		quantizer = self.mixer.quantizer(at)
		if quantizer is None or quantizer.scale is None:
			return None
		name = self.exact[at].inputs[0]
		array = quantizer.smooth(values[name])
		valid = self.valid(batch, name, array)
		return array if valid is None else array[np.broadcast_to(valid, array.shape)]

	def label(self, at: int) -> str:
		"""A node as a sentence names it."""
		layer = self.program.layers[at]
		return f"`{layer.module or layer.name}` ({layer.op})"

	def layer_times(self, engine: Engine) -> tuple[np.ndarray, list[str]]:
		"""Each step's time in ms, and the engine's layer that holds it.

		A fused layer's time is shared among its nodes by their arithmetic.
		"""
		position = {layer.name: at for at, layer in enumerate(self.program.layers)}
		times, holders = np.full(len(position), math.nan), [""] * len(position)
		for fused in engine.layers(next(self.evaluation.batches()).feeds).itertuples():
			inside = sorted({position[name] for name in fused.nodes if name in position})
			work = self.workload.operations[inside] + 1
			times[inside] = np.nan_to_num(times[inside]) + fused.time_ms * work / work.sum()
			for at in inside:
				holders[at] = holders[at] or fused.layer
		return times, holders

	def _widened(self) -> list[Step]:
		"""A file that is already in 16 bits is compared with the same weights in fp32."""
		model = self.evaluation.model
		lowered = lower_simulated(model, make_plan(model, Recipe("fp32", keep=["op:*"])))
		return list(self.program.cut(lowered, range(len(self.program.steps))).values())
