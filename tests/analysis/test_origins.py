"""An engine's layers are told in the source's nodes, whatever lowering has added or fused."""

import onnx
import onnx_ir as ir
import pytest

from tests.graphs import model_from_text
from tests.precision.helpers import normal, plan_of, typed
from workbench import load
from workbench.analysis.origins import Origins
from workbench.analysis.profiling import QUANTIZES, REORDERS, TimedLayer, describe_layer


def graph(body):
	text = f'<ir_version: 10, opset_import: ["": 23]> g (float[2,4,4] x) => (y) {{ {body} }}'
	return ir.from_proto(onnx.parser.parse_model(text))


SOURCE = """
    [q] q = MatMul(x, x)  [scores] s = MatMul(q, x)  [softmax] p = Softmax(s)
    [mix] m = MatMul(p, x)  [out] y = Gemm(m, x, x)
"""


@pytest.mark.parametrize("carrier", ["scores", "softmax", "mix"])
def test_fused_attention_holds_both_products_whichever_name_it_carries(carrier):
	lowered = f"""
        [q] q = MatMul(x, x)  ["q/fp8_q"] c = QuantizeLinear(q, x)
        [{carrier}] m = Attention(c, x, x)  [out] o = Gemm(m, x)  ["out/bias"] y = Add(o, x)
    """
	origins = Origins(graph(SOURCE), graph(lowered))
	fused = describe_layer(1, "kgen", [carrier], origins)
	assert (fused.nodes, set(fused.products)) == ({"scores", "softmax", "mix"}, {"scores", "mix"})
	quantizer = describe_layer(1, "kgen", ["q/fp8_q"], origins)
	assert (quantizer.conversion, set(quantizer.products)) == (QUANTIZES, {"scores", "mix"})
	assert describe_layer(1, "Add", ["out/bias"], origins) == TimedLayer(1, {"out"}, "", ("out",))


def test_the_rearranging_of_patches_is_charged_to_their_convolution():
	text = "g (float[N,3,8,8] x) => (float[N,4,2,2] y) { y = Conv<strides=[4,4]>(x, w) }"
	model = load(model_from_text(text, 13, w=normal(4, 3, 4, 4)))
	origins = Origins(model.graph(), ir.from_proto(typed(plan_of(model, "fp16"))))
	layer = describe_layer(1, "kgen", ["y/split", "y/moved"], origins)
	assert layer == TimedLayer(1, frozenset(), REORDERS, ("y",))
	assert describe_layer(1, "gemm", ["y"], origins).multiplies
