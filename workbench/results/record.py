"""A study's results as plain data: what tables and plots read, and what is saved.

Fields are only ever added, with a default, so that older files keep opening.
"""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from workbench.data import TensorLayout
from workbench.errors import StudyError, did_you_mean
from workbench.evaluation.scores import Scores, TaskInfo
from workbench.timing.rounds import Timing

from .analyses import Generation, LayerAnalysis, LayerSample, Optimization, Search
from .tensors import KeptTensor
from .worst import WorstSample

REFERENCE = "reference"


@dataclass
class Port:
	"""An input or output. A dynamic axis is its name."""

	name: str
	dtype: str
	shape: list[int | str] | None


@dataclass
class ModelInfo:
	name: str
	fingerprint: str
	inputs: list[Port]
	outputs: list[Port]
	description: str = ""
	parameters: int = 0
	operators: dict[str, int] = field(default_factory=dict)
	architecture: str = ""


@dataclass
class DataInfo:
	"""The measured samples."""

	#: Of all of the user's data, without its labels.
	fingerprint: str
	synthetic: bool
	#: Each measured sample's position in the user's data.
	indices: np.ndarray
	#: None if there are none, or if they are too large to keep.
	labels: np.ndarray | None = None
	class_names: list[str] = field(default_factory=list)
	#: The first samples of each input, to show beside the errors.
	inputs: dict[str, KeptTensor] = field(default_factory=dict)
	#: For the same samples, True at each token that is not padding. An output has its own `real`.
	mask: KeptTensor | None = None
	#: Only in a study without a `layout`: whether the model takes any number of tokens.
	dynamic_tokens: bool = False
	calibration_fingerprint: str = ""
	calibration_indices: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
	#: The inputs, then the outputs. Empty in a study that was saved without one.
	layout: list[TensorLayout] = field(default_factory=list)
	#: Why a sample's outputs depend on the rest of its batch, if they do.
	mixing: str = ""
	labels_fingerprint: str = ""
	#: Whether the labels came as `labels=`.
	labels_given: bool = False


@dataclass
class Row:
	"""One variant, and what really ran for it."""

	name: str
	#: `Variant.to_dict()`; None for a reference that is a Python callable.
	variant: dict[str, Any] | None
	status: str = "ok"  # or "failed", "unavailable" or "cancelled"
	notes: list[str] = field(default_factory=list)
	backend: str = ""
	device: str = ""
	effective: str = ""
	#: The precision of the nodes that a quantized variant does not quantize.
	rest: str = ""
	build_s: float = math.nan
	size_mb: float = math.nan
	#: False for a simulation or a callable, which have no latency.
	timed: bool = False
	scores: Scores = field(default_factory=Scores)
	outputs: dict[str, KeptTensor] = field(default_factory=dict)
	#: One for each timed shape, the first batch size first. Empty if it was not timed.
	timings: list[Timing] = field(default_factory=list)
	timing_notes: list[str] = field(default_factory=list)
	#: The worst first. Empty for the reference, and in a study that was saved without them.
	worst: list[WorstSample] = field(default_factory=list)

	@property
	def ok(self) -> bool:
		return self.status == "ok"

	@property
	def other_model(self) -> dict[str, Any] | None:
		"""What is known of its model, if that is not the study's."""
		return (self.variant or {}).get("model")

	@property
	def as_it_is(self) -> bool:
		"""Whether it is another model in that one's own precisions."""
		return bool(self.other_model) and (self.variant or {})["precision"] == "fp32"

	@property
	def has_nodes(self) -> bool:
		"""PyTorch rounds in other places than the graph does, and a built engine has no graph."""
		is_built = bool(self.other_model and self.other_model["is_built"])
		return (self.backend != "torch" or self.as_it_is) and not is_built

	@property
	def has_own_nodes(self) -> bool:
		"""Whether they are those of the study's model, which can be kept, tuned and timed."""
		return self.has_nodes and not self.other_model

	@property
	def note(self) -> str:
		first = self.timing.note if self.timing else ""
		reason = self.scores.answers.reason if self.scores.answers else ""
		notes = [*self.scores.findings, reason, *self.notes, *self.timing_notes, first]
		return " ".join(filter(None, notes))

	@property
	def timing(self) -> Timing | None:
		"""The timing at the study's first shape, which is the one that rows are ranked by."""
		return self.timings[0] if self.timings and self.timings[0].position == 0 else None


@dataclass
class Record:
	model: ModelInfo
	data: DataInfo
	#: The reference first, then the variants in the order asked for.
	rows: dict[str, Row] = field(default_factory=dict)
	notes: list[str] = field(default_factory=list)
	#: Processor, GPU and library versions.
	machine: dict[str, str] = field(default_factory=dict)
	created: str = ""
	seed: int = 0
	#: True if `reference=` replaced the source model in strict fp32.
	custom_reference: bool = False
	#: The samples in each batch that errors were measured on.
	batch_size: int = 32
	#: As `Profile.to_dict()`.
	profiles: list[dict[str, Any]] = field(default_factory=list)
	#: The `precision.LOWERING` with which it was first measured.
	lowering: int = 1
	#: The analyses made so far, by variant name.
	layers: dict[str, LayerAnalysis] = field(default_factory=dict)
	blame: dict[str, pd.DataFrame] = field(default_factory=dict)
	#: By variant name, then by node.
	layer_samples: dict[str, dict[str, LayerSample]] = field(default_factory=dict)
	#: By the name of the variant that the search produced.
	searches: dict[str, Search] = field(default_factory=dict)
	#: The last `why_slow` of each variant. Its `attrs` name the other row and the batch.
	slowness: dict[str, pd.DataFrame] = field(default_factory=dict)
	#: Each call of `optimize`, the latest last.
	optimizations: list[Optimization] = field(default_factory=list)
	#: The last `generate` of each variant.
	generations: dict[str, Generation] = field(default_factory=dict)

	@property
	def task(self) -> TaskInfo | None:
		"""None until the reference has run, and in a study that was saved without one."""
		return self.rows[REFERENCE].scores.task if REFERENCE in self.rows else None

	@property
	def measured(self) -> list[Row]:
		"""The variants that ran, without the reference."""
		return [row for row in self.rows.values() if row.ok and row.name != REFERENCE]

	def row(self, name: str) -> Row:
		if name not in self.rows:
			raise StudyError(
				f"This study has no variant {name!r}.{did_you_mean(name, self.rows)} It has: {', '.join(self.rows)}."
			)
		return self.rows[name]

	def measured_row(self, name: str) -> Row:
		row = self.row(name)
		if not row.ok:
			raise StudyError(f"Variant {name!r} has no results: it is {row.status}. {row.note}".strip())
		return row
