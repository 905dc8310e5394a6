"""Whether a quantized variant is broken by the float format of its other nodes."""

from workbench import engines
from workbench.engines import Variant
from workbench.errors import BuildError, EngineError
from workbench.evaluation.evaluation import Evaluation, runner
from workbench.evaluation.tensor_errors import output_error
from workbench.precision import FORMATS

from .findings import figure

#: Rounding to fp16 never does this much; leaving its range does.
_WRECKED = 0.2


def notes_on_rest(evaluation: Evaluation, variant: Variant, error: float) -> list[str]:
	"""`error` is the variant's own. If it is large, fp16 alone is tried on the first batch."""
	recipe = variant.recipe
	if not FORMATS[recipe.precision].quantized or recipe.rest != "fp16" or variant.model:
		return []
	# A back end with no graph rounds in other places.
	if not error > _WRECKED or not engines.BACKENDS[variant.backend].has_graph:
		return []
	formats = variant.recipe.kept.items()
	kept = {pattern: "fp16" if FORMATS[name].quantized else name for pattern, name in formats}
	guarded = engines.plan_for(evaluation.model, variant, evaluation.calibration).at_risk
	kept |= {f"node:{node}": "fp32" for node in guarded}
	try:
		with engines.build_engine(evaluation.model, Variant("sim", "fp16", keep=kept)) as engine:
			alone = output_error([next(evaluation.pairs(runner(engine)))])
	except (BuildError, EngineError):  # an operator that only the variant's own runtime has
		return []
	note = (
		f"With nothing quantized, fp16 alone gives a simulated error of {figure(alone)}, so this "
		f"row says little about {variant.precision}. Try rest='bf16' or rest='fp32'."
	)
	return [note] * (alone > _WRECKED)
