"""What the per-layer analyses, a search and `generate` leave in a record."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

#: How a search ends.
MET, CANNOT_BE_MET, OUT_OF_TIME, CANCELLED = "met", "cannot be met", "out of time", "cancelled"
#: Why a generated text stops: its end token, `max_new_tokens`, the model's limit, or its logits.
ENDED, LONG_ENOUGH, FULL, NOT_FINITE = "ended", "long enough", "full", "not finite"
LAYER_COLUMNS = [
	*("node", "op", "module", "precision", "error", "own_error", "peak", "limit", "nonfinite"),
	*("overflow", "underflow", "input_peak", "input_limit", "clipped", "time_ms", "engine_layer"),
]


@dataclass
class LayerAnalysis:
	#: A row for each node, in graph order, with `LAYER_COLUMNS`. See docs/reference/analysis.md.
	table: pd.DataFrame
	notes: list[str] = field(default_factory=list)
	#: A row for each value that a node reads or the graph returns; None in an older study.
	#: `source` and `target` name nodes, and are "" for an input, a weight or an output. `tensor`,
	#: of some `shape`, `carries` "data", "shape" arithmetic or a "constant". `mark` lists the casts
	#: and Q/DQ on the way, and `source_mark` is set where the source is itself one of those.
	edges: pd.DataFrame | None = None


@dataclass
class LayerSample:
	"""One node's output, looked at closely."""

	node: str
	precision: str
	#: The first samples of the tensor, exact and as the variant computes it; bounded in size.
	reference: np.ndarray
	values: np.ndarray
	#: A histogram of the exact values' magnitudes over all samples, on logarithmic bins.
	#: Where there is a `scale`, these are the layer's input, since that is what is quantized.
	bin_edges: np.ndarray
	counts: np.ndarray
	#: The format's range at this node, and its scale where the tensor is quantized.
	smallest: float
	limit: float
	scale: float | None = None


@dataclass
class SearchStep:
	"""One plan that a search tried."""

	label: str
	error: float
	#: The share of the work that this plan keeps in low precision.
	low_share: float


@dataclass
class Check:
	"""A plan on its own engine, against a budget."""

	#: What the budget limits. `unseen` is NaN if no sample could be kept from the search.
	unseen: float = math.nan
	overall: float = math.nan
	passed: bool = True
	#: The upper end of the interval of the unseen samples' harm.
	upper: float = math.nan
	#: Why it passed or failed, where the figures do not show it.
	reason: str = ""
	#: The unseen sample with the largest relative error, and that error.
	worst_position: int = 0
	worst_error: float = 0.0
	#: How many were unseen.
	samples: int = 0
	#: Whether other samples were searched for this plan.
	searched: bool = False
	#: Whether `unseen` is from a twin of the engine, calibrated without those samples.
	recalibrates: bool = False
	#: Whether other plans missed the budget on the same samples.
	after_misses: bool = False

	@property
	def score(self) -> float:
		return float(np.fmax(self.unseen, self.overall))


@dataclass
class Search:
	"""A search for the plan that meets a budget, or its best so far."""

	#: The name of the variant that it started from.
	start: str
	#: The best plan, as `Variant.to_dict()`.
	variant: dict[str, Any]
	budget: float
	#: What the budget limits: "harm", "rel_error", "accuracy_drop", "metric" or a metric's name.
	measure: str = "rel_error"
	#: Whether the plan is within the budget, if only with nothing left in low precision.
	met: bool = False
	#: On samples that neither the search nor calibration saw; NaN until confirmed.
	confirmed: float = math.nan
	#: The share of the work that the best plan keeps in low precision.
	low_share: float = math.nan
	steps: list[SearchStep] = field(default_factory=list)
	notes: list[str] = field(default_factory=list)
	#: One of the four endings; empty while it runs, and in a study that was saved without one.
	outcome: str = ""
	#: How the plan was confirmed; None in the same cases, and if it was cancelled.
	check: Check | None = None


@dataclass
class TimedEngine:
	"""One engine that `optimize` built, or meant to."""

	name: str
	variant: dict[str, Any]
	#: chosen, slower, no faster, over budget, not confirmed, not checked, not reached or failed.
	result: str
	effective: str = ""
	latency_ms: float = math.nan
	#: What the budget limits. Only an engine that led at some point has been checked.
	figure: float = math.nan
	note: str = ""


@dataclass
class LayerGroup:
	"""Layers of one shape, which take one format together, and their summed times in two."""

	nodes: list[str]
	#: The first one's module or name, and their weights' shapes.
	label: str
	weights: str
	precision: str
	rest: str
	low_ms: float
	float_ms: float
	#: How many of them the chosen engine has in `precision`.
	quantized: int = 0

	@property
	def gain_ms(self) -> float:
		return self.float_ms - self.low_ms


@dataclass
class Optimization:
	"""A search for the fastest engine within a budget."""

	#: "harm" or "rel_error".
	measure: str
	budget: float
	#: One of the four endings. Out of time or cancelled, it still has a confirmed choice.
	outcome: str
	#: The name of its row; empty if no engine is within the budget.
	chosen: str = ""
	#: The fastest first.
	engines: list[TimedEngine] = field(default_factory=list)
	layers: list[LayerGroup] = field(default_factory=list)
	#: The conclusion, then its reasons.
	notes: list[str] = field(default_factory=list)


@dataclass
class Written:
	"""What one engine wrote for one prompt."""

	#: The new tokens, with the end token if it came.
	tokens: list[int]
	#: One of the four ways in which a text stops.
	ending: str
	#: The token of the language that it detected, if it had to.
	language: int | None = None
	text: str = ""
	#: Where the first token that differs starts and stops in `text`; empty if none does.
	marked: list[int] = field(default_factory=list)
	#: Where `text` is empty because every token is a special one: the first of them.
	special: str = ""


@dataclass
class TextPair:
	prompt: str
	reference: Written
	variant: Written
	#: How many new tokens they share; None if they share all.
	first_difference: int | None = None
	#: The reference's and the variant's, if they detected different ones.
	languages: list[str] = field(default_factory=list)


@dataclass
class Generation:
	"""One call of `generate`."""

	pairs: list[TextPair]
	max_new_tokens: int
	#: Whether each text goes on from its prompt, rather than answering it.
	continues: bool
	#: The most tokens that the model reads, if there is a limit.
	limit: int | None = None
	notes: list[str] = field(default_factory=list)
	#: Of the prompts and the rules, so that another variant can reuse the reference's tokens.
	fingerprint: str = ""
