"""The reference's texts beside a variant's, with the first token that differs marked."""

from html import escape

from workbench.results.analyses import ENDED, LONG_ENOUGH, NOT_FINITE, TextPair, Written
from workbench.results.generations import conclusion, pair_note
from workbench.results.record import Record

from . import markup
from .markup import prose
from .style import counted

_MOST_SHOWN = 50
_LEAD_CHARACTERS = 160
_ENDINGS = {ENDED: "end", NOT_FINITE: "NaN or ∞", LONG_ENOUGH: "…"}
_HOW_TO_READ = (
	"The first token that differs is marked. From there each side goes on from its own text, so "
	"a different text need not be a worse one."
)


def generation_html(record: Record, variant: str) -> str:
	found = record.generations[variant]
	differs = any(pair.first_difference is not None and pair.variant.ending != NOT_FINITE for pair in found.pairs)
	cards = "".join(_card(record, variant, pair) for pair in found.pairs[:_MOST_SHOWN])
	guide = "The prompt is in grey italics. " * found.continues + _HOW_TO_READ * differs
	more = [f"These are the first {_MOST_SHOWN} prompts."] * (len(found.pairs) > _MOST_SHOWN)
	return (
		f'<div class="pwb-changes"><p><b>{escape(conclusion(found, variant))}</b> '
		f'{guide}</p><div class="pwb-cards">{cards}</div>'
		f"{markup.bullet_list(map(prose, [*more, *found.notes]))}</div>"
	)


def _card(record: Record, variant: str, pair: TextPair) -> str:
	found, first = record.generations[variant], pair.first_difference
	if NOT_FINITE in (pair.reference.ending, pair.variant.ending):
		caption = "Breaks off"
	elif first is None:
		caption = f"The same {counted(len(pair.variant.tokens), 'token')}"
	else:
		caption = f"Differs after {counted(first, 'token')}" if first else "Differs from the start"
	prompt, lead, quote = pair.prompt, "", ""
	if found.continues:
		cut = "…" * (len(prompt) > _LEAD_CHARACTERS) + prompt[-_LEAD_CHARACTERS:]
		lead = f'<span class="pwb-lead">{escape(cut)}</span>'
	else:
		quote = f'<div class="pwb-quote pwb-verbatim">{escape(prompt)}</div>'
	sides = [
		("reference", _text(pair.reference, "del")),
		(markup.variant_label(record, variant), _text(pair.variant, "ins")),
	]
	beside = "".join(
		f'<div><div class="pwb-side">{name}</div><div class="pwb-written">{lead}{text}</div></div>'
		for name, text in sides
	)
	note = pair_note(found, pair, variant)
	return (
		f'<div class="pwb-card"><b>{caption}</b>{quote}<div class="pwb-beside">{beside}</div>'
		f"{note and f'<p>{escape(note)}</p>'}</div>"
	)


def _text(written: Written, tag: str) -> str:
	text, ending = written.text, _ENDINGS.get(written.ending, "limit")
	ending = f'<span class="pwb-ending">{ending}</span>'
	if not written.marked:
		return escape(text) + ending
	start, stop = written.marked
	if start == len(text):
		return f"{escape(text)}<{tag}>{ending}</{tag}>"
	token = text[start:stop].replace("\n", "↵\n") if text[start:stop].strip(" ") else "␣"
	return f"{escape(text[:start])}<{tag}>{escape(token)}</{tag}>{escape(text[stop:])}{ending}"
