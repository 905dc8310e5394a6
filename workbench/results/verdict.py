"""What a study found, in plain words."""

import math

from workbench.results.record import REFERENCE, Record, Row
from workbench.results.tables import equally_fast
from workbench.timing.rounds import RESOLUTION, Interval, differs

#: A variant is "close" with at most this error, and at most this share of its answers changed.
CLOSE_ERROR = 0.05
CLOSE_CHANGED = 0.02
_BROKEN_ERROR = 0.5
_SAME_SIZE = 1.1
_TOO_NOISY = 1.5
_MOST_WARNINGS = 3


def verdict(record: Record) -> list[str]:
    """A few sentences, the recommendation first."""
    close = [row for row in record.measured if is_close(row)]
    far = [row for row in record.measured if not is_close(row)]
    far.sort(key=lambda row: -row.scores.error)
    sentences = [_recommendation(record, close)] if close else []
    if not record.measured:
        sentences.append("No variant has run.")
    elif not close:
        sentences.append("No variant stays close to the reference.")
    sentences += [_warning(row) for row in far[:_MOST_WARNINGS]]
    if others := far[_MOST_WARNINGS:]:
        sentences.append(f"Also not close: {', '.join(map(_name, others))}.")
    if record.measured:
        sentences.append(
            f"(Close means an error up to {CLOSE_ERROR:g}, and up to {CLOSE_CHANGED:.0%} of "
            "answers changed.)"
        )
    if far and far[0].backend != "torch":
        sentences.append(f"study.blame({far[0].name!r}) names the layers at fault.")
    for status, words in (("failed", "Failed"), ("unavailable", "Not available here")):
        if names := [_name(row) for row in record.rows.values() if row.status == status]:
            sentences.append(f"{words}: {', '.join(names)} (the notes say why).")
    if record.data.synthetic:
        sentences.append("The data is synthetic, so errors on real data may differ widely.")
    return sentences


def is_close(row: Row) -> bool:
    return row.scores.error <= CLOSE_ERROR and _changed(row) <= CLOSE_CHANGED + 1e-9


def _changed(row: Row) -> float:
    overall = row.scores.overall
    return 1 - min(overall.get("top1_agreement", 1), overall.get("agreement", 1))


def _recommendation(record: Record, close: list[Row]) -> str:
    timed = [row for row in close if row.timing]
    sized = [row for row in close if not math.isnan(row.size_mb)]
    if not timed:
        if len(close) == 1 or not sized:
            best = min(close, key=lambda row: row.scores.error)
            return f"{_name(best)} stays close to the reference: {_quality(record, best)}."
        smallest = min(row.size_mb for row in sized)
        small = [row for row in sized if row.size_mb <= _SAME_SIZE * smallest]
        best = min(small, key=lambda row: row.scores.error)
        claim = (
            "smallest variant that stays" if len(small) == 1 else "most accurate small variant, and"
        )
        return (
            f"{_name(best)} is the {claim} close to the reference: "
            f"{best.size_mb:.3g} MB, {_quality(record, best)}."
        )
    fastest = min(timed, key=lambda row: row.timings[0].median.middle)
    tied = {fastest.name, *equally_fast(record, fastest, fastest.timings[0])}
    best = min((row for row in timed if row.name in tied), key=lambda row: row.scores.error)
    others = [_name(row) for row in timed if row.name in tied and row is not best]
    if len(timed) == 1:
        claim = "stays close to the reference"
    elif others:
        claim = f"is as fast as {', '.join(others)}, within noise, and at least as accurate"
    else:
        claim = "is the fastest variant that stays close to the reference"
    if best.timings[0].speedup and Interval(*best.timings[0].speedup).high < 1 / (1 + RESOLUTION):
        claim = "stays close to the reference, but gains no speed here"
    return f"{_name(best)} {claim}: {_speed(record, best)}, {_quality(record, best)}."


def _speed(record: Record, row: Row) -> str:
    timing = row.timings[0]
    text = f"{timing.median.middle:.3g} ms at batch {timing.batch}"
    if not timing.speedup:
        return text
    ratio, reference = Interval(*timing.speedup), record.rows[REFERENCE]
    if not differs(ratio):
        noisy = ratio.high > _TOO_NOISY * ratio.low
        change = "timed too noisily to tell from" if noisy else "the same, within noise, as"
    elif ratio.middle > 1:
        change = f"{ratio.middle:.3g}× faster than"
    else:
        change = f"{1 / ratio.middle:.3g}× slower than"
    where = "" if reference.device == row.device else f" on {reference.device}"
    return f"{text} ({change} the reference{where})"


def _quality(record: Record, row: Row) -> str:
    overall = row.scores.overall
    if "rel_error" not in overall:
        return f"{overall['agreement']:.1%} of the values agree"
    text = f"{_simulated(row)}error {overall['rel_error']:.2g}"
    if "accuracy" in overall:
        reference = record.rows[REFERENCE].scores.overall["accuracy"]
        text += f", accuracy {overall['accuracy']:.1%} against {reference:.1%}"
    return text


def _warning(row: Row) -> str:
    overall = row.scores.overall
    if overall.get("nonfinite"):
        return f"{_name(row)} breaks the model: it gives NaN or infinity."
    if math.isinf(row.scores.error) or "rel_error" not in overall:
        return " ".join([f"{_name(row)} differs from the reference.", *row.scores.findings])
    changed = f", and {_changed(row):.1%} of its answers change" if _changed(row) else ""
    verb = "breaks the model" if row.scores.error > _BROKEN_ERROR else "drifts"
    return f"{_name(row)} {verb}: its {_simulated(row)}error is {row.scores.error:.2g}{changed}."


def _name(row: Row) -> str:
    """A name of the user's own needs quotes to be read as one."""
    return row.name if ":" in row.name and " " not in row.name else f"'{row.name}'"


def _simulated(row: Row) -> str:
    return "simulated " if row.backend == "sim" else ""
