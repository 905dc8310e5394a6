"""Everything that decoding needs, checked before an engine is built."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from workbench.cache import fingerprint
from workbench.errors import DataError, StudyError
from workbench.evaluation.evaluation import Evaluation

from . import prompts as reading
from .decoding import Decoder, Start
from .feeding import Feeder
from .prompts import Prompt
from .roles import Roles
from .rules import Rules
from .tokenizer import Tokenizer, find_feature_extractor, find_tokenizer

#: `probing.probe` for the study's model.
Probe = Callable[[Feeder, np.ndarray | None, int], tuple[int | None, bool]]


@dataclass(frozen=True)
class Prepared:
	decoder: Decoder
	tokenizer: Tokenizer
	labels: list[str]
	notes: list[str]

	@property
	def fingerprint(self) -> str:
		"""The same wherever a model would write the same tokens."""
		decoder = self.decoder
		sources = [start.source for start in decoder.starts if start.source is not None]
		return fingerprint(
			sorted(decoder.rules.config.items()),
			(decoder.rules.max_new_tokens, decoder.limit),
			[start.prefix for start in decoder.starts],
			*(source.tobytes() for source in sources),
		)


def prepare(evaluation: Evaluation, roles: Roles, given: Any, new: int, tokenizer: Any, probe: Probe) -> Prepared:
	model, samples = evaluation.model, evaluation.samples
	words = find_tokenizer(model, tokenizer, evaluation.task.tokenizer)
	fallback = {} if words.end is None or model.config else {"eos_token_id": words.end}
	rules = Rules(fallback | dict(model.config), new)
	if given is None:
		prompts = reading.from_data(samples, roles)
		if not prompts:
			raise DataError("The data holds only padding. Give prompts of your own.")
	else:
		extractor = cache(partial(find_feature_extractor, model, tokenizer))
		prompts = reading.from_user(given, roles, words, extractor)
	notes = [*rules.notes, *dict.fromkeys(prompt.note for prompt in prompts if prompt.note)]
	if given is None and samples.synthetic:
		notes.append("The prompts come from synthetic data, so they mean nothing. Give real ones.")
	if type(words) is Tokenizer:
		notes.append("No tokenizer was found, so the texts are token ids. Pass tokenizer=.")
	if model.varies:
		notes.append(f"Two runs of the reference may differ too, as {model.varies}.")

	feeds = next(samples.batches(1)).feeds
	feeder = Feeder(roles, {name: feeds[name] for name in roles.shared})
	if roles.source:
		opening = rules.opening() or _opening_in_data(evaluation, roles, notes)
		_check_sources(prompts, roles, model.config.get("max_position_embeddings"))
		starts = [Start(prompt.values, opening) for prompt in prompts]
	else:
		starts = [Start(None, _prefix(prompt, at, rules)) for at, prompt in enumerate(prompts)]

	limit = _known_limit(roles, rules)
	if limit is None or not model.architecture:
		longest = max(len(start.prefix) for start in starts) + new - 1
		found, looks_ahead = probe(feeder, starts[0].source, min(longest, limit or longest))
		limit = found or limit
		if looks_ahead:
			notes.append(
				"The model's scores at a position change with later tokens, so it may not be one "
				"that predicts the next token, and its text may mean nothing."
			)
	for at, start in enumerate(starts):
		if limit and len(start.prefix) > limit:
			raise _too_long(at, len(start.prefix), limit)
	labels = [prompt.label or words.decode(prompt.values.tolist()) for prompt in prompts]
	return Prepared(Decoder(feeder, rules, starts, limit), words, labels, notes)


def _prefix(prompt: Prompt, at: int, rules: Rules) -> list[int]:
	if len(prompt.values):
		return prompt.values.tolist()
	if "bos_token_id" not in rules.config:
		raise DataError(f"Prompt {at} is empty, and the model has no token to start a text with.")
	return [rules.config["bos_token_id"]]


def _opening_in_data(evaluation: Evaluation, roles: Roles, notes: list[str]) -> list[int]:
	feeds = next(evaluation.batches()).feeds
	firsts = set(feeds[roles.tokens].take(0, 1 - roles.batch_axis(roles.tokens)).tolist())
	if evaluation.samples.synthetic or len(firsts) > 1:
		raise StudyError(
			"No config names the decoder's start token, and the data does not show it. Run the "
			f"study on data in which every row of {roles.tokens!r} begins with that token."
		)
	notes.append(f"The decoder starts from token {min(firsts)}, as it does in the data.")
	return list(firsts)


def _check_sources(prompts: list[Prompt], roles: Roles, positions: int | None) -> None:
	if roles.takes_features:
		return
	fixed = roles.fixed_length(roles.prompted)
	for at, prompt in enumerate(prompts):
		length, limit = len(prompt.values), fixed or positions
		if not length:
			raise DataError(f"Prompt {at} is empty, so the encoder has nothing to read.")
		if limit and length > limit:
			raise _too_long(at, length, limit)
		if fixed and length < fixed and not roles.mask_of(roles.prompted):
			raise DataError(
				f"Prompt {at} has {length} tokens, but {roles.prompted!r} takes exactly {fixed}, "
				"and has no mask to hide padding. Give that many token ids."
			)


def _known_limit(roles: Roles, rules: Rules) -> int | None:
	# T5 has an `n_positions` too, which limits nothing.
	keys = ["max_target_positions" if roles.source else "n_positions", "max_position_embeddings"]
	limits = [roles.fixed_length(roles.tokens), *map(rules.config.get, keys)]
	return min((limit for limit in limits if isinstance(limit, int) and limit > 0), default=None)


def _too_long(at: int, length: int, limit: int) -> DataError:
	return DataError(f"Prompt {at} has {length:,} tokens, but the model reads at most {limit:,}. Shorten it.")
