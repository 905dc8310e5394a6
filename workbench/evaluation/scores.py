"""What a comparison found, as plain data. A study saves it."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

CLOSE, UNSURE, DRIFTS, BREAKS = JUDGEMENTS = ("close", "unsure", "drifts", "breaks")


@dataclass
class TaskInfo:
	"""The task that a study was judged by."""

	name: str
	budget: float
	#: The outputs that it reads.
	outputs: list[str]
	#: What `harm` and `score` are, as noun phrases.
	harm_is: str
	score_is: str
	#: Why it was inferred; empty if the user named it.
	evidence: str = ""
	#: True if the evidence left doubt.
	guessed: bool = False
	#: Whether `harm` is a share, and so reads well as a percentage.
	is_share: bool = True
	threshold: float | None = None
	is_function: bool = False
	#: How each other output is judged: by a task's name, "agreement" or "relative error".
	others: dict[str, str] = field(default_factory=dict)
	#: The options that the user gave `Task`, to judge later rows alike.
	options: dict[str, Any] = field(default_factory=dict)
	notes: list[str] = field(default_factory=list)


@dataclass
class Portrait:
	"""A sample as a person would know it. Either part may be missing."""

	#: (height, width, 3), in bytes, and small.
	picture: np.ndarray | None = None
	text: str = ""


@dataclass
class Exhibit:
	"""One changed sample. `before` is the reference's answer, and `after` the variant's.

	| `kind` | `before` and `after` |
	| --- | --- |
	| classes | a list of [class, probability or None], the answer first |
	| tokens | a list with the answer at each position; `context` has the token read there |
	| masks | (height, width) class numbers; `context` has [number, name] of those that occur |
	| boxes | a list of [left, top, right, bottom (0 to 1), class, score, whether it has a match] |
	| pictures | (height, width, 3) in bytes |
	| neighbours | a list of samples, the nearest first |
	"""

	kind: str
	#: Its position in the user's data.
	sample: int
	before: Any
	after: Any
	context: list[Any] = field(default_factory=list)
	caption: str = ""


@dataclass
class Answers:
	"""How a variant's answers differ from the reference's."""

	harm: float
	harm_low: float
	harm_high: float
	score: float
	#: One of `JUDGEMENTS`, the worst of any output's; empty for the reference.
	judgement: str = ""
	#: Why, where the three figures do not show it.
	reason: str = ""
	#: The output that sets the judgement, if the task's own are better than that.
	other_output: str = ""
	#: `sample`, `before`, `after` and the task's own columns, for the first changes.
	changes: pd.DataFrame = field(default_factory=pd.DataFrame)
	change_count: int = 0
	#: The worst first.
	exhibits: list[Exhibit] = field(default_factory=list)
	#: Of each sample that the exhibits mention, by `str(sample)`.
	portraits: dict[str, Portrait] = field(default_factory=dict)


@dataclass
class Scores:
	"""A figure that does not apply is absent."""

	overall: dict[str, float] = field(default_factory=dict)
	by_output: dict[str, dict[str, float]] = field(default_factory=dict)
	#: How to draw each output: discrete, logits, image, sequence or other.
	kinds: dict[str, str] = field(default_factory=dict)
	#: Each measured sample's relative error on its worst output.
	sample_errors: np.ndarray = field(default_factory=lambda: np.empty(0))
	findings: list[str] = field(default_factory=list)
	#: None in a study that was saved without a task.
	answers: Answers | None = None
	#: Only the reference's has it.
	task: TaskInfo | None = None
	#: Each output's error over the first batch, the first two, and so on.
	running_errors: dict[str, np.ndarray] = field(default_factory=dict)

	@property
	def error(self) -> float:
		"""`rel_error`, or the disagreement if nothing is float."""
		if "rel_error" in self.overall:
			return self.overall["rel_error"]
		return 1 - self.overall.get("agreement", math.nan)

	@property
	def worst_error(self) -> float:
		"""What `--max-error` limits: the worst of any output, and NaN if one went unmeasured."""
		errors = [
			max(own.get("rel_error", 0), own.get("centred_error", 0), 1 - own.get("agreement", 1))
			if own.keys() & {"rel_error", "agreement"}
			else math.nan
			for own in self.by_output.values()
		]
		return float(np.max(errors))
