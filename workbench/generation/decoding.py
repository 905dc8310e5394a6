"""The loop that writes, and the engine that it runs on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from workbench.data import Profile, derive_profile, shapes_of
from workbench.engines import BACKENDS, Variant
from workbench.evaluation.evaluation import Evaluation
from workbench.models import Arrays
from workbench.progress import Progress
from workbench.results.analyses import ENDED, FULL, LONG_ENOUGH, NOT_FINITE, Written

from .feeding import Feeder, Run
from .rules import DETECT, Rules


@dataclass(frozen=True)
class Start:
	"""What the encoder reads, if there is one, and the tokens to go on from."""

	source: np.ndarray | None
	prefix: list[int]


@dataclass(frozen=True)
class Decoder:
	feeder: Feeder
	rules: Rules
	starts: Sequence[Start]
	#: The most tokens that the model can read at once, if there is a limit.
	limit: int | None

	def write(self, run: Run, progress: Progress) -> list[Written]:
		texts = []
		for done, start in enumerate(self.starts):
			written, steps = Written([], LONG_ENOUGH), self.rules.max_new_tokens
			for _ in self._steps(run, start, written):
				progress("writing", (done + len(written.tokens) / steps) / len(self.starts))
			texts.append(written)
		return texts

	def extreme_feeds(self) -> Iterator[Arrays]:
		"""Those of each prompt's last and first step."""
		for start in self.starts:
			longest = len(start.prefix) + self.rules.max_new_tokens - 1
			shortest = start.prefix.index(DETECT) if DETECT in start.prefix else len(start.prefix)
			for length in (min(longest, self.limit or longest), shortest):
				yield self.feeder.feeds(start.source, [0] * length)

	def _steps(self, run: Run, start: Start, written: Written) -> Iterator[None]:
		"""Fill in `written`, and yield before each run."""
		rules, prefix, tokens = self.rules, list(start.prefix), written.tokens
		while len(tokens) < rules.max_new_tokens:
			yield
			detecting = DETECT in prefix
			read = prefix[: prefix.index(DETECT)] if detecting else prefix + tokens
			if self.limit and len(read) > self.limit:
				written.ending = FULL
				return
			scores = self.feeder.scores(run, start.source, read)
			if not np.isfinite(scores.max()):  # minus infinity only bars a token
				written.ending = NOT_FINITE
				return
			if detecting:
				written.language = rules.languages[int(scores[rules.languages].argmax())]
				prefix[len(read)] = written.language
				continue
			tokens.append(rules.choose(scores, read, len(tokens)))
			if tokens[-1] in rules.ends:
				written.ending = ENDED
				return


def write_with(
	evaluation: Evaluation, variant: Variant, decoder: Decoder, progress: Progress
) -> tuple[list[Written], list[str]]:
	"""The texts of a row's engine, and notes on that engine. It runs in a worker."""
	model, notes = evaluation.model, []
	if variant.backend == "torch" and (source := variant.runs(model).torch_source):
		source.check()
	wanted = derive_profile(model, decoder.extreme_feeds())
	profiles: Sequence[Profile] = variant.profiles or evaluation.profiles
	shapes = [shapes_of(model, feeds) for feeds in decoder.extreme_feeds()]
	if wanted and not any(all(map(profile.fits, shapes)) for profile in profiles):
		# On a CPU, the profiles that the data gave only check the inputs.
		if variant.profiles or BACKENDS[variant.backend].device(variant) != "cpu":
			notes.append(
				f"The profiles of {variant.name} do not cover the growing text, so its engine was "
				"built again, in the same precisions, for those lengths."
			)
		variant, evaluation = (
			variant.replace(profiles=None),
			replace(evaluation, profiles=(wanted,)),
		)
	progress("building", None)
	with evaluation.build(variant, progress) as engine:
		return decoder.write(engine.run, progress), notes
