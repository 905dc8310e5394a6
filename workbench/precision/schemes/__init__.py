"""The quantized formats, one a file. To add one, write its `Scheme` and list it here."""

from workbench.precision.formats import register

from .dynamic_int8 import DynamicInt8
from .eight_bit import Fp8, Int8
from .mxfp8 import Mxfp8
from .nvfp4 import Nvfp4
from .scheme import Scheme
from .weights_only import W8, Int4

SCHEMES: dict[str, Scheme] = {
	scheme.grid.name: scheme for scheme in (Int8(), Fp8(), Int4(), W8(), DynamicInt8(), Nvfp4(), Mxfp8())
}
for _scheme in SCHEMES.values():
	register(_scheme.grid, _scheme.aliases)

#: The formats by how their inputs are scaled. Kernels can hand on the codes of a static one.
STATIC, DYNAMIC, IN_BLOCKS = (
	tuple(name for name, scheme in SCHEMES.items() if scheme.inputs == kind) for kind in ("static", "dynamic", "blocks")
)
#: Those whose weights are 8-bit integers.
INT8_WEIGHTS = tuple(name for name, one in SCHEMES.items() if one.grid.dtype == Int8.grid.dtype)
#: The formats that need the ranges of their inputs, and so need samples.
CALIBRATED = tuple(name for name, scheme in SCHEMES.items() if scheme.needs_ranges)
