"""Each operator that changed between opsets gives what it gave before the opset was raised."""

import numpy as np
import pytest

from tests.graphs import model_from_text
from tests.precision.helpers import checked, first, normal
from workbench.engines import open_graph
from workbench.errors import ModelError
from workbench.models import load_model
from workbench.precision.editor import Editor
from workbench.precision.opsets import raise_opset

WEIGHTS = {
	"up": np.array([1, 1, 2, 1.5], "f"),
	"down": np.array([1, 1, 0.6, 0.5], "f"),
	"none": np.zeros(0, "f"),
	"four": np.array([1, 2, 3, 4], "f"),
	"two": np.array([0.5, 2], "f"),
	"places": np.zeros((1, 4, 6, 6), np.int64),
	"grid": normal(1, 3, 3, 2, deviation=0.5),
	"boxes": np.array([[0.5, 1, 4, 5]], "f"),
	"image": np.array([0]),
	"complex": np.array([1, 4, 18, 2]),
}
CHANGED = [
	(7, "y = BatchNormalization<spatial=1>(x, four, four, four, four)"),
	(7, "y = Upsample<scales=[1.0, 1.0, 2.0, 3.0]>(x)"),
	(9, 'y = Upsample<mode="linear">(x, up)'),
	(9, "y = Upsample(x, up)"),
	(9, "y, mask = Dropout<ratio=0.3>(x)"),
	(9, "y = Slice<starts=[1], ends=[3], axes=[2]>(x)"),
	(9, "y, order = TopK<k=2>(x)"),
	(9, "y = Clip<max=0.5>(x)"),
	(9, "y = Clip<min=-0.5, max=0.5>(x)"),
	(9, "y = Pad<pads=[0,0,1,1,0,0,2,2], value=1.5>(x)"),
	(9, "y = Scatter(x, places, x)"),
	(10, "y = Resize(x, down)"),
	(10, 'y = Resize<mode="linear">(x, up)'),
	(
		11,
		'y = Resize<coordinate_transformation_mode="tf_half_pixel_for_nn", nearest_mode="floor">(x, none, up)',
	),
	(11, "y = Softmax(x)"),
	(11, "y = Softmax<axis=3>(x)"),
	(11, "a = LogSoftmax<axis=2>(x)\n y = Add(a, a)"),
	(11, "a = Squeeze<axes=[0]>(x)\n y = Unsqueeze<axes=[3]>(a)"),
	(11, "y = ReduceSum<axes=[1]>(x)"),
	(11, "a, y = Split<axis=1, split=[1, 3]>(x)"),
	(11, "y = RoiAlign<output_height=2, output_width=2>(x, boxes, image)"),
	(13, "a, y = Split<axis=1>(x)"),
	(13, "a = ReduceMean<axes=[2, 3]>(x)\n y = ReduceMax(a)"),
	(16, 'y = GridSample<mode="bicubic">(x, grid)'),
	(17, "a = Reshape(x, complex)\n y = DFT(a)"),
	(18, "y = GroupNormalization<num_groups=2>(x, two, two)"),
]


def model_of(opset, body):
	text = f"g (float[1,4,6,6] x) => (float[?,?,?,?] y) {{ {body} }}"
	return load_model(model_from_text(text, opset, **WEIGHTS))


@pytest.mark.parametrize("target", [19, 21])
@pytest.mark.parametrize(("opset", "body"), CHANGED)
def test_raising_the_opset_changes_no_value_and_no_name(opset, body, target):
	model, feeds = model_of(opset, body), {"x": normal(1, 4, 6, 6)}
	raised = model.graph()
	raise_opset(raised, target, Editor(raised))
	if "GroupNormalization" not in body or target > 20:  # the checker rejects its first version
		checked(raised)
	assert {node.name for node in model.graph().graph} <= {node.name for node in raised.graph}
	expected = open_graph(model.graph())(feeds)
	np.testing.assert_allclose(open_graph(raised)(feeds)["y"], first(expected), 1e-5, 1e-6)


def test_a_form_that_later_opsets_dropped_is_named():
	graph = model_of(7, "y = BatchNormalization<spatial=0>(x, x, x, x, x)").graph()
	with pytest.raises(ModelError, match=r"BatchNormalization \('y'\) cannot have spatial=0"):
		raise_opset(graph, 19, Editor(graph))
