"""Which layers are to blame for a variant's error, which plan repairs it, and why it is slow."""

from .blame import find_blame
from .budget import Budget
from .inspection import inspect_layer
from .layers import analyse_layers, group_by_module
from .rest import notes_on_rest
from .slowness import explain_slowness
from .tuning import search_plan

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
