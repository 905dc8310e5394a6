import glob

import pytest

from tests.graphs import mlp, root_of_square
from tests.precision.helpers import conv_net, matmul_net, plan_of
from workbench.errors import VariantError
from workbench.models import load_model
from workbench.precision import Recipe, make_plan, select_nodes


@pytest.fixture(scope="module")
def graph():
	proto = mlp()
	paths = ["block.1.dense", "block.1.act", "block.10.dense"]
	for node, name, path in zip(proto.graph.node, ["a[0]", "a0", "op:b"], paths, strict=True):
		node.name = name
		node.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=repr(["", path, "call"]))
	return load_model(proto).graph()


@pytest.mark.parametrize(
	("pattern", "expected"),
	[
		("Relu", {"a0"}),
		("op:*M*", {"op:b"}),
		("block.1", {"a[0]", "a0"}),
		("module:*.dense", {"a[0]", "op:b"}),
		("a[0]", {"a[0]"}),
		(f"node:{glob.escape('a[0]')}", {"a[0]"}),
		("node:op:b", {"op:b"}),
	],
)
def test_a_pattern_matches_operators_modules_and_node_names(graph, pattern, expected):
	assert select_nodes(graph, [pattern]) == expected


@pytest.mark.parametrize(
	("pattern", "message"),
	[("Rleu", "Did you mean 'Relu'"), ("dense", r"'\*dense\*'"), ("node:Relu", "matches no node")],
)
def test_a_pattern_that_matches_nothing_raises_and_suggests(graph, pattern, message):
	with pytest.raises(VariantError, match=message):
		select_nodes(graph, ["Gemm", pattern])


@pytest.mark.parametrize(
	("options", "message"),
	[
		({"calibrator": "percentlie"}, "Did you mean 'percentile'"),
		({"calibrator": "percentile:101"}, "up to 100"),
		({"rest": "int8"}, "Use fp16, bf16 or fp32"),
		({"smooth": 2}, "from 0 to 1"),
		({"smooth": float("nan")}, "from 0 to 1"),
		({"keep": [3]}, "not text"),
		({"keep": {"Relu": "fp17"}}, "Unknown precision"),
	],
)
def test_a_bad_option_is_named(options, message):
	with pytest.raises(VariantError, match=message):
		Recipe("int8", **options)


def test_recipes_that_mean_the_same_are_equal():
	assert len({Recipe("HALF", keep="Relu"), Recipe("fp16", keep=["Relu"])}) == 1


def test_keep_can_name_a_format_and_later_patterns_win():
	plan = plan_of(mlp(), "fp16", keep={"*": "bf16", "Relu": "fp32"})
	assert plan.formats == {"hidden": "bf16", "active": "fp32", "logits": "bf16"}


def test_only_weighted_layers_are_quantized_and_the_summary_counts_them():
	model, feeds = matmul_net()
	plan = plan_of(model, "int8", feeds, keep=["node:y"])
	assert [n for n, name in plan.formats.items() if name == "int8"] == ["query", "key", "up"]
	assert (plan.formats["scores"], plan.formats["y"]) == ("fp16", "fp32")
	assert plan.summary == "int8 (3 of 4 layers), rest fp16"


def test_a_plan_that_quantizes_nothing_says_so():
	plan = make_plan(load_model(root_of_square()), Recipe("int8"))
	assert plan.summary == "fp16, no layer quantized"
	assert "Nothing is quantized" in plan.notes[0]


def test_int4_names_the_layers_that_it_leaves_alone():
	plan = plan_of(conv_net()[0], "int4")
	assert plan.summary == "int4 (1 of 4 layers), rest fp16"
	assert "'stem'" in plan.notes[0]


def test_with_formats_gives_the_plan_that_keep_would_and_leaves_the_first_alone():
	model = load_model(mlp())
	plan = plan_of(model, "fp16")
	changed = plan.with_formats({"active": "fp32"})
	assert changed.formats == plan_of(model, "fp16", keep=["Relu"]).formats
	assert changed.formats != plan.formats
	assert plan.formats["active"] == "fp16"
	with pytest.raises(VariantError, match="Did you mean 'active'"):
		plan.with_formats({"activ": "fp32"})


def test_int8_without_calibration_asks_for_samples():
	with pytest.raises(VariantError, match="calibration="):
		make_plan(load_model(mlp()), Recipe("int8"))
