"""What `generate` found, as a table and in words."""

import pandas as pd

from .analyses import FULL, NOT_FINITE, Generation, TextPair


def generation_table(found: Generation, variant: str) -> pd.DataFrame:
	pairs = found.pairs
	return pd.DataFrame(
		{
			"prompt": [pair.prompt for pair in pairs],
			"reference": [pair.reference.text for pair in pairs],
			"text": [pair.variant.text for pair in pairs],
			"first_difference": pd.array([pair.first_difference for pair in pairs], "Int64"),
			"note": [pair_note(found, pair, variant) for pair in pairs],
		}
	)


def conclusion(found: Generation, variant: str) -> str:
	"""A text that stops at a NaN never counts as the same."""
	count, said = len(found.pairs), []
	broken = [NOT_FINITE in (one.reference.ending, one.variant.ending) for one in found.pairs]
	same = sum(pair.first_difference is None and not stops for pair, stops in zip(found.pairs, broken, strict=True))

	def among(some: int) -> str:
		if count == 1:
			return "this prompt"
		return f"{'all' if some == count else f'{some} of'} {count} prompts"

	if differing := count - same - sum(broken):
		said.append(f"{variant} departs from the reference's text for {among(differing)}.")
	elif same:
		said.append(f"{variant} writes the same as the reference for {among(same)}.")
	for name, side in {"The reference": "reference", variant: "variant"}.items():
		if stopped := sum(getattr(pair, side).ending == NOT_FINITE for pair in found.pairs):
			said.append(f"{name} gives NaN or infinite logits for {among(stopped)}.")
	return " ".join(said)


def pair_note(found: Generation, pair: TextPair, variant: str) -> str:
	said = []
	for name, written in {"The reference": pair.reference, variant: pair.variant}.items():
		if written.ending == NOT_FINITE:
			count = len(written.tokens)
			when = f"after {count} token{'s' * (count > 1)}" if count else "at once"
			said.append(f"{name} gives NaN or infinite logits {when}, so it writes no further.")
		elif written.special:
			said.append(f"{name} writes no text, only special tokens such as {written.special}.")
	if FULL in (pair.reference.ending, pair.variant.ending):
		said.append(f"The text stops early, as the model reads at most {found.limit:,} tokens.")
	if pair.languages:
		before, after = pair.languages
		said.append(f"The reference hears the language {before}, and {variant} hears {after}.")
	return " ".join(said)
