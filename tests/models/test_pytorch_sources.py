import copy
import dataclasses
import json
import os
import pickle
import subprocess
import sys
import threading
from collections import OrderedDict, namedtuple

import numpy as np
import pytest
import torch
from torch import nn

from tests.runtimes import torchscript
from workbench.engines import open_graph
from workbench.errors import DataError, ModelError
from workbench.models import CallSignature, load_model, module_path, needs_example
from workbench.models.pytorch import export, loading
from workbench.models.pytorch.contents import Contents

Pair = namedtuple("Pair", "low high")


@dataclasses.dataclass
class Result:
	scores: torch.Tensor
	hidden: None
	extra: dict


class Nested(nn.Module):
	def forward(self, x, *, pair, scale=1.0):
		y = (x + pair["a"] - pair["b"]) * scale
		return Result(y, None, {"range": Pair(y.amin(1), y.amax(1)), "same": [x]})


def small_cnn():
	torch.manual_seed(0)
	layers = OrderedDict(conv=nn.Conv2d(3, 4, 3), norm=nn.BatchNorm2d(4), drop=nn.Dropout(), act=nn.ReLU())
	return nn.Sequential(OrderedDict(block=nn.Sequential(layers)))


def assert_both_sides_give(model, expected, *inputs):
	"""The ONNX graph and the kept PyTorch source each give `expected`."""
	feeds = {spec.name: x.numpy() for spec, x in zip(model.inputs, inputs, strict=True)}
	from_onnx = next(iter(open_graph(model.graph())(feeds).values()))
	torch.testing.assert_close(torch.from_numpy(from_onnx), expected, rtol=1e-4, atol=1e-5)
	torch.testing.assert_close(model.torch_source.module()(*inputs)[0], expected, rtol=1e-4, atol=1e-5)


def test_a_training_module_is_studied_in_eval_mode_and_left_alone():
	net, x = small_cnn(), torch.randn(5, 3, 8, 8)
	before, random_state = copy.deepcopy(net.state_dict()), torch.get_rng_state()
	model = load_model(net, x[:1])
	assert all(module.training for module in net.modules())
	torch.testing.assert_close(net.state_dict(), before)
	assert torch.equal(random_state, torch.get_rng_state())
	assert model.inputs[0].shape == ("batch", 3, 8, 8)
	assert list(map(module_path, model.graph().graph)) == ["block.conv", "block.act"]
	assert "block.conv" in dict(model.torch_source.module().source.named_modules())
	expected = net.eval()(x).detach()
	nn.init.zeros_(net.block.conv.weight)
	assert_both_sides_give(model, expected, x)


def test_other_axes_are_dynamic_on_request():
	net, x = small_cnn().eval(), torch.randn(3, 3, 11, 6)
	model = load_model(net, "1x3x8x8", dynamic={"input": {2: "height", -1: "width"}})
	assert model.inputs[0].shape == ("batch", 3, "height", "width")
	assert_both_sides_give(model, net(x), x)
	assert load_model(net, (1, 3, 8, 8), dynamic=False).inputs[0].shape == (1, 3, 8, 8)
	with pytest.raises(ModelError, match=r"cannot be dynamic.*3 channels"):
		load_model(net, "1x3x8x8", dynamic=[1])
	with pytest.raises(ModelError, match="Did you mean 'input'"):
		load_model(net, "1x3x8x8", dynamic={"inputs": [2]})


def test_code_that_fixes_the_batch_gives_a_static_model_and_a_note():
	layer = nn.Linear(6, 2)
	model = load_model(lambda x: layer(x.view(1, -1)), torch.ones(1, 2, 3))
	assert model.inputs[0].shape == (1, 2, 3)
	assert "fixes the first axis at 1" in model.notes[0]
	assert "layer" in map(module_path, model.graph().graph)


def test_a_branch_on_the_batch_length_is_not_passed_off_as_dynamic():
	model = load_model(lambda x: x * 2 if x.shape[0] > 4 else x + 1, torch.ones(2, 3))
	assert model.inputs[0].shape == (2, 3)


def test_a_module_with_weight_norm_is_copied():
	net, x = nn.utils.parametrizations.weight_norm(nn.Linear(3, 2)), torch.randn(4, 3)
	assert_both_sides_give(load_model(net, x), net(x), x)


def test_keywords_and_nested_outputs_get_stable_names_and_come_back_in_shape():
	x, a, b = torch.randn(3, 2, 4)
	keywords = {"scale": 2.0, "pair": {"a": a, "b": b}}
	model = load_model(Nested(), ((x,), keywords))
	assert [spec.name for spec in model.inputs] == ["x", "pair_a", "pair_b"]
	names = ["scores", "extra_range_low", "extra_range_high", "extra_same_0"]
	assert [spec.name for spec in model.outputs] == names
	signature = CallSignature.from_dict(json.loads(json.dumps(model.signature.to_dict())))
	feeds = {name: value.numpy() for name, value in signature.bind([x], keywords).items()}
	result = signature.pack(open_graph(model.graph())(feeds))
	assert isinstance(result, Result) and result.hidden is None
	np.testing.assert_allclose(result.extra["range"].high, ((x + a - b) * 2).amax(1), rtol=1e-6)
	np.testing.assert_array_equal(result.extra["same"][0], x)
	with pytest.raises(DataError, match=r"'scale' was fixed at 2\.0"):
		signature.bind([x], keywords | {"scale": 3.0})
	with pytest.raises(DataError, match="'pair_b' is missing"):
		signature.bind([x], {"pair": {"a": a}})


def test_a_kernel_passed_as_an_argument_is_not_taken_for_a_batch():
	def convolve(x, weight):
		return nn.functional.conv2d(x, weight, padding=1)

	x, weight = torch.randn(8, 4, 5, 5), torch.randn(8, 4, 3, 3)
	model = load_model(convolve, (x, weight))
	assert [spec.shape for spec in model.inputs] == [("batch", 4, 5, 5), (8, 4, 3, 3)]
	assert model.outputs[0].shape == ("batch", 8, 5, 5)
	assert_both_sides_give(model, convolve(x[:3], weight), x[:3], weight)


def test_a_functions_captured_modules_and_tensors_are_copied_and_follow_a_cast():
	drop, offset = nn.Dropout(), torch.arange(4.0)
	model = load_model(lambda x: drop(x) + offset, np.ones((2, 4)))
	assert_both_sides_give(model, (offset + 1)[None], torch.ones(1, 4))
	assert model.torch_source.module().half()(torch.ones(1, 4).half())[0].dtype == torch.float16
	assert drop.training and offset.dtype == torch.float32


def test_a_pytorch_without_torchscript_says_so(monkeypatch, tmp_path):
	monkeypatch.setattr(export, "HAS_TORCHSCRIPT", False)
	monkeypatch.delattr(torch.jit, "trace", raising=False)
	with pytest.raises(ModelError, match=r"not be traced instead: PyTorch .* has no TorchScript"):
		load_model(lambda x: x * 3 if x.sum() > 0 else x, torch.ones(2, 3))
	with pytest.raises(ModelError, match="no TorchScript"):
		loading.read_file(tmp_path, "script")


def test_a_branch_on_values_is_traced_with_a_note():
	torchscript()
	model = load_model(lambda x, unused: x * 2 if x.sum() > 0 else x, (torch.ones(2, 3),) * 2)
	assert "traced" in model.notes[0]
	assert_both_sides_give(model, torch.full((5, 3), 2.0), torch.ones(5, 3), torch.ones(5, 3))


@pytest.mark.parametrize("as_file", [False, True])
def test_an_exported_program_keeps_its_axes_and_leaves_training_mode(tmp_path, as_file):
	net, x = small_cnn(), torch.randn(5, 3, 8, 8)
	program = torch.export.export(net, (x[:2],), dynamic_shapes=[{0: torch.export.Dim("n")}])
	torch.export.save(program, tmp_path / "net.pt2")
	source = tmp_path / "net.pt2" if as_file else program
	assert not needs_example(source)
	model = load_model(source)
	assert model.inputs[0].shape == ("batch", 3, 8, 8)
	assert "block.act" in map(module_path, model.graph().graph)
	assert_both_sides_give(model, net.eval()(x), x)


def test_an_exported_program_may_have_keywords_constants_and_none():
	class Net(nn.Module):
		def forward(self, x, times, *, shift):
			return {"y": x * times + shift, "nothing": None}

	x = torch.ones(2, 3)
	model = load_model(torch.export.export(Net(), (x, 3), {"shift": x / 2}))
	assert [spec.name for spec in (*model.inputs, *model.outputs)] == ["x", "shift", "y"]
	assert_both_sides_give(model, x * 4, x, x.clone())


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("way", ["script", "trace"])
def test_torchscript_loads_from_a_file_and_a_typed_shape(tmp_path, way):
	net, x = small_cnn(), torch.randn(5, 3, 8, 8)
	scripted = torchscript().script(net) if way == "script" else torchscript().trace(net.eval(), x)
	scripted.save(str(tmp_path / "net.jit"))
	assert needs_example(tmp_path / "net.jit")
	for source in (scripted, tmp_path / "net.jit"):
		model = load_model(source, "(1 3 8 8)")
		assert model.inputs[0].shape == ("batch", 3, 8, 8)
		assert "block.conv" in map(module_path, model.graph().graph)
		assert_both_sides_give(model, net.eval()(x), x)


@pytest.mark.filterwarnings("ignore")
def test_a_trace_made_in_training_mode_is_refused():
	traced = torchscript().trace(small_cnn(), torch.ones(2, 3, 8, 8), check_trace=False)
	with pytest.raises(ModelError, match="traced in training mode"):
		load_model(traced, "2x3x8x8")


class Tripwire(nn.ReLU):
	opened = False

	def __setstate__(self, state):
		Tripwire.opened = True
		super().__setstate__(state)


@pytest.mark.parametrize("zipped", [True, False])
def test_a_pickled_module_is_opened_only_on_request(tmp_path, zipped):
	Tripwire.opened = False
	torch.save({"model": Tripwire()}, tmp_path / "net.pt", _use_new_zipfile_serialization=zipped)
	with pytest.raises(ModelError, match="allow_pickle=True"):
		load_model(tmp_path / "net.pt", "2x3")
	assert not Tripwire.opened
	assert load_model(tmp_path / "net.pt", "2x3", allow_pickle=True).operators == {"Relu": 1}


def test_weights_are_not_a_model(tmp_path):
	weights = small_cnn().state_dict()
	torch.save({"epoch": 3, "state_dict": weights}, tmp_path / "last.ckpt")
	for source in (weights, tmp_path / "last.ckpt"):
		with pytest.raises(ModelError, match="load_state_dict"):
			load_model(source)


@pytest.mark.parametrize(
	("example", "said"),
	[
		(None, "needs an example"),
		(torch.ones(1, 5, 8, 8), r"fails on the example.*\(1, 5, 8, 8\).*3 channels"),
		({"inpt": torch.ones(1, 3, 8, 8)}, "as the argument 'input'"),
		({"input": torch.ones(1, 3, 8, 8), "mask": None}, "no argument 'mask'"),
	],
)
def test_a_wrong_example_is_explained(example, said):
	with pytest.raises(ModelError, match=said):
		load_model(small_cnn(), example)


def test_what_cannot_be_copied_or_exported_is_named():
	net = small_cnn()
	net.lock = threading.Lock()
	with pytest.raises(ModelError, match=r"cannot be copied.*lock"):
		load_model(net, "1x3x8x8")
	with pytest.raises(ModelError, match=r"cannot export.*linalg_eigh"):
		load_model(lambda x: torch.linalg.eigh(x)[0], torch.eye(3), dynamic=False)


def test_an_export_is_cached_and_a_damaged_entry_is_made_again(monkeypatch, tmp_path):
	monkeypatch.setenv("WORKBENCH_CACHE", str(tmp_path))
	exports, real = [], export.export_module
	monkeypatch.setattr(export, "export_module", lambda *a: exports.append(1) or real(*a))
	first = load_model(small_cnn(), torch.randn(2, 3, 8, 8))
	assert load_model(small_cnn(), torch.randn(2, 3, 8, 8)).fingerprint == first.fingerprint
	assert len(exports) == 1
	next(tmp_path.glob("exports/*-model.entry")).write_bytes(b"damaged" * 9)
	assert load_model(small_cnn(), torch.randn(2, 3, 8, 8)).fingerprint == first.fingerprint
	assert len(exports) == 2


CELL = """
import torch
SCALE = 2
def helper(x): return x + 1
class Net(torch.nn.Module):
    def __init__(self, shift):
        super().__init__()
        self.kinds, self.apply_shift = {"a", "b", "c"}, lambda x: x - shift
        self.weight = torch.nn.Parameter(torch.ones(3))
    def forward(self, x): return self.apply_shift(helper(x)) * SCALE * self.weight
net = Net(5)
"""


def run_cell(code):
	scope = {"__name__": "__main__"}
	exec(code, scope)
	return scope


@pytest.mark.parametrize(
	("old", "new"),
	[
		("SCALE = 2", "SCALE = 3"),
		("x + 1", "x + 2"),
		("Net(5)", "Net(6)"),
		("ones", "zeros"),
		("* SCALE", "/ SCALE"),
	],
)
def test_the_cache_key_follows_globals_helpers_closures_weights_and_code(old, new):
	digest = Contents(run_cell(CELL)["net"]).digest
	assert digest is not None and Contents(run_cell("\n" + CELL)["net"]).digest == digest
	assert Contents(run_cell(CELL.replace(old, new))["net"]).digest != digest


def test_a_class_from_a_cell_is_untouched_and_reaches_another_process(tmp_path):
	scope = run_cell(CELL)
	model = load_model(scope["net"], torch.zeros(2, 3))
	scope["SCALE"] = 10
	assert scope["net"](torch.zeros(3))[0] == -40
	(tmp_path / "model").write_bytes(pickle.dumps(model))
	code = f"""
import pickle, sys
model = pickle.load(open({str(tmp_path / "model")!r}, "rb"))
assert "torch" not in sys.modules
{CELL}
assert model.torch_source.module()(torch.zeros(1, 3))[0][0, 0] == -8
from workbench.models.pytorch.contents import Contents
assert Contents(net).digest == {Contents(run_cell(CELL)["net"]).digest!r}
"""
	subprocess.run([sys.executable, "-c", code], check=True, env=os.environ | {"PYTHONHASHSEED": "1"})


def test_a_transformers_model_needs_no_wrapper():
	transformers = pytest.importorskip("transformers")
	config = transformers.GPT2Config(vocab_size=50, n_positions=32, n_embd=8, n_layer=1, n_head=2)
	net = transformers.GPT2LMHeadModel(config).eval()
	encoded = transformers.BatchEncoding({"attention_mask": [1, 1, 1], "input_ids": [4, 5, 6]})
	model = load_model(net, encoded)
	assert net.config.use_cache and net.config._attn_implementation != "eager"
	assert [spec.shape for spec in model.inputs] == [("batch", "sequence")] * 2
	assert [spec.name for spec in model.outputs] == ["logits"]
	ids, mask = torch.randint(50, (3, 7)), torch.ones(3, 7, dtype=torch.int64)
	assert_both_sides_give(model, net(ids, attention_mask=mask).logits, ids, mask)
	packed = model.signature.pack({"logits": ids})
	assert packed.logits is packed[0] is packed["logits"] is ids
