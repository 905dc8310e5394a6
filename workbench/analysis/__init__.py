"""Which layers are to blame for a variant's error, which plan repairs it, and why it is slow."""

from workbench.analysis.blame import find_blame
from workbench.analysis.budget import Budget
from workbench.analysis.inspection import inspect_layer
from workbench.analysis.layers import analyse_layers, group_by_module
from workbench.analysis.rest import notes_on_rest
from workbench.analysis.slowness import explain_slowness
from workbench.analysis.tuning import search_plan

__all__ = [
	"Budget",
	"analyse_layers",
	"explain_slowness",
	"find_blame",
	"group_by_module",
	"inspect_layer",
	"notes_on_rest",
	"search_plan",
]
