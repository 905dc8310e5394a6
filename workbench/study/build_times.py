"""How long a cached engine took to build, since loading it again says nothing of that."""

from workbench import cache, engines
from workbench.engines import Variant
from workbench.evaluation.evaluation import Evaluation

_KIND = "build-times"


def key(evaluation: Evaluation, variant: Variant) -> str | None:
	"""None for a build that cannot be made ahead."""
	if variant.on_network or variant.cache_file or variant.model:
		return None
	if not engines.BACKENDS[variant.backend].builds_ahead():
		return None
	return cache.key(
		evaluation.model.fingerprint,
		variant.to_dict() | {"name": ""},
		variant.recipe.reads_samples and evaluation.calibration.fingerprint,
		[profile.to_dict() for profile in variant.profiles or evaluation.profiles],
		engines.runtime_identity(variant),
	)


def keep(key: str, seconds: float) -> None:
	cache.write(_KIND, key, repr(seconds).encode())


def recall(key: str) -> float | None:
	stored = cache.read(_KIND, key)
	return None if stored is None else float(stored)
