"""The causes of a variant's error, ranked by the harm that each does alone."""

import math
from dataclasses import replace
from functools import partial

import pandas as pd

from workbench.data import derive_profile
from workbench.engines import Variant
from workbench.evaluation.evaluation import Evaluation, runner
from workbench.evaluation.hearing import Damage, damage
from workbench.evaluation.pair import Pair
from workbench.names import some_of
from workbench.progress import Progress, ignore

from .causes import Examiner
from .findings import (
	HARMLESS,
	Finding,
	figure,
	notes_on_the_left_out,
	table_of_causes,
)
from .layers import measure_layers
from .other.blame import blame_differences
from .other.two_graphs import TwoGraphs
from .scan import Scan, find_regions, scan_samples, telling_samples
from .subject import Subject
from .suspects import Bench, Suspect
from .workload import in_parallel

_MOST_CAUSES = 20
_MOST_REPAIRS_TRIED = 8
#: A group of nodes is not split if its effect is below this share of the whole error.
_NEGLIGIBLE = 0.05
_WORTH_SAYING = 0.85
#: Two errors disagree from this ratio, if the larger is above float32's own noise.
_DISAGREE, _FLOAT32_NOISE = 3.0, 1e-5


def find_blame(evaluation: Evaluation, variant: Variant, progress: Progress = ignore) -> pd.DataFrame:
	if variant.model:
		return blame_differences(TwoGraphs(evaluation, variant, progress))
	subject = Subject(evaluation, variant, progress)
	mixer = subject.mixer
	scan = scan_samples(subject, evaluation.samples)
	regions = find_regions(subject, scan)
	samples = evaluation.samples.take(telling_samples(subject, scan, regions))
	bench = Bench(subject, samples, partial(damage, evaluation.jury))
	whole = bench.damage(mixer.whole)
	total, bench.weigh = whole.effect, partial(_weight, whole)
	suspects = bench.rank_quantized(mixer)
	suspects += bench.rank_rounding(mixer, regions, _NEGLIGIBLE * min(total, 1))
	findings, left_out = _explain(bench, scan, sorted(suspects))
	notes = [
		f"Each cause is alone in low precision, simulated on {len(samples):,} of the "
		f"{len(evaluation.samples):,} samples, the worst among them. Its harm is "
		f"{evaluation.jury.info.harm_is}, and its effect is the relative error at the outputs. "
		f"All causes together give a harm of {figure(whole.harm)} and an effect of "
		f"{figure(total)}.",
		*left_out,
		*_on_running_sums(bench, total),
		*_infinities_of_the_model(subject, scan),
		*subject.caveats,
	]
	repairs = _try_repairs(bench, findings, total)
	explained = math.hypot(*(suspect.effect for suspect in suspects))
	if _disagree(total, explained):
		findings.append(_interaction(subject, whole, explained))
	if not subject.simulated:
		notes += _check_on_engine(bench, findings, total)
	findings.sort(key=lambda finding: finding.rank)
	rows = [_row(subject, one, repairs.get(one.positions, math.nan)) for one in findings]
	return table_of_causes(rows, notes)


def _weight(whole: Damage, part: Damage) -> float:
	"""The larger of its shares of the error and of the damage to the answers, as an error."""
	comparable = all(0 < size < math.inf for size in (whole.effect, whole.signal))
	return max(part.effect, part.signal * (whole.effect / whole.signal if comparable else 1))


def _disagree(larger: float, smaller: float) -> bool:
	return larger > max(_DISAGREE * smaller, _FLOAT32_NOISE)


def _explain(bench: Bench, scan: Scan, suspects: list[Suspect]) -> tuple[list[Finding], list[str]]:
	"""Examine the largest suspects and every overflow, and say what is left."""
	examiner = Examiner(bench, scan, suspects)
	chosen = [
		suspect
		for rank, suspect in enumerate(suspects)
		if (rank < _MOST_CAUSES and suspect.effect) or examiner.overflowing(suspect.region)
	]
	findings: list[Finding] = []
	for done, found in enumerate(in_parallel(examiner.examine, chosen), 1):
		bench.subject.progress("explaining the causes", done / len(chosen))
		cause = chosen[done - 1].damage
		findings += [
			one if one.cause == HARMLESS else replace(one, harm=cause.harm, signal=cause.signal) for one in found
		]
	rest = [one.effect for one in suspects if one.effect and one not in chosen]
	return findings, notes_on_the_left_out(rest)


def _try_repairs(bench: Bench, findings: list[Finding], total: float) -> dict[tuple, float]:
	"""The error with each of the first causes held in fp32, and all else as it is."""
	mixer = bench.subject.mixer
	harmful = sorted((one for one in findings if one.cause != HARMLESS), key=lambda f: f.rank)
	kept = list(dict.fromkeys(one.positions for one in harmful))[:_MOST_REPAIRS_TRIED]
	mixes = (mixer.mix(set(mixer.rounding) - set(at), mixer.quantizing.keys() - at) for at in kept)
	repairs = dict(zip(kept, in_parallel(bench.effect, mixes), strict=True))
	for finding in harmful:
		if math.isinf(finding.effect) and not math.isinf(total):
			finding.explanation += " Another fault hides this one now; alone it breaks the output."
		elif math.isinf(repairs.get(finding.positions, 0)) and not math.isinf(total):
			finding.explanation += " Repairing only this uncovers a fault that breaks the output."
	return repairs


def _on_running_sums(bench: Bench, total: float) -> list[str]:
	mixer = bench.subject.mixer
	if not mixer.running_sums or not 0 < total < math.inf:
		return []
	wide = bench.effect(mixer.with_options(accumulate="fp32").whole)
	note = (
		"Convolutions and matrix products add up their terms in fp16, as on TensorRT. "
		f"With accumulate='fp32', all causes together have an effect of {figure(wide)}."
	)
	return [note] * (wide < _WORTH_SAYING * total)


def _worst_step(subject: Subject, table: pd.DataFrame, scores: pd.Series) -> int:
	by_node = dict(zip(table["node"], scores.fillna(-1), strict=True))
	layers = subject.program.layers
	steady = [at for at, layer in enumerate(layers) if not layer.op.startswith("Random")]
	return max(steady, key=lambda at: by_node[layers[at].name])


def _interaction(subject: Subject, whole: Damage, explained: float) -> Finding:
	table = measure_layers(subject, simulate=True).table
	error = table["error"].clip(upper=1e30)
	at = _worst_step(subject, table, error - error.cummax().ffill().shift(fill_value=0))
	text = (
		f"Errors that are small alone ({figure(explained)} in all) add up, and together "
		f"they change the result of {subject.label(at)}."
	)
	return Finding(at, (at,), "accumulation", whole.effect, text, whole.harm, whole.signal)


def _check_on_engine(bench: Bench, findings: list[Finding], simulated: float) -> list[str]:
	"""Effects are simulated, so hold their total against the real engine's error."""
	subject, batches = bench.subject, bench.trials.batches
	model, name = subject.evaluation.model, subject.variant.name
	with subject.build(subject.variant) as engine:
		# The study's engine may refuse a batch of another size.
		fits = not engine.profiles or all(subject.fits(engine, batch) for batch in batches)
		outputs = list(map(runner(engine), batches)) if fits else []
	if not fits:
		profile = derive_profile(model, (batch.feeds for batch in batches))
		with subject.build(subject.variant.replace(profiles=profile)) as engine:
			outputs = list(map(runner(engine), batches))
	found = bench.assess(list(map(Pair, batches, outputs, bench.exact)))
	real = found.effect
	note = f"On the same samples, {name} itself has an error of {figure(real)}."
	if _disagree(simulated, real):
		note += (
			" It computes parts of the plan in a wider format than was asked, so it escapes some "
			"of these causes. Another back end may not."
		)
		for index, finding in enumerate(findings):
			if finding.cause != HARMLESS and _disagree(finding.effect, real):
				text = f"In simulation only ({name} has {figure(real)}): {finding.explanation}"
				findings[index] = replace(finding, explanation=text)
	elif _disagree(real, simulated):
		table = measure_layers(subject).table
		at = _worst_step(subject, table, table["own_error"])
		text = (
			f"{name} has an error of {figure(real)}, and its formats explain {figure(simulated)}. "
			f"The rest comes from its own kernels, which err most in {subject.label(at)}."
		)
		findings.append(Finding(at, (at,), "back end", real, text, found.harm, found.signal))
	return [note]


def _infinities_of_the_model(subject: Subject, scan: Scan) -> list[str]:
	"""Where an infinity first appears in fp32 too, as from Log(0)."""
	infinite = {name for name, spread in scan.spreads.items() if spread.nonfinite}
	labels = [
		subject.label(at)
		for at, step in enumerate(subject.exact)
		if not infinite.isdisjoint(step.outputs) and infinite.isdisjoint(step.inputs)
	]
	if not labels:
		return []
	return [f"The infinities in {some_of(labels)} are harmless: the model makes them in fp32 too."]


def _row(subject: Subject, finding: Finding, if_fixed: float) -> list[object]:
	layer = subject.program.layers[finding.at]
	nodes = [name for at in finding.positions for name in subject.mixer.keepable(at)]
	where = [layer.name, layer.module, layer.op]
	figures = [finding.harm, finding.effect, if_fixed]
	return [*where, finding.cause, *figures, finding.explanation, nodes]
