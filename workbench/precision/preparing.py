"""From a recipe to a plan, with all that it needs measured on samples."""

from workbench import cache
from workbench.data import Samples
from workbench.models import Model
from workbench.progress import Progress, ignore

from .calibration import Calibration, calibrate
from .fitting.fitter import fit_weights
from .plan import Plan, make_plan
from .recipe import Recipe
from .schemes import STATIC
from .smoothing import choose_smoothing
from .target import Target
from .watching import OpenGraph


def prepare_plan(
	model: Model,
	recipe: Recipe,
	samples: Samples,
	open_graph: OpenGraph,
	target: Target,
	progress: Progress = ignore,
	known: Calibration | None = None,
) -> Plan:
	"""`known` is the calibration of a plan with the same formats, and is added to."""
	calibration = known or calibrate(model, recipe, samples, open_graph, progress)
	plan = make_plan(model, recipe, calibration, target)
	for name in set(plan.formats.values()).intersection(STATIC) if recipe.smooths_itself else ():
		if name not in calibration.strengths:
			choose_smoothing(plan, name, samples, open_graph, progress)
	if plan.fitted_layers:
		key = cache.key(model.fingerprint, recipe.weights, recipe.precision)
		with cache.one_at_a_time("fits", key, lambda: progress("waiting for the weights", None)):
			fit_weights(plan, samples, open_graph, progress)
	return plan
