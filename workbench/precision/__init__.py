"""Number formats, per-node plans, and their lowering to typed and simulated graphs."""

from workbench.precision.calibration import Calibration, calibrate
from workbench.precision.formats import FORMATS, Format, parse_precision
from workbench.precision.lowering import LOWERING, lower_simulated, lower_typed
from workbench.precision.plan import Plan, make_plan, needs_calibration, why_nothing_is_left
from workbench.precision.preparing import prepare_plan
from workbench.precision.recipe import CALIBRATORS, Recipe, select_nodes
from workbench.precision.schemes import SCHEMES
from workbench.precision.target import Target
from workbench.precision.watching import OpenGraph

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
