"""Two runs of tokens as text, and where they part."""

from collections.abc import Sequence
from dataclasses import replace

from workbench.results.analyses import NOT_FINITE, TextPair, Written

from .tokenizer import Tokenizer


def compare_texts(
	label: str, lead: Sequence[int], reference: Written, variant: Written, tokenizer: Tokenizer
) -> TextPair:
	"""`lead` holds the tokens that both go on from, if the text continues them."""
	first = None if reference.tokens == variant.tokens else _shared(reference.tokens, variant.tokens)
	if first is None and (reference.ending == NOT_FINITE) != (variant.ending == NOT_FINITE):
		first = len(variant.tokens)
	before, after = (_read(one, lead, first, tokenizer) for one in (reference, variant))
	pair = TextPair(label, before, after, first)
	if reference.language is not None and variant.language not in (None, reference.language):
		heard = (tokenizer.decode([one.language or 0], special=True) for one in (reference, variant))
		pair.languages = list(heard)
	return pair


def _shared(one: Sequence[object], other: Sequence[object]) -> int:
	"""The length of the start that they have in common."""
	differing = (at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
	return next(differing, min(len(one), len(other)))


def _read(written: Written, lead: Sequence[int], first: int | None, tokenizer: Tokenizer) -> Written:
	def text(count: int) -> str:
		# Alone, a text would lose the space that joins it to its prompt.
		before, tokens = tokenizer.decode(lead), written.tokens[:count]
		whole = tokenizer.decode([*lead, *tokens])
		joins = whole.startswith(before) and type(tokenizer) is not Tokenizer
		return whole[len(before) :] if joins else tokenizer.decode(tokens)

	whole = text(len(written.tokens))
	special = "" if whole else tokenizer.decode(written.tokens[:1], special=True)
	written = replace(written, text=whole, marked=[], special=special)
	if first is None:
		return written
	# One character may take several tokens, and a special token takes none.
	sizes = (_shared(whole, text(n)) for n in range(first, len(written.tokens) + 1))
	start = next(sizes)
	return replace(written, marked=[start, next((n for n in sizes if n > start), start)])
