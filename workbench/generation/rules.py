"""What a generation config says of greedy text: how it opens, what is barred, and when it ends."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.errors import StudyError

#: Settings that are not followed, each with the value at which it does nothing.
_NOT_FOLLOWED = {
	"do_sample": False,
	"num_beams": 1,
	"encoder_no_repeat_ngram_size": 0,
	"encoder_repetition_penalty": 1,
	"exponential_decay_length_penalty": None,
	"guidance_scale": 1,
	"return_timestamps": False,
	"sequence_bias": None,
	"stop_strings": None,
	"watermarking_config": None,
}
#: In an opening, the place of the language that the model is to detect.
DETECT = -1


@dataclass(frozen=True)
class Rules:
	"""`config` has the keys of transformers' GenerationConfig, and none that is None."""

	config: Mapping[str, Any]
	max_new_tokens: int

	@property
	def ends(self) -> list[int]:
		return self._listed("eos_token_id")

	@property
	def languages(self) -> list[int]:
		return sorted(self.config.get("lang_to_id", {}).values())

	@property
	def notes(self) -> list[str]:
		left = [key for key, idle in _NOT_FOLLOWED.items() if self.config.get(key, idle) != idle]
		text = f"Decoding is greedy, and leaves out the generation config's {', '.join(left)}."
		return [text] if left else []

	def opening(self) -> list[int]:
		"""A decoder's first tokens, which are not part of its text. Empty if they are unknown."""
		config = self.config
		tokens = (self._listed("decoder_start_token_id") or self._listed("bos_token_id"))[:1]
		if not tokens:
			return []
		language, task = config.get("language"), config.get("task")
		forced = {} if language or task else dict(config.get("forced_decoder_ids", ()))
		while len(tokens) in forced:
			token = forced[len(tokens)]
			tokens.append(DETECT if token is None else token)
		if self.languages and len(tokens) == 1:
			tokens.append(self._language(language) if language else DETECT)
		if (language or task) and "task_to_id" in config:
			tokens.append(config["task_to_id"][task or "transcribe"])
		tokens += [one for one in self._listed("no_timestamps_token_id") if one != tokens[-1]]
		return [token for token in tokens if token != DETECT or self.languages]

	def choose(self, scores: np.ndarray, before: Sequence[int], new: int) -> int:
		"""The next token. The last `new` of those `before` it were generated."""
		config = self.config
		if new == self.max_new_tokens - 1 and (forced := self._listed("forced_eos_token_id")):
			return min(forced)
		if len(before) == 1 and (forced := self._listed("forced_bos_token_id")):
			return forced[0]
		scores, penalty = scores.copy(), config.get("repetition_penalty", 1)
		seen = [token for token in set(before) if token < len(scores)]
		scores[seen] = np.where(scores[seen] < 0, scores[seen] * penalty, scores[seen] / penalty)
		scores[[one for one in self._barred(list(before), new) if 0 <= one < len(scores)]] = -np.inf
		return int(scores.argmax())

	def _barred(self, before: list[int], new: int) -> list[int]:
		config, barred = self.config, self._listed("suppress_tokens")
		after_forced = "forced_bos_token_id" in config and len(before) - new == 1
		if new == int(after_forced):
			barred += self._listed("begin_suppress_tokens")
		if "min_new_tokens" in config:
			barred += self.ends * (new < config["min_new_tokens"])
		else:
			barred += self.ends * (len(before) < config.get("min_length", 0))
		runs = [list(run) for run in config.get("bad_words_ids", ())]
		runs = [run for run in runs if len(run) > 1 or run[0] not in self.ends]
		if size := config.get("no_repeat_ngram_size"):
			runs += [before[at : at + size] for at in range(len(before) - size + 1)]
		return barred + [run[-1] for run in runs if before[len(before) + 1 - len(run) :] == run[:-1]]

	def _listed(self, key: str) -> list[int]:
		return np.ravel(self.config.get(key, [])).astype(int).tolist()

	def _language(self, given: str) -> int:
		known, name = self.config["lang_to_id"], str(given).lower()
		if name not in known and f"<|{name}|>" not in known:
			try:
				from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

				name = TO_LANGUAGE_CODE[name]
			except (ImportError, KeyError):
				pass
		if (token := known.get(name, known.get(f"<|{name}|>"))) is None:
			raise StudyError(
				f"The generation config's language is {given!r}, which the model has no token "
				"for. Set a code such as 'en', and load the model again."
			)
		return token
