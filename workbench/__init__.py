"""Compare a model across precisions and back ends, find the layers to blame, and fix them."""

import importlib
from typing import TYPE_CHECKING, Any

from workbench.errors import WorkbenchError

if TYPE_CHECKING:
	from workbench.cache import clear_cache
	from workbench.data import ImageFolder, Profile, Table
	from workbench.engines import Engine, Variant, load_engine
	from workbench.evaluation.task import Task
	from workbench.examples import list_examples
	from workbench.models import Model
	from workbench.study.combining import combine
	from workbench.study.comparing import compare, start
	from workbench.study.job import Job
	from workbench.study.loading import available, build, default_variants, load, preview_data
	from workbench.study.reopening import load_study
	from workbench.study.study import Study
	from workbench.widgets import Workbench

__version__ = "0.1.0"
__all__ = [
	"Engine",
	"ImageFolder",
	"Job",
	"Model",
	"Profile",
	"Study",
	"Table",
	"Task",
	"Variant",
	"Workbench",
	"WorkbenchError",
	"available",
	"build",
	"clear_cache",
	"combine",
	"compare",
	"default_variants",
	"list_examples",
	"load",
	"load_engine",
	"load_study",
	"preview_data",
	"start",
]

# Each name is imported when first used, so that `import workbench` costs almost nothing.
_HOMES = {
	"cache": ["clear_cache"],
	"data": ["ImageFolder", "Profile", "Table"],
	"engines": ["Engine", "Variant", "load_engine"],
	"evaluation.task": ["Task"],
	"examples": ["list_examples"],
	"models": ["Model"],
	"study.combining": ["combine"],
	"study.comparing": ["compare", "start"],
	"study.job": ["Job"],
	"study.loading": ["available", "build", "default_variants", "load", "preview_data"],
	"study.reopening": ["load_study"],
	"study.study": ["Study"],
	"widgets": ["Workbench"],
}


def __getattr__(name: str) -> Any:
	for home, names in _HOMES.items():
		if name in names:
			return getattr(importlib.import_module(f"workbench.{home}"), name)
	raise AttributeError(f"module 'workbench' has no attribute {name!r}")


def __dir__() -> list[str]:
	return __all__
