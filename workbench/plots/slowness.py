"""The causes of a difference in speed."""

from workbench.results.record import Record

from . import markup
from .canvas import Canvas, label_room, linear_axis, named_axis
from .figure import Figure
from .style import colour


def slowness(record: Record, variant: str) -> Figure:
	causes = record.slowness[variant]
	names, extra, against = causes["cause"].tolist(), causes["extra_ms"], causes.attrs["against"]
	subtitle = (
		f"At batch {causes.attrs['batch']}. A bar to the right costs time, and one to the left "
		f"saves it. The measured difference is {causes.attrs['difference_ms']:.3g} ms."
	)
	title = f"Where {variant} loses time to {against}"
	canvas = Canvas(title, subtitle, max(26 * len(names), 66), left=label_room(names))
	low, high = min([0, *extra]), max([0, *extra])
	room = 0.2 * (high - low) or 1  # for the figures beside the bars
	x = linear_axis("extra time of a call (ms)", low - room * (low < 0), high + room)
	canvas.panel(x, named_axis(names or [""])).add(
		"bar",
		name="extra_ms",
		orientation="h",
		x=extra.tolist(),
		y=list(range(len(names))),
		marker={"color": [colour(record, variant if ms > 0 else against) for ms in extra]},
		text=[f"{ms:+.3g}" for ms in extra],
		textposition="outside",
		hoverinfo="skip",
	)
	return canvas.figure()


def slowness_html(record: Record, variant: str) -> str:
	causes = record.slowness[variant]
	lines = [
		f"<b>{row.cause}</b> ({row.extra_ms:+.3g} ms): {markup.prose(str(row.explanation))}"
		for row in causes.itertuples()
	]
	return markup.bullet_list([*lines, *map(markup.prose, causes.attrs["notes"])])
