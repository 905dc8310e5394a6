"""A distribution over a vocabulary at each position of a sequence."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from workbench.data import Batch, BySample
from workbench.data.distance import is_discrete
from workbench.data.labels import check_classes
from workbench.evaluation import intervals
from workbench.evaluation.look import Look
from workbench.evaluation.pair import Pair
from workbench.evaluation.portraits import real_tokens
from workbench.evaluation.scores import UNSURE, Exhibit

from . import class_scores, padding
from .clues import named_as_features
from .judge import (
	LIKELY,
	SURE,
	Clue,
	Judge,
	Outcome,
	Tally,
	are_whole,
	per_sample,
	same_but_for_ones,
	stacked_labels,
)
from .token_window import token_exhibit, words_read

_WITH_DECODER = "ConditionalGeneration|EncoderDecoder"
_CAUSAL = f"LMHead|CausalLM|{_WITH_DECODER}"
_SMALLEST_VOCABULARY, _SMALLEST_FOR_ONE_STEP = 8000, 1000
_CONTEXT_TOKENS = 8
_MOSTLY = 0.95


@dataclass(kw_only=True)
class Language(Judge):
	name = "language"
	harm_is = "the expected rise in perplexity"
	score_is = "perplexity"
	stepwise = False

	classes: int
	probabilities: bool
	#: The input whose tokens the positions belong to.
	tokens: str | None = None
	#: Whether the labels are the tokens read, so that a position's target is the next label.
	shifts: bool = False
	#: Whether, without labels, the tokens read will do as labels.
	own_tokens: bool = False
	#: Whether a decoder was given no text, and so ran only its first step.
	first_step_only: bool = False
	unmarked_padding: Sequence[str] = ()

	@classmethod
	def reading(cls, look: Look, output: str) -> Self | None:
		values = look.outputs[output]
		if is_discrete(values) or values.ndim not in (2, 3) or values.shape[-1] < 2:
			return None
		found = cls(
			outputs=(output,),
			vocabulary=look.vocabulary,
			classes=values.shape[-1],
			probabilities=class_scores.sum_to_one(values[:1], -1),
		)
		shape = look.first[output].shape[:-1]
		alike = (name for name in look.token_inputs if look.batch.inputs[name].shape == shape)
		found.tokens = next(alike, None)
		found.first_step_only = shape[1:] == (1,) and look.built_as(_WITH_DECODER)
		if found.tokens and not look.samples.synthetic:
			found._find_targets(look, found.tokens)
			found.unmarked_padding = padding.unmarked_note(look.start, found.tokens)
		return found

	def clue(self, look: Look) -> Clue | None:
		rank = look.outputs[self.output].ndim
		if named_as_features(self.output) or (rank == 2 and self.classes < _SMALLEST_FOR_ONE_STEP):
			return None
		for name, rows in look.token_inputs.items():
			if abs(rows - self.classes) <= rows // 100:
				return Clue(SURE + 0.5, f"it scores each of the {rows:,} tokens of '{name}'")
		if look.built_as(f"{_CAUSAL}|MaskedLM") and look.named(self.output, "logit"):
			return Clue(SURE + 0.5, f"the model is a {look.model.architecture.split()[0]}")
		if rank == 3 and self.classes >= _SMALLEST_VOCABULARY and look.token_inputs:
			return Clue(LIKELY + 0.6, f"it gives {self.classes:,} scores at each position")
		return None

	@property
	def kind(self) -> str:
		return "logits"

	def targets(self, batch: Batch, expected: BySample) -> np.ndarray:
		"""The token that each position should predict, or a negative number."""
		shape, labels = _positions(expected[self.output]).shape[:-1], stacked_labels(batch)
		if not same_but_for_ones(labels.shape, shape) or not are_whole(labels):
			raise self.misfit(batch, f"token numbers of shape {shape[1:]}")
		labels = labels.astype(np.int64).reshape(shape)
		check_classes(labels[labels >= 0], self.classes)
		return self._next(batch, labels) if self.shifts else labels

	def add(self, pair: Pair, tally: Tally) -> None:
		expected = _positions(pair.expected[self.output])
		got = expected if pair.identical else _positions(pair.got[self.output])
		real, targets = pair.real_along(self.output, -1).reshape(expected.shape[:-1]), None
		if self.labelled:
			targets = self.targets(pair.batch, pair.expected)
			if pair.real(self.output) is None:
				labels = stacked_labels(pair.batch).reshape(real.shape)
				real = padding.not_marked_by_labels(pair.batch, self.tokens, labels)
		elif self.own_tokens and self.tokens:
			targets = self._next(pair.batch, pair.batch.inputs[self.tokens])
		found = class_scores.compare_scores(
			got,
			expected,
			real,
			probabilities=self.probabilities,
			detailed=tally.detailed,
			targets=targets,
		)
		class_scores.count_scores(tally, found, real)
		if targets is not None:
			known = real & (targets >= 0)
			tally.count(known=per_sample(known), right=per_sample(known & (found["after"] == targets)))
		self._show(pair, tally, found, real)

	def outcome(self, tally: Tally) -> Outcome:
		divergence = intervals.mean(tally["divergence"], tally["rows"])
		with np.errstate(over="ignore"):
			harm, perplexity = divergence.mapped(np.expm1), np.exp(tally.ratio("loss", "known"))
		found = Outcome(harm, int(np.count_nonzero(tally["rows"])), math.sqrt(divergence.value))
		found.figures = class_scores.score_figures(tally, self.classes, self.probabilities)
		if self.first_step_only:
			found.objection = UNSURE, "Only the decoder's first step ran: give decoder_input_ids."
		if tally["known"].sum():
			found.score, found.figures["accuracy"] = (
				float(perplexity),
				tally.ratio("right", "known"),
			)
		return found

	@property
	def notes(self) -> list[str]:
		found = list(self.unmarked_padding)
		if self.labelled and self.shifts:
			found.append("The labels equal the tokens read, so they are shifted: each is a next token.")
		if self.own_tokens and not self.labelled:
			found.append(f"Perplexity is taken on the next tokens of '{self.tokens}'.")
		return found

	def _find_targets(self, look: Look, name: str) -> None:
		"""A model that echoes what it reads, as BERT does, predicts no next token."""
		batch, causal = look.start, look.built_as(_CAUSAL)
		tokens, real, labels = batch.inputs[name], real_tokens(batch, name), stacked_labels(batch)
		if tokens.max() >= self.classes or not real.any():
			return
		known = real & (labels >= 0) if labels.shape == tokens.shape else np.zeros_like(real)
		labels_are_read = known.any() and np.mean((labels == tokens)[known]) >= _MOSTLY
		scores = look.outputs[self.output][: batch.count]
		following = self._next(batch, tokens)[: len(scores)]
		tokens, real = tokens[: len(scores)], real[: len(scores)]
		chosen = class_scores.choices(scores)
		echoed, foreseen = (((chosen == one) & real).sum() for one in (tokens, following))
		if look.built_as("MaskedLM") or (echoed > max(real.sum() / 2, foreseen) and not causal):
			return
		self.shifts = bool(labels_are_read)
		known = real & (following >= 0)
		if not causal and known.any():
			loss = class_scores.compare_scores(
				scores,
				scores,
				known,
				probabilities=self.probabilities,
				detailed=False,
				targets=following,
			)["loss"]
			causal = bool(loss[known].mean() < 0.9 * math.log(self.classes))
		self.own_tokens = causal

	def _next(self, batch: Batch, tokens: np.ndarray) -> np.ndarray:
		assert self.tokens is not None
		real = np.where(real_tokens(batch, self.tokens), tokens.astype(np.int64), -1)
		return np.pad(real[:, 1:], ((0, 0), (0, 1)), constant_values=-1)

	def _show(self, pair: Pair, tally: Tally, found: dict[str, np.ndarray], real: np.ndarray) -> None:
		before, after, samples = found["before"], found["after"], pair.samples(self.output)
		changed, vocabulary = before != after, self.vocabulary

		def change(at: tuple[int, int]) -> dict[str, Any]:
			row = {"sample": samples[at[0]], "before": vocabulary.token(before[at])}
			row |= {"after": vocabulary.token(after[at]), "position": at[1]}
			if self.tokens and pair.batch.inputs[self.tokens].shape == real.shape:
				span = at[0], slice(max(at[1] + 1 - _CONTEXT_TOKENS, 0), at[1] + 1)
				row["context"] = vocabulary.text(pair.batch.inputs[self.tokens][span][real[span]])
			return row

		def exhibit(row: int) -> Exhibit:
			read = words_read(pair.batch, self.tokens, row, real.shape[1], vocabulary)
			answers, marks = (before[row], after[row]), (changed[row], real[row])
			return token_exhibit(samples[row], read, answers, marks, vocabulary.token)

		tally.changed(int(changed.sum()), map(change, zip(*np.nonzero(changed), strict=True)))
		tally.exhibit(per_sample(changed), exhibit)


def _positions(scores: np.ndarray) -> np.ndarray:
	"""(samples, positions, vocabulary), also where only the last position is returned."""
	return scores[:, None] if scores.ndim == 2 else scores
