"""A layer that a target cannot build takes the format of the rest, and is counted so."""

import pytest

import workbench as wb
from tests.graphs import mlp, model_from_text
from tests.precision.helpers import conv_net, normal, plan_of
from workbench.engines.tensorrt.target import TensorRTTarget, WithoutInt8Convolutions
from workbench.errors import BuildError
from workbench.precision import Target


def convolution(shape, groups=1):
	channels = shape[1] * groups
	text = f"g (float[N,{channels},8,8] x) => (float[N,C,H,W] y) {{ y = Conv<group={groups}>(x, w) }}"
	return model_from_text(text, w=normal(*shape)), {"x": normal(2, channels, 8, 8)}


@pytest.mark.parametrize(
	("shape", "groups", "expected"),
	[
		((32, 16, 5, 5), 1, "fp8"),
		((32, 3, 3, 3), 1, "fp16"),
		((24, 16, 3, 3), 1, "fp16"),
		((32, 16, 7, 7), 1, "fp16"),
		((32, 16, 3, 3), 2, "fp16"),
	],
)
def test_which_convolutions_tensorrt_runs_in_fp8(shape, groups, expected):
	model, feeds = convolution(shape, groups)
	plan = plan_of(model, "fp8", feeds, TensorRTTarget())
	assert plan.formats == {"y": expected}
	assert any("multiples of 16" in note for note in plan.notes) == (expected == "fp16")
	assert plan_of(model, "fp8", feeds, Target()).formats == {"y": "fp8"}


def test_tensorrt_rtx_leaves_int8_convolutions_in_the_rest_and_counts_them_out():
	model, feeds = conv_net()
	rtx = WithoutInt8Convolutions("It has no int8 convolution.")
	plan = plan_of(model, "int8", feeds, rtx, rest="bf16")
	assert plan.summary == "int8 (1 of 4 layers), rest bf16"
	assert "Left in bf16: 'stem', 'inner', 'branch'." in plan.notes[0]
	assert plan_of(model, "int8", feeds, TensorRTTarget()).summary.startswith("int8 (4 of 4")
	asked = plan_of(model, "fp16", feeds, rtx, keep={"inner": "int8"})
	assert "no int8 convolution" in asked.notes[0]


def test_a_row_with_no_layer_left_fails_with_the_rule():
	model, feeds = convolution((8, 3, 3, 3))
	table = wb.compare(model, ["sim:fp8"], data=feeds, latency=False, progress=False).table()
	assert table.status["sim:fp8"] == "failed"
	assert "no layer to quantize" in table.note["sim:fp8"]
	assert "multiples of 16" in table.note["sim:fp8"]


def test_one_layer_left_is_enough_even_if_the_user_keeps_it():
	assert wb.build(mlp(), "sim:int4").info.effective == "simulated int4 (1 of 2 layers), rest fp16"
	with pytest.raises(BuildError, match="multiple of 64"):
		wb.build(convolution((8, 3, 3, 3))[0], "sim:int4")
	kept = wb.build(mlp(), wb.Variant("sim", "int4", keep=["logits"]))
	assert kept.info.effective.endswith("no layer quantized")
