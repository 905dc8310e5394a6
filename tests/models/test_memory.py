import sys

import numpy as np
import onnx
import psutil
import pytest

from workbench.engines import open_graph
from workbench.models import load_model, memory


@pytest.mark.skipif(sys.platform != "linux", reason="reads the process's memory maps")
def test_a_session_does_not_keep_the_snapshots_weights_in_memory_too(monkeypatch):
	weight = np.random.default_rng(0).standard_normal((1024, 1024), "f")
	proto = onnx.parser.parse_model(
		'<ir_version: 10, opset_import: ["": 20]> net (float[N,1024] x) => (float[N,1024] y) { y = MatMul(x, w) }'
	)
	proto.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
	model = load_model(proto)
	graph = model.graph()

	def resident():
		maps = psutil.Process().memory_maps()
		return sum(one.rss for one in maps if one.path.startswith(str(model.scratch.path)))

	monkeypatch.setattr(memory, "_lowest_bytes", 0)  # as if the model were large
	run = open_graph(graph)
	assert resident() == 0
	assert np.array_equal(graph.graph.initializers["w"].const_value.numpy(), weight)
	assert resident() >= weight.nbytes
	assert np.array_equal(run({"x": np.eye(2, 1024, dtype="f")})["y"], weight[:2])


def test_a_large_output_is_checked_to_its_last_value(tmp_path):
	torch = pytest.importorskip("torch")
	from workbench.errors import ModelError
	from workbench.models.pytorch.behaviour import check_example, keep_example

	values = torch.ones(3, 2**20)
	keep_example(tmp_path, [values], [values])
	check_example(tmp_path, lambda x: [x + 1e-5])
	for at in (0, -1):
		with pytest.raises(ModelError, match="other outputs"):
			check_example(tmp_path, lambda x, at=at: [x.index_put((torch.tensor(at),) * 2, x.sum())])
