"""Number formats, per-node plans, and their lowering to typed and simulated graphs."""

from .calibration import Calibration, calibrate
from .formats import FORMATS, Format, parse_precision
from .lowering import LOWERING, lower_simulated, lower_typed
from .plan import Plan, make_plan, needs_calibration, why_nothing_is_left
from .preparing import prepare_plan
from .recipe import CALIBRATORS, Recipe, select_nodes
from .schemes import SCHEMES
from .target import Target
from .watching import OpenGraph

__all__ = [
	"CALIBRATORS",
	"FORMATS",
	"LOWERING",
	"SCHEMES",
	"Calibration",
	"Format",
	"OpenGraph",
	"Plan",
	"Recipe",
	"Target",
	"calibrate",
	"lower_simulated",
	"lower_typed",
	"make_plan",
	"needs_calibration",
	"parse_precision",
	"prepare_plan",
	"select_nodes",
	"why_nothing_is_left",
]
