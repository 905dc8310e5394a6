"""Which layers are to blame for a variant's error, and which plan repairs it."""

from workbench.analysis.blame import find_blame
from workbench.analysis.budget import Budget
from workbench.analysis.inspection import inspect_layer
from workbench.analysis.layers import analyse_layers, group_by_module
from workbench.analysis.rest import notes_on_rest
from workbench.analysis.tuning import search_plan

__all__ = [
    "Budget",
    "analyse_layers",
    "find_blame",
    "group_by_module",
    "inspect_layer",
    "notes_on_rest",
    "search_plan",
]
