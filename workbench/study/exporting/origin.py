"""What an export says of where it came from."""

from collections.abc import Sequence
from typing import Any

from workbench import engines
from workbench.engines import Variant
from workbench.evaluation.evaluation import Evaluation
from workbench.precision import needs_calibration

from .trial import Trial


def origin(evaluation: Evaluation, variant: Variant, effective: str, trials: Sequence[Trial]) -> dict[str, Any]:
	"""JSON data. It holds no folder's name, as the file may go to anyone."""
	model, samples = evaluation.model, evaluation.calibration
	settings = {key: value for key, value in variant.to_dict().items() if key != "cache_file"}
	calibration = {
		"samples": len(samples),
		"synthetic": samples.synthetic,
		"fingerprint": samples.fingerprint,
	}
	used_samples = variant.recipe.guards_rest or needs_calibration(model, variant.recipe)
	runtimes = (
		{"library": trial.reader.library, "settings": trial.reader.settings} for trial in trials if trial.agrees
	)
	return {
		"source": {
			"name": model.name,
			"files": [file.name for file in model.files],
			"fingerprint": model.fingerprint,
		},
		"plan": settings | {"effective": effective},
		"calibration": calibration if used_samples else None,
		"versions": engines.describe_machine(),
		"runtime": next(runtimes, None),
		"checks": list(map(str, trials)),
	}
