"""The forms that ONNX Runtime's integer kernels need."""

import onnx_ir as ir

from workbench.precision import Recipe, Target
from workbench.precision.rewrites.dynamic_products import DynamicProducts
from workbench.precision.rewrites.evened_results import EvenedResults
from workbench.precision.rewrites.integer_products import IntegerProducts
from workbench.precision.rewrites.plain_products import PlainProducts


class IntegerKernels(Target):
	integer_kernels = True

	def __init__(self, asymmetric: bool = False) -> None:
		"""A simulation has no zero points, so that TensorRT too can take what it exports."""
		self.asymmetric = asymmetric

	def rewrites(self) -> list[ir.passes.InPlacePass]:
		return [PlainProducts(), DynamicProducts(), IntegerProducts(), EvenedResults()]


def has_integer_kernels(recipe: Recipe) -> bool:
	"""They read and write fp32."""
	return recipe.base in ("fp32", "tf32")
