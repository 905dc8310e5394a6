"""What a study found, in plain words."""

import math
from collections.abc import Iterator

from workbench.evaluation.scores import BREAKS, CLOSE, DRIFTS, JUDGEMENTS, UNSURE
from workbench.timing.rounds import RESOLUTION, Interval, differs, is_known, speedup

from .analyses import CANCELLED
from .record import REFERENCE, Record, Row
from .standards import quoted, standard_of

_SAME_SIZE = 1.1
_MOST_WARNINGS = 3
_PLAN = ("precision", "keep", "rest", "calibrator", "smooth", "model")


def verdict(record: Record, *, with_calls: bool = True) -> list[str]:
	"""A few sentences, the recommendation first. `with_calls` names the call to make next."""
	standard = standard_of(record)
	words = {row.name: standard.judgement(row) for row in record.measured}
	close = [row for row in record.measured if words[row.name] == CLOSE]
	far = [row for row in record.measured if words[row.name] != CLOSE]
	far.sort(key=lambda row: (JUDGEMENTS.index(words[row.name]), standard.loss(row)), reverse=True)
	best = _not_overruled(record, close)
	sentences = [_recommendation(record, best)[1]] if best else []
	if not record.measured:
		sentences.append("No variant has run.")
	elif close and not best:
		listed = ", ".join(map(quoted, close))
		sentences.append(f"Only in simulation does {listed} stay close. Go by the real engine.")
	elif not close:
		shown = "is shown to stay" if UNSURE in words.values() else "stays"
		sentences.append(f"No variant {shown} close to the reference.")
	sentences += [standard.warning(row) for row in far[:_MOST_WARNINGS]]
	if others := [f"{quoted(row)} ({words[row.name]})" for row in far[_MOST_WARNINGS:]]:
		sentences.append(f"Also not close: {', '.join(others)}.")
	sentences += _on_optimizing(record)
	sentences += _on_slowness(record)
	if record.measured:
		sentences.append(standard.basis)
	if with_calls and far and far[0].has_nodes and words[far[0].name] in (DRIFTS, BREAKS):
		sentences.append(f"study.blame({far[0].name!r}) names the layers at fault.")
	for status, lead in (("failed", "Failed"), ("unavailable", "Not available here")):
		if names := [quoted(row) for row in record.rows.values() if row.status == status]:
			sentences.append(f"{lead}: {', '.join(names)} (the notes say why).")
	if names := [quoted(row) for row in record.rows.values() if row.status == CANCELLED]:
		sentences.append(f"Cancelled: {', '.join(names)}.")
	if record.data.synthetic:
		sentences.append("The data is synthetic, so errors on real data may differ widely.")
	return sentences


def recommended(record: Record) -> Row | None:
	"""The variant that the verdict leads with; None if it recommends none."""
	standard = standard_of(record)
	close = [row for row in record.measured if standard.judgement(row) == CLOSE]
	best = _not_overruled(record, close)
	return _recommendation(record, best)[0] if best else None


def _on_optimizing(record: Record) -> Iterator[str]:
	for found in record.optimizations[-1:]:
		yield found.notes[0]
		if record.task and (found.measure, found.budget) != ("harm", record.task.budget):
			yield "That budget is the search's own, and the table judges by the task's."


def _on_slowness(record: Record) -> Iterator[str]:
	for name, causes in record.slowness.items():
		about = causes.attrs
		if about["slower"] and len(causes):
			yield (
				f"{quoted(record.rows[name])} is slower than {about['against']} at batch "
				f"{about['batch']}. The largest cause {'seems to be' if about['rough'] else 'is'} "
				f"“{causes['cause'][0]}”. {causes['explanation'][0]}"
			)


def _not_overruled(record: Record, close: list[Row]) -> list[Row]:
	"""A simulation stands in for a GPU, and makes way where one has run."""
	ran = [_plan(row) for row in record.measured if row.device != "cpu"]
	real_is_close = any(row.device != "cpu" for row in close)
	return [row for row in close if row.backend != "sim" or not (real_is_close or _plan(row) in ran)]


def _plan(row: Row) -> list[object]:
	return [(row.variant or {}).get(key) for key in _PLAN]


def _recommendation(record: Record, close: list[Row]) -> tuple[Row, str]:
	standard = standard_of(record)
	timed = [row for row in close if row.timing]
	sized = [row for row in close if not math.isnan(row.size_mb)]
	if not timed:
		if len(close) == 1 or not sized:
			best = min(close, key=standard.loss)
			return best, f"{quoted(best)} stays close to the reference: {standard.quality(best)}."
		smallest = min(row.size_mb for row in sized)
		small = [row for row in sized if row.size_mb <= _SAME_SIZE * smallest]
		best = min(small, key=standard.loss)
		claim = "is the smallest variant that stays close to the reference"
		if len(small) > 1:
			claim = f"stays close to the reference, and is the most accurate of the {len(small)} smallest that do"
		size = f"{best.size_mb:.3g} MB"
		if best.size_mb >= record.rows[REFERENCE].size_mb:
			size += " (no smaller than the reference)"
		return best, f"{quoted(best)} {claim}: {size}, {standard.quality(best)}."
	best, claim = _fastest(record, timed)
	timing = best.timings[0]
	ratio = Interval(*timing.speedup) if timing.speedup else None
	if ratio and is_known(ratio, timing) and ratio.high < 1 / (1 + RESOLUTION):
		claim = "stays close to the reference, but gains no speed here"
	return best, f"{quoted(best)} {claim}: {_speed(record, best)}, {standard.quality(best)}."


def _fastest(record: Record, timed: list[Row]) -> tuple[Row, str]:
	"""The most accurate of the rows that are not shown to be slower, and what can be said of it."""
	first = min((row.timings[0] for row in timed), key=lambda timing: timing.median.middle)
	ratios = {row.name: speedup(first, row.timings[0]) for row in timed}
	known = {row.name: is_known(ratios[row.name], first, row.timings[0]) for row in timed}
	rivals = [row for row in timed if not (known[row.name] and differs(ratios[row.name]))]
	best = min(rivals, key=standard_of(record).loss)
	others = ", ".join(quoted(row) for row in rivals if row is not best)
	if len(timed) == 1:
		return best, "stays close to the reference"
	if not others:
		return best, "is the fastest variant that stays close to the reference"
	if all(known[row.name] for row in rivals):
		return best, f"is as fast as {others}, within noise, and at least as accurate"
	return best, f"stays close to the reference, and its speed against {others} is not known"


def _speed(record: Record, row: Row) -> str:
	timing = row.timings[0]
	text = f"{timing.median.middle:.3g} ms at batch {timing.batch}"
	if not timing.speedup:
		return text
	ratio, reference = Interval(*timing.speedup), record.rows[REFERENCE]
	if not is_known(ratio, timing):
		change = "these runs are too few or too noisy to compare with"
	elif not differs(ratio):
		change = "the same, within noise, as"
	elif ratio.middle > 1:
		change = f"{ratio.middle:.3g}× faster than"
	else:
		change = f"{1 / ratio.middle:.3g}× slower than"
	where = "" if reference.device == row.device else f" on {reference.device}"
	return f"{text} ({change} the reference{where})"
