"""`generate`: the reference's texts and a variant's, each from its own worker."""

from functools import partial
from numbers import Integral
from typing import Any

from workbench import engines
from workbench.engines import Variant
from workbench.errors import Cancelled, StudyError, UnavailableError
from workbench.generation.comparing import compare_texts
from workbench.generation.decoding import Decoder, write_with
from workbench.generation.preparing import prepare
from workbench.generation.probing import probe
from workbench.generation.roles import Roles, find_roles
from workbench.progress import Progress
from workbench.results.analyses import Generation, Written
from workbench.results.record import REFERENCE

from .reference import call_reference
from .state import StudyState
from .workers import WorkerPool


def roles_in(state: StudyState) -> Roles:
	evaluation = state.live()[1]
	return find_roles(evaluation.model, evaluation.layout, state.record.task)


def checked_length(max_new_tokens: Any) -> int:
	whole = isinstance(max_new_tokens, Integral) and not isinstance(max_new_tokens, bool)
	if not whole or max_new_tokens < 1:
		raise StudyError(f"max_new_tokens is {max_new_tokens!r}, but must be a whole number from 1 up.")
	return int(max_new_tokens)


def generate(
	state: StudyState,
	name: str,
	prompts: Any,
	max_new_tokens: int,
	tokenizer: Any,
	pool: WorkerPool,
	progress: Progress,
) -> Generation:
	setup, evaluation = state.live()
	model, roles = evaluation.model, roles_in(state)
	variant = setup.reference if name == REFERENCE else state.variant(name)
	if isinstance(variant, Variant) and (reason := engines.why_unavailable(variant, model)):
		raise UnavailableError(f"{name} cannot run here. {reason}")
	progress("reading the prompts", None)
	probing = partial(pool.call, {}, probe, model)
	prepared = prepare(evaluation, roles, prompts, max_new_tokens, tokenizer, probing)
	decoder, key, notes = prepared.decoder, prepared.fingerprint, list(prepared.notes)

	def write(who: Any, label: str, done: float) -> list[Written]:
		def report(stage: str, fraction: float | None) -> None:
			if pool.cancelled.is_set():
				raise Cancelled("Cancelled.")
			progress(f"{label}: {stage}", done + (fraction or 0) * (stage == "writing") / 2)

		if not isinstance(who, Variant):
			return decoder.write(partial(call_reference, model, who), report)
		environment = engines.worker_environment(who)
		texts, said = pool.call(environment, write_with, evaluation, who, decoder, progress=report)
		notes.extend(said)
		return texts

	known = [one for one in state.record.generations.values() if one.fingerprint == key]
	if known:
		expected = [pair.reference for pair in known[0].pairs]
	else:
		expected = write(setup.reference, REFERENCE, 0)
	got = expected if name == REFERENCE else write(variant, name, 0.5)
	pairs = [
		compare_texts(label, lead, ours, theirs, prepared.tokenizer)
		for label, lead, ours, theirs in zip(prepared.labels, _leads(decoder), expected, got, strict=True)
	]
	return Generation(pairs, max_new_tokens, not roles.source, decoder.limit, notes, key)


def _leads(decoder: Decoder) -> list[list[int]]:
	return [start.prefix * (start.source is None) for start in decoder.starts]
