"""What a runtime can build, and how a plan must be written to run fast there."""

import onnx_ir as ir

from workbench.precision.layers import INT4_BLOCK, Layer

_INT4_RULE = f"int4 applies to matrix products whose inner size is a multiple of {INT4_BLOCK}."


class Target:
    """Any runtime that follows ONNX. Each back end refines it for its own."""

    #: Its INT8 kernels read and write integers, and each needs a Q/DQ pair of its own.
    integer_kernels = False
    #: Its fp16 products keep their running sums in fp16.
    sums_in_fp16 = False

    def why_not(self, layer: Layer, name: str) -> str | None:
        """The rule that keeps a layer from the quantized format `name`, as a sentence."""
        in_blocks = len(layer.shape) == 2 and layer.shape[layer.input_axis] % INT4_BLOCK == 0
        if name == "int4" and not in_blocks:
            return _INT4_RULE
        return None

    def lacks(self, op_type: str, name: str) -> bool:
        """Whether it has no form of an operator in a float format that ONNX allows."""
        return False

    def within(self, layer: Layer, name: str, rest: str) -> str:
        """The float type of a quantized layer's scales and operands."""
        return rest if name == "int4" else "fp32"

    def rewrites(self) -> list[ir.passes.InPlacePass]:
        """Changes to a typed graph that keep its values, and the names of its source's nodes."""
        return []
