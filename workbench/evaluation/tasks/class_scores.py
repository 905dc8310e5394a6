"""Two sets of scores over classes, row by row: the choices, and how far apart they are."""

import math

import numpy as np

from workbench.data.distance import as_floats, error_ratio
from workbench.evaluation.vocabulary import NO_ANSWER

from .judge import Tally, per_sample

TOP_K = 5
#: Temporaries of this many values stay in the processor's cache.
_PIECE_VALUES = 2**17
_STEP_BELOW_ONE = 2.0**-24
_SUMS = ("divergence", "top_k", "centred_error", "centred_exact", "loss")


def compare_scores(
	got: np.ndarray,
	expected: np.ndarray,
	real: np.ndarray,
	*,
	probabilities: bool,
	detailed: bool,
	targets: np.ndarray | None = None,
) -> dict[str, np.ndarray]:
	"""Figures for each `real` row of scores, whose last axis is the classes; 0 for the others.

	`before` and `after` are the choices, `divergence` is KL(reference ‖ variant) in nats, and
	`loss` is the variant's negative log-likelihood of those `targets` that are not negative.
	"""
	found = {name: np.zeros(real.shape) for name in _SUMS}
	found |= {name: np.zeros(real.shape, np.int64) for name in ("before", "after")}
	positions, step = np.nonzero(real), max(_PIECE_VALUES // expected.shape[-1], 1)
	for start in range(0, len(positions[0]), step):
		at = tuple(axis[start : start + step] for axis in positions)
		exact = as_floats(expected[at])
		ours = exact if got is expected else as_floats(got[at])
		with np.errstate(all="ignore"):
			piece = _choices(ours, exact, detailed)
			if probabilities:
				ours, exact = _logarithm(ours), _logarithm(exact)
			if got is not expected:
				piece |= _distances(ours, exact)
			if targets is not None:
				chosen = np.take_along_axis(ours, targets[at].clip(0)[:, None], 1)[:, 0]
				loss = np.nan_to_num(_log_sum(ours) - chosen, nan=np.inf, posinf=np.inf)
				piece["loss"] = np.where(targets[at] >= 0, loss, 0)
		for name, values in piece.items():
			found[name][at] = values
	return found


def count_scores(tally: Tally, found: dict[str, np.ndarray], real: np.ndarray) -> None:
	tally.count(rows=per_sample(real), differing=per_sample(found["before"] != found["after"]))
	tally.count(**{name: per_sample(found[name]) for name in _SUMS})


def score_figures(tally: Tally, classes: int, probabilities: bool) -> dict[str, float]:
	if not tally["rows"].sum():
		return {}
	figures = {
		"top1_agreement": 1 - tally.ratio("differing", "rows"),
		"kl_divergence": tally.ratio("divergence", "rows"),
	}
	if not probabilities:
		figures["centred_error"] = centred_error(tally)
	if classes > TOP_K and tally.detailed:
		figures["top5_agreement"] = tally.ratio("top_k", "rows")
	return figures


def centred_error(tally: Tally) -> float:
	"""The relative error without the constant in each row, which a softmax ignores."""
	error = float(error_ratio(tally["centred_error"].sum(), tally["centred_exact"].sum()))
	return math.inf if math.isnan(error) else error


def sum_to_one(values: np.ndarray, axis: int) -> bool:
	values = as_floats(values)
	return bool((values >= 0).all() and np.allclose(values.sum(axis), 1, atol=1e-2))


def choices(scores: np.ndarray, axis: int = -1) -> np.ndarray:
	"""argmax would pick a NaN, and agree with class 0 by luck."""
	chosen = scores.argmax(axis, keepdims=True)
	broken = np.isnan(np.take_along_axis(scores, chosen, axis))
	return np.where(broken, NO_ANSWER, chosen).squeeze(axis)


def softmax(scores: np.ndarray) -> np.ndarray:
	with np.errstate(all="ignore"):
		return np.exp(scores - _log_sum(scores)[..., None])


def enlarged_probabilities(ours: np.ndarray, exact: np.ndarray, factor: float, axis: int | None) -> np.ndarray:
	"""With the error enlarged before the softmax along `axis`, or with none before the sigmoid.

	Near 0 or 1, a probability itself hardly moves until the answer turns.
	"""
	if axis is None:
		pairs = (np.stack([np.maximum(1 - p, _STEP_BELOW_ONE), p], -1) for p in (ours, exact))
		return enlarged_probabilities(next(pairs), next(pairs), factor, -1)[..., 1]
	ours, exact = (np.moveaxis(_logarithm(one), axis, -1) for one in (ours, exact))
	return np.moveaxis(softmax(exact + factor * (ours - exact)), -1, axis)


def _choices(ours: np.ndarray, exact: np.ndarray, detailed: bool) -> dict[str, np.ndarray]:
	found = {"before": choices(exact)}
	found["after"] = found["before"] if ours is exact else choices(ours)
	if ours is exact:
		found["top_k"] = np.ones(len(exact))
	elif detailed and exact.shape[1] > TOP_K:
		best, theirs = (np.argpartition(one, -TOP_K)[:, -TOP_K:] for one in (ours, exact))
		shared = (best[:, :, None] == theirs[:, None, :]).sum((1, 2)) / TOP_K
		found["top_k"] = shared * ((found["after"] >= 0) | (found["before"] < 0))
	return found


def _distances(ours: np.ndarray, exact: np.ndarray) -> dict[str, np.ndarray]:
	# With d the change in the scores less its expectation, KL = log E[exp d]. That form keeps
	# its digits in float32, where the difference of two logarithms would not.
	weights = np.exp(exact - exact.max(1, keepdims=True))
	weights /= weights.sum(1, keepdims=True)
	change = ours - exact
	found = {"centred_error": _centred_squares(change), "centred_exact": _centred_squares(exact)}
	change -= np.vecdot(weights, change)[:, None]
	excess = np.expm1(change)
	excess -= change
	found["divergence"] = np.log1p(np.vecdot(weights, excess), dtype=np.float64)
	hard = ~np.isfinite(sum(found.values()))
	if hard.any():
		for name, values in _with_infinities(ours[hard], exact[hard]).items():
			found[name][hard] = values
	return found


def _with_infinities(ours: np.ndarray, exact: np.ndarray) -> dict[str, np.ndarray]:
	"""For rows in which classes are ruled out, or the change is too large for an exponent."""
	ours, exact = (one.astype(np.float64) for one in (ours, exact))
	logs, exact_logs = (one - _log_sum(one)[:, None] for one in (ours, exact))
	weights = np.exp(exact_logs)
	possible, unknown = weights > 0, np.isnan(weights).any(1)
	divergence = np.where(possible, weights * (exact_logs - logs), 0).sum(1).clip(0)
	found = {"divergence": divergence}
	for name, values in (("centred_error", ours - exact), ("centred_exact", exact)):
		centre = np.where(possible, values, 0).sum(1, keepdims=True) / possible.sum(1)[:, None]
		found[name] = np.square(np.where(possible, values - centre, 0)).sum(1)
	return {
		name: np.where(unknown, 0, np.nan_to_num(values, nan=np.inf, posinf=np.inf)) for name, values in found.items()
	}


def _centred_squares(values: np.ndarray) -> np.ndarray:
	centred = values - values.mean(1, keepdims=True)
	return np.vecdot(centred, centred).astype(np.float64)


def _log_sum(scores: np.ndarray) -> np.ndarray:
	peak = scores.max(-1, keepdims=True)
	return peak[..., 0] + np.log(np.exp(scores - peak).sum(-1), dtype=np.float64)


def _logarithm(probabilities: np.ndarray) -> np.ndarray:
	"""A probability that rounds to zero is small, not impossible."""
	return np.log(np.maximum(probabilities, np.finfo(np.float32).tiny))
