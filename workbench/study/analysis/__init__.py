"""Which layers are to blame for a variant's error, and which plan repairs it."""

from workbench.study.analysis.blame import find_blame
from workbench.study.analysis.budget import Budget
from workbench.study.analysis.inspection import inspect_layer
from workbench.study.analysis.layers import analyse_layers, group_by_module
from workbench.study.analysis.tuning import search_plan

__all__ = [
    "Budget",
    "analyse_layers",
    "find_blame",
    "group_by_module",
    "inspect_layer",
    "search_plan",
]
