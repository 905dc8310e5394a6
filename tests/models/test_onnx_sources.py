import io
import pickle
import subprocess
import sys

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnx.reference import ReferenceEvaluator

from tests.graphs import mlp, model_from_text
from workbench.errors import FileError, ModelError
from workbench.models import load_model, module_path, onnx_source, save_onnx, storage

X = np.linspace(-1, 1, 48, dtype="f").reshape(3, 16)


def result(model, **feeds):
	return ReferenceEvaluator(ir.to_proto(model.graph())).run(None, feeds or {"x": X})[0]


def expected():
	return ReferenceEvaluator(mlp()).run(None, {"x": X})[0]


def save_with_external_weights(folder, location="weights.data"):
	folder.mkdir(exist_ok=True)
	onnx.save(mlp(), folder / "m.onnx", save_as_external_data=True, location=location)
	return folder / "m.onnx"


def point_weights_at(file, location):
	proto = onnx.load(file, load_external_data=False)
	for weight in proto.graph.initializer:
		for entry in weight.external_data:
			if entry.key == "location":
				entry.value = location
	file.write_bytes(proto.SerializeToString())


def test_every_form_of_one_model_has_one_fingerprint(tmp_path):
	content = mlp().SerializeToString()
	(tmp_path / "m.onnx").write_bytes(content)
	external = save_with_external_weights(tmp_path / "elsewhere")
	forms = [
		mlp(),
		content,
		io.BytesIO(content),
		ir.from_proto(mlp()),
		tmp_path / "m.onnx",
		external,
	]
	models = [load_model(form) for form in forms]
	assert len({model.fingerprint for model in models}) == 1
	assert load_model(mlp(seed=1)).fingerprint != models[0].fingerprint
	np.testing.assert_array_equal(result(models[-1]), expected())


def test_a_model_describes_itself():
	model = load_model(mlp())
	assert [(s.name, s.dtype, s.shape) for s in model.inputs] == [("x", np.float32, ("N", 16))]
	assert model.parameters == 16 * 64 + 64 + 64 * 10
	assert model.operators == {"Gemm": 1, "Relu": 1, "MatMul": 1}
	assert list(model.graph().graph.node("hidden").outputs[0].shape) == ["N", 64]


@pytest.mark.parametrize("typed", ["~/é dir/MODEL.ONNX", ' "~/é dir/MODEL.ONNX" ', "'~/é dir/MODEL.ONNX'"])
def test_a_path_loads_as_people_paste_it(tmp_path, monkeypatch, typed):
	monkeypatch.setenv("HOME", str(tmp_path))
	(tmp_path / "é dir").mkdir()
	(tmp_path / "é dir" / "MODEL.ONNX").write_bytes(mlp().SerializeToString())
	assert load_model(typed).name == "MODEL"


def test_later_edits_cannot_reach_a_model(tmp_path):
	file = save_with_external_weights(tmp_path)
	model = load_model(file)
	(tmp_path / "weights.data").write_bytes(b"")
	model.graph().graph.node("active").op_type = "Sigmoid"
	np.testing.assert_array_equal(result(pickle.loads(pickle.dumps(model))), expected())


def test_copies_of_a_graph_share_one_read_only_map_of_the_weights():
	model = load_model(mlp())
	first, second = (model.graph().graph.initializers["w1"].const_value.numpy() for _ in range(2))
	assert np.shares_memory(first, second) and not first.flags.writeable


def test_the_users_proto_is_unchanged():
	proto = mlp()
	proto.graph.node[0].name = ""
	before = proto.SerializeToString()
	load_model(proto)
	assert proto.SerializeToString() == before


def test_an_old_untidy_graph_is_normalised():
	proto = model_from_text(
		"g (float[-1,2] x, float[2] w) => (float[?,2] y){ y = Relu(b)\n b = Neg(a)\n a = Add(x, w) }",
		opset=9,
		w=np.array([1, -5], "f"),
	)
	proto.ir_version = 3
	for node, name in zip(proto.graph.node, ["same", "", "same"], strict=True):
		node.name = name
	model = load_model(proto)
	assert [(spec.name, spec.shape) for spec in model.inputs] == [("x", ("batch", 2))]
	assert model.outputs[0].shape == ("batch", 2)
	assert [node.name for node in model.graph().graph] == ["same", "Neg_1", "same_2"]
	assert model.graph().opset_imports[""] == 9
	onnx.checker.check_model(model.path, full_check=True)
	np.testing.assert_array_equal(result(model, x=np.zeros((1, 2), "f")), [[0, 5]])


def test_functions_are_inlined_and_subgraph_nodes_named():
	proto = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 20, "my": 1]>
        g (float[2] x, bool c) => (float[2] y) {
            y = If(c) <then_branch = a () => (float[2] t) { t = my.Twice(x) },
                       else_branch = b () => (float[2] e) { n = Neg(x)\n e = my.Twice(n) }>
        }
        <domain: "my", opset_import: ["": 20]> Twice (p) => (q) { q = Add(p, p) }""")
	model = load_model(proto)
	names = [node.name for node in model.graph().graph.all_nodes()]
	assert len(set(filter(None, names))) == 4 and not model.graph().functions
	np.testing.assert_array_equal(result(model, x=np.ones(2, "f"), c=np.array(False)), [-2, -2])


def test_types_are_known_after_onnx_runtimes_own_operators():
	proto = model_from_text("""g (float[2,4] x) => (float[2,4] y) {
        a = com.microsoft.QuickGelu(x)\n b = Relu(a)\n half = Cast<to=10>(b)
        c = com.microsoft.FastGelu(half)\n y = Cast<to=1>(c) }""")
	proto.opset_import.add(domain="com.microsoft", version=1)
	types = [node.outputs[0].dtype.name for node in load_model(proto).graph().graph]
	assert types == ["FLOAT", "FLOAT", "FLOAT16", "FLOAT16", "FLOAT"]


def test_packed_and_narrow_weights_survive_the_snapshot():
	proto = model_from_text(
		"g (float[64,64] x) => (float[64,64] y) { w = DequantizeLinear(q, s)\n y = Add(x, w) }",
		opset=21,
		q=(np.arange(4096).reshape(64, 64) % 15 - 7).astype(ir.DataType.INT4.numpy()),
		s=np.float32(0.5),
	)
	y = result(load_model(proto), x=np.zeros((64, 64), "f"))
	np.testing.assert_array_equal(y.ravel(), (np.arange(4096) % 15 - 7) / 2)


@pytest.mark.parametrize(
	("name", "path"),
	[
		("/encoder/layer.0/attention/self/query/MatMul", "encoder.layer.0.attention.self.query"),
		("/layer1/layer1.0/downsample/downsample.0/Conv", "layer1.0.downsample.0"),
		("/features/features.1/conv/conv.0/conv.0.0/Conv", "features.1.conv.0.0"),
		("model/dense_1/MatMul;model/dense_1/BiasAdd", "model.dense_1"),
		("/Relu", ""),
	],
)
def test_module_paths_are_recovered_from_node_names(name, path):
	proto = mlp()
	proto.graph.node[1].name = name
	assert module_path(load_model(proto).graph().graph[1]) == path


def test_module_paths_are_recovered_from_scopes_and_weights():
	proto = model_from_text("g (float[1,2] x) => (float[1,2] y) { a = Mul(x, w)\n y = Relu(a) }")
	proto.graph.node[0].input[1] = "head.scale.weight"
	proto.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(2, "f"), "head.scale.weight"))
	proto.graph.node[1].metadata_props.add(key="pkg.torch.onnx.name_scopes", value="['', 'head', 'head.act', 'relu']")
	assert list(map(module_path, load_model(proto).graph().graph)) == ["head.scale", "head.act"]
	proto.graph.node[1].metadata_props[0].value = "['_empty_nn_module_stack_from_metadata_hook', 'n']"
	assert module_path(load_model(proto).graph().graph[1]) == ""


@pytest.mark.parametrize(
	("content", "said"),
	[
		(b"", "empty"),
		(b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "Git LFS"),
		(b"\xef\xbb\xbf\n<!DOCTYPE html><html></html>", "HTML"),
		(b'\x10\0\0\0\0\0\0\0{"w":{}}', "safetensors.*load_state_dict"),
		(pickle.dumps({"w": [1.0]}), "state_dict"),
		(b"PK\x03\x04 and no more", "cut off"),
		(b"\x89HDF\r\n", "Keras"),
		(b"Entry not found", "not an ONNX model"),
	],
)
def test_a_file_that_is_no_model_is_called_what_it_is(tmp_path, content, said):
	(tmp_path / "m.onnx").write_bytes(content)
	with pytest.raises(ModelError, match=said):
		load_model(tmp_path / "m.onnx")


def test_a_file_cut_anywhere_is_called_cut_off():
	content = model_from_text("g (float[2] x) => (float[2] y) { y = Relu(x) }").SerializeToString()
	for length in range(1, len(content)):
		with pytest.raises(ModelError, match="cut off"):
			load_model(content[:length])


def test_damage_anywhere_gives_a_model_or_a_model_error():
	content = mlp(width=2, classes=2).SerializeToString()
	rng = np.random.default_rng(0)
	refused = 0
	for _ in range(400):
		damaged = bytearray(content)
		damaged[rng.integers(-90, 170)] = rng.integers(256)
		try:
			load_model(damaged)
		except ModelError:
			refused += 1
	assert refused > 100


def test_a_missing_file_suggests_its_neighbour(tmp_path):
	(tmp_path / "resnet.onnx").touch()
	with pytest.raises(ModelError, match=r"Did you mean 'resnet\.onnx'"):
		load_model(tmp_path / "resnt.onnx")
	with pytest.raises(ModelError, match=r"folder.*resnet\.onnx"):
		load_model(tmp_path)


def test_a_graph_that_reads_nothing_or_text_is_refused():
	with pytest.raises(ModelError, match="'ghost'"):
		load_model(model_from_text("g (float[2] x) => (float[2] y) { y = Add(x, ghost) }"))
	with pytest.raises(ModelError, match="only tensors of numbers"):
		load_model(model_from_text("g (string[2] x) => (string[2] y) { y = Identity(x) }"))


def test_missing_or_short_weights_are_named(tmp_path):
	file = save_with_external_weights(tmp_path)
	with pytest.raises(ModelError, match="Pass the path"):
		load_model(file.read_bytes())
	(tmp_path / "weights.data").write_bytes(bytes(100))
	with pytest.raises(ModelError, match=r"weights\.data.*cut off"):
		load_model(file)
	(tmp_path / "weights.data").unlink()
	with pytest.raises(ModelError, match=r"weights\.data' is missing"):
		load_model(file)


@pytest.mark.parametrize("way", ["parent", "absolute", "link", "linked folder"])
def test_weights_cannot_come_from_outside_the_folder(tmp_path, way):
	file = save_with_external_weights(tmp_path / "model")
	outside = (file.parent / "weights.data").rename(tmp_path / "outside")
	(file.parent / "link").symlink_to(outside)
	(file.parent / "up").symlink_to(tmp_path)
	ways = {"parent": "../outside", "absolute": str(outside), "linked folder": "up/outside"}
	point_weights_at(file, ways.get(way, way))
	with pytest.raises(ModelError, match="outside the model's folder"):
		load_model(file)


def test_the_links_of_a_hugging_face_cache_are_followed(tmp_path):
	save_with_external_weights(tmp_path / "blobs")
	(tmp_path / "snapshot").mkdir()
	for name, blob in {"m.onnx": "aa", "weights.data": "bb"}.items():
		(tmp_path / "snapshot" / name).symlink_to((tmp_path / "blobs" / name).rename(tmp_path / "blobs" / blob))
	np.testing.assert_array_equal(result(load_model(tmp_path / "snapshot" / "m.onnx")), expected())


def test_sizes_past_the_limits_are_refused_before_they_are_read(tmp_path):
	with (tmp_path / "huge.onnx").open("wb") as sparse:
		sparse.write(b"\x08\x0a")
		sparse.truncate(onnx_source.MAX_ONNX_BYTES + 1)
	with pytest.raises(ModelError, match="ends at 2 GiB"):
		load_model(tmp_path / "huge.onnx")
	proto = mlp()
	proto.graph.initializer[0].dims[:] = [2**20, 2**20]
	with pytest.raises(ModelError, match="limit is 64 GiB"):
		load_model(proto)


def test_a_saved_graph_is_one_file_that_stands_alone(tmp_path):
	save_onnx(ir.load(save_with_external_weights(tmp_path / "a")), tmp_path / "b" / "m.onnx")
	assert [file.name for file in (tmp_path / "b").iterdir()] == ["m.onnx"]
	np.testing.assert_array_equal(result(load_model(tmp_path / "b" / "m.onnx")), expected())


def test_a_failed_save_of_a_large_graph_keeps_the_earlier_one(tmp_path, monkeypatch):
	monkeypatch.setattr(storage, "ONE_FILE_BYTES", 1000)
	file = tmp_path / "m.onnx"
	save_onnx(load_model(mlp(seed=1)).graph(), file)
	save_onnx(load_model(mlp()).graph(), file)
	assert len(list(tmp_path.iterdir())) == 2
	other = load_model(mlp(seed=2)).graph()

	def full_disk(graph, path):
		raise OSError(28, "No space left on device")

	with monkeypatch.context() as patch, pytest.raises(FileError, match="No space"):
		patch.setattr(storage, "_write_graph", full_disk)
		save_onnx(other, file)
	np.testing.assert_array_equal(ReferenceEvaluator(onnx.load(file)).run(None, {"x": X})[0], expected())


def test_loading_onnx_never_imports_torch():
	code = """
import sys, workbench.data, workbench.examples
workbench.examples.load_example("fashion")
assert "torch" not in sys.modules
"""
	subprocess.run([sys.executable, "-c", code], check=True)
