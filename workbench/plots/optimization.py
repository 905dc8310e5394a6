"""What `optimize` chose, and the measurements behind it, as HTML."""

import math

from workbench.evaluation.scores import BREAKS, CLOSE, UNSURE
from workbench.results.analyses import (
	CANCELLED,
	CANNOT_BE_MET,
	MET,
	OUT_OF_TIME,
	LayerGroup,
	Optimization,
)
from workbench.results.record import Record

from . import markup
from .judged import harm_figure
from .markup import Cell, prose, text_cell
from .style import number

_BADGES = {
	MET: (CLOSE, "✓ fastest found"),
	OUT_OF_TIME: (UNSURE, "… out of time"),
	CANCELLED: (UNSURE, "■ cancelled"),
	CANNOT_BE_MET: (BREAKS, "✕ budget cannot be met"),
}
_RESULTS = {"chosen": "pwb-chosen", "over budget": "pwb-bad", "failed": "pwb-bad"}


def conclusion_html(found: Optimization, onward: str = "") -> str:
	style, words = _BADGES.get(found.outcome, (UNSURE, found.outcome))
	first, *reasons = map(prose, found.notes)
	return (
		f'<div class="pwb-verdict pwb-ended-{style}">'
		f'<span class="pwb-badge pwb-{style}">{prose(words)}</span> <b>{first}</b> '
		f"{markup.bullet_list(reasons, 'pwb-reasons')}{onward}</div>"
	)


def measurements_html(record: Record, found: Optimization) -> str:
	return _engines(record, found) + (_layers(found.layers) if found.layers else "")


def _engines(record: Record, found: Optimization) -> str:
	task = record.task if found.measure == "harm" else None
	measure = "harm" if task else "error"
	longest = max((one.latency_ms for one in found.engines if one.latency_ms > 0), default=1)
	rows = []
	for one in found.engines:
		timed, checked = not math.isnan(one.latency_ms), not math.isnan(one.figure)
		figure = checked and (harm_figure(task, one.figure) if task else number(one.figure))
		bar = f'<div class="pwb-time" style="width:{one.latency_ms / longest:.1%}"></div>'
		rows.append(
			[
				text_cell(one.name, "pwb-name"),
				text_cell(one.result, _RESULTS.get(one.result, "")),
				Cell(number(one.latency_ms) if timed else "", one.latency_ms),
				Cell(bar * timed, style="pwb-times", rank=one.latency_ms),
				Cell(figure or "", one.figure),
				Cell(
					prose(". ".join(filter(None, [one.effective, one.note]))),
					style="pwb-quiet pwb-small",
				),
			]
		)
	headings = {
		"engine": "A mix has some layers quantized, chosen by their times.",
		"result": "“No faster” is within the noise of the timing.",
		"latency (ms)": "The median time of one call, during the search.",
		"": "",
		measure: "It is checked only for an engine that would otherwise be chosen.",
		"what ran": "The precision that it really had.",
	}
	return (
		"<p><b>Every engine that was tried</b>, the fastest first. "
		f"The {measure} is checked only for one that takes the lead.</p>" + markup.table(headings, rows)
	)


def _layers(groups: list[LayerGroup]) -> str:
	low, rest = groups[0].precision, groups[0].rest
	rows = []
	for group in sorted(groups, key=lambda one: -one.gain_ms):
		count = len(group.nodes)
		chosen = {0: rest, count: low}.get(group.quantized, f"{low} in {group.quantized}")
		rows.append(
			[
				text_cell(group.label + f" and {count - 1:,} more" * (count > 1), "pwb-name"),
				text_cell(group.weights, "pwb-quiet"),
				*(Cell(number(ms), ms) for ms in (group.float_ms, group.low_ms)),
				Cell(f"{group.gain_ms:+.2g}", group.gain_ms, "pwb-bad" * (group.gain_ms < 0)),
				*[text_cell(chosen)] * any(one.quantized for one in groups),
			]
		)
	headings = {
		"layers": "Layers of one shape take one format together.",
		"inputs → outputs": "The channels or features of each.",
		f"{rest} (ms)": "With the activations that follow them.",
		f"{low} (ms)": "With the activations, and the conversions that they need.",
		"saved (ms)": "Below zero, quantizing them costs time.",
		"chosen": "Their format in the chosen engine.",
	}
	return (
		f"<p><b>What {prose(low)} does to each kind of layer.</b> These times only suggest mixes. "
		"The time of the whole engine decides, as a layer's neighbours matter too.</p>"
		+ markup.table(dict(list(headings.items())[: len(rows[0])]), rows)
	)
