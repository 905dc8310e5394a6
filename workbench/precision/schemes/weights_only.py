"""Integer weights, which are widened again for a product with float inputs."""

import onnx_ir as ir

from workbench.precision.formats import integer

from .scheme import Scheme


class Int4(Scheme):
	grid = integer("int4", ir.DataType.INT4)
	aliases = ("i4", "w4", "w4a16")
	meaning = "4-bit weights"
	block, other_blocks = 64, (16, 32, 128, 256)
	opset = 21


class W8(Scheme):
	grid = integer("w8", ir.DataType.INT8)
	aliases = ("w8a16", "int8-weights")
	meaning = "8-bit weights"
