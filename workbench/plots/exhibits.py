"""The changed samples as a person would look at them, a card for each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from html import escape
from typing import Any

import numpy as np

from workbench.evaluation.scores import Answers, Exhibit, Portrait, TaskInfo
from workbench.evaluation.vocabulary import NO_ANSWER

from . import exhibit_pictures as pictures
from .picture_marks import png_source
from .style import shorten

_LONGEST_NEIGHBOUR = 90
_WHITESPACE = str.maketrans({"\n": "↵", "\r": "↵", "\t": "⇥"})


def gallery(answers: Answers, task: TaskInfo, variant: str) -> str:
	if not answers.exhibits:
		return ""
	kind, count = answers.exhibits[0].kind, len(answers.exhibits)
	draw, key = _KINDS[kind]
	cards = _Cards(answers, task, variant)
	drawn = "".join(
		f'<div class="pwb-card"><div><b>Sample {exhibit.sample}</b> '
		f'<span class="pwb-quiet pwb-caption">{escape(exhibit.caption)}</span></div>'
		f"{draw(cards, exhibit)}</div>"
		for exhibit in answers.exhibits
	)
	lead = f"These {count} samples change the most." if count > 1 else ""
	return f'<p class="pwb-quiet">{lead} {key}</p><div class="pwb-cards pwb-of-{kind}">{drawn}</div>'


@dataclass
class _Cards:
	answers: Answers
	task: TaskInfo
	variant: str

	def classes(self, exhibit: Exhibit) -> str:
		before, after = (self._chosen(side) for side in (exhibit.before, exhibit.after))
		sides = (
			_titled("reference", _class_list(exhibit.before, before, after, "del")),
			_titled(self.variant, _class_list(exhibit.after, after, before, "ins")),
		)
		portrait = self._portrait(exhibit.sample)
		return _quote(portrait) + _beside(_photo(portrait.picture), *sides)

	def tokens(self, exhibit: Exhibit) -> str:
		positions = zip(exhibit.context, exhibit.before, exhibit.after, strict=True)
		return f'<div class="pwb-tokens">{" ".join(_position(*one) for one in positions)}</div>'

	def masks(self, exhibit: Exhibit) -> str:
		colours, changed = self._class_colours, exhibit.before != exhibit.after
		legend = " ".join(
			_swatch(colours[number], "no class (NaN)" if number == NO_ANSWER else _named(name))
			for number, name in exhibit.context
		)
		picture = self._portrait(exhibit.sample).picture
		title = "changed pixels" if changed.any() else "too few to see at this size"
		return (
			_beside(
				_titled("input", _photo(picture)),
				_titled("reference", _photo(pictures.class_map(exhibit.before, colours), "map")),
				_titled(self.variant, _photo(pictures.class_map(exhibit.after, colours), "map")),
				_titled(title, _photo(pictures.marked(changed, picture), "changed pixels")),
			)
			+ f'<div class="pwb-legend">{legend} {_swatch(pictures.CHANGED, "changed")}</div>'
		)

	def boxes(self, exhibit: Exhibit) -> str:
		picture = self._portrait(exhibit.sample).picture

		def side(title: str, boxes: Sequence[Sequence[Any]], tag: str, change: str) -> str:
			source = pictures.boxed(picture, boxes, gained=change == "gained")
			unmatched = [
				f"<{tag}>{escape(_named(name))} {score:.0%}</{tag}>"
				for *_, name, score, matched in boxes
				if not matched
			]
			listed = f"<div>{change}: {' '.join(unmatched)}</div>" if unmatched else ""
			return _titled(title, f'<img alt="boxes" src="{source}">{listed}')

		return _beside(
			side("reference", exhibit.before, "del", "lost"),
			side(self.variant, exhibit.after, "ins", "gained"),
		)

	def pictures(self, exhibit: Exhibit) -> str:
		difference, gain = pictures.difference(exhibit.before, exhibit.after)
		title = f"difference × {gain}" if difference.any() else "difference: under one shade"
		return _beside(
			_titled("input", _photo(self._portrait(exhibit.sample).picture)),
			_titled("reference", _photo(exhibit.before, "output")),
			_titled(self.variant, _photo(exhibit.after, "output")),
			_titled(title, _photo(difference, "difference")),
		)

	def neighbours(self, exhibit: Exhibit) -> str:
		portrait = self._portrait(exhibit.sample)
		sides = (
			_titled("reference", self._nearest(exhibit.before, exhibit.after, "del", "−")),
			_titled(self.variant, self._nearest(exhibit.after, exhibit.before, "ins", "+")),
		)
		if portrait.text:
			return _quote(portrait) + _beside(*sides)
		return _beside(_photo(portrait.picture), f"<div>{''.join(sides)}</div>")

	def _nearest(self, ours: Sequence[int], theirs: Sequence[int], tag: str, sign: str) -> str:
		items = []
		for sample in ours:
			portrait = self._portrait(sample)
			name = f"#{sample}" if sample in theirs else f"<{tag}>{sign}#{sample}</{tag}>"
			text = escape(shorten(portrait.text, _LONGEST_NEIGHBOUR))
			style = "" if sample in theirs else f' class="pwb-{tag}"'
			items.append(f"<li{style}>{_photo(portrait.picture)}{name} {text}</li>")
		style = "pwb-texts" if any(self._portrait(one).text for one in ours) else "pwb-faces"
		return f'<ol class="{style}">{"".join(items)}</ol>'

	def _portrait(self, sample: int) -> Portrait:
		return self.answers.portraits.get(str(sample), Portrait())

	def _chosen(self, classes: Sequence[Sequence[Any]]) -> list[Any]:
		"""The first, unless each class is a label that counts from the threshold up."""
		if self.task.threshold is None or len(classes) == 1:
			return [classes[0][0]]
		return [name for name, chance in classes if chance > self.task.threshold]

	@cached_property
	def _class_colours(self) -> dict[int, str]:
		"""A class has one colour on every card."""
		exhibits = self.answers.exhibits
		return pictures.class_colours({number for one in exhibits for number, _ in one.context})


def _class_list(classes: Sequence[Sequence[Any]], chosen: list[Any], other: list[Any], tag: str) -> str:
	lines = []
	for name, chance in classes:
		words = escape(_named(name))
		if name in chosen:
			words = f"<b>{words}</b>" if name in other else f"<{tag}>{words}</{tag}>"
		figure = "" if chance is None else f"{chance:.1%}"
		bar = "" if chance is None else f'<div class="pwb-bar" style="width:{chance:.1%}"></div>'
		lines.append(f'<div class="pwb-class"><span>{words}</span> <span>{figure}</span></div>{bar}')
	return "".join(lines)


def _position(read: Any, before: Any, after: Any) -> str:
	# Where what was read is only a number, the answers are the text to follow.
	above, below = ("span", "small") if isinstance(read, str) else ("small", "span")
	top = f"<{above}>{_token(read)}</{above}>"
	if before == after:
		return f'<span class="pwb-token">{top}<{below}>{_token(before)}</{below}></span>'
	# " the" and "the" would look alike.
	spaces = str(before).strip() == str(after).strip()
	return (
		f'<span class="pwb-token pwb-changed">{top}<del>{_token(before, spaces)}</del>'
		f"<ins>{_token(after, spaces)}</ins></span>"
	)


def _token(token: Any, spaces: bool = False) -> str:
	text = str(token).translate(_WHITESPACE)
	text = text.replace(" ", "␣") if spaces or not text.strip() else text.strip()
	return escape(text or "∅")


def _named(name: Any) -> str:
	return (name or "none") if isinstance(name, str) else f"class {name}"


def _photo(pixels: np.ndarray | None, what: str = "input") -> str:
	if pixels is None:
		return ""
	style = ' class="pwb-coarse"' if max(pixels.shape) <= pictures.COARSE else ""
	return f'<img alt="{what}"{style} src="{png_source(pixels)}">'


def _quote(portrait: Portrait) -> str:
	return portrait.text and f'<div class="pwb-quote">{escape(portrait.text)}</div>'


def _titled(title: str, content: str) -> str:
	return content and f'<div><div class="pwb-side">{escape(title)}</div>{content}</div>'


def _beside(*parts: str) -> str:
	return f'<div class="pwb-beside">{"".join(parts)}</div>'


def _swatch(colour: str, name: str) -> str:
	return f'<span><span style="color:{colour}">■</span> {escape(name)}</span>'


_PAIR = "<del>the reference's answer</del> and <ins>the variant's</ins>"
#: How to draw each kind, and how to read it.
_KINDS: dict[str, tuple[Callable[[_Cards, Exhibit], str], str]] = {
	"classes": (_Cards.classes, f"Marked are {_PAIR}."),
	"tokens": (
		_Cards.tokens,
		f"Under each token or position is the model's answer there. Where that changes, marked are {_PAIR}.",
	),
	"masks": (_Cards.masks, "In a large map, changed pixels are drawn thicker than they are."),
	"boxes": (
		_Cards.boxes,
		"A <del>lost</del> box is dashed and marked −, and a <ins>gained</ins> one is marked +. "
		"A relabelled box is both. Thin boxes have not changed.",
	),
	"pictures": (_Cards.pictures, "The difference is brightened by the factor above it."),
	"neighbours": (
		_Cards.neighbours,
		"The nearest neighbour comes first. Marked are those <del>−lost</del> and <ins>+gained</ins>.",
	),
}
