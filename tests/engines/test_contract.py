"""What every back end does, on a module with two inputs and two outputs."""

import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from tests.engines.models import gpu, module_and_model, ort_cuda, rel_error, rows
from workbench.data import Profile
from workbench.engines import build_engine, load_engine
from workbench.errors import DataError, EngineError

VARIANTS = [
	"ort:fp32",
	"sim:fp32",
	"torch:fp32@cpu",
	*(pytest.param(text, marks=gpu) for text in ("trt:fp32", "torch:fp32@cuda", "torch:fp32+graph@cuda")),
	pytest.param("ort:fp32@cuda", marks=[gpu, ort_cuda]),
]
# In this process TensorRT-RTX may use TF32.
CLOSE = 3e-3


def profile(low, usual, high, name):
	return Profile(dict.fromkeys(("x", "shift"), ((low, 16), (usual, 16), (high, 16))), name)


def build(variant):
	profiles = [profile(1, 2, 4, "small"), profile(3, 8, 8, "large")]
	return build_engine(module_and_model()[1], variant, profiles=profiles)


@pytest.fixture(scope="module", params=VARIANTS)
def engine(request):
	with build(request.param) as built:
		yield built


def feeds(count, seed=0):
	return {"x": rows(count, seed=seed), "shift": rows(count, seed=seed + 100)}


def truth(given):
	with torch.no_grad():
		tensors = {name: torch.tensor(np.array(value)) for name, value in given.items()}
		return module_and_model()[0](**tensors)["logits"].numpy()


class Foreign:
	"""Speaks DLPack, and nothing else."""

	def __init__(self, value):
		self._value, self.__dlpack_device__ = value, value.__dlpack_device__

	def __dlpack__(self, *args, **options):
		return self._value.__dlpack__(*args, **options)


@pytest.mark.parametrize("count", [1, 3, 8])
def test_any_batch_in_a_profile_matches_the_module_on_every_call(engine, count):
	for seed in range(5):  # a GPU engine changes to a CUDA graph on the way
		given = feeds(count, seed)
		outputs = engine.run(given)
		assert list(outputs) == [spec.name for spec in engine.outputs] == ["logits", "hidden"]
		assert type(outputs["logits"]) is np.ndarray
		assert outputs["logits"].shape == (count, 10)
		assert rel_error(outputs["logits"], truth(given)) < CLOSE


def test_an_engine_is_called_like_its_module(engine):
	given = feeds(2)
	x, shift = (torch.from_numpy(value).requires_grad_() for value in given.values())
	for result in (engine(x, shift), engine(x, shift=shift), engine.as_module()(shift=shift, x=x)):
		assert isinstance(result["logits"], torch.Tensor)
		assert result["logits"].device.type == "cpu"
		assert rel_error(result["logits"], truth(given)) < CLOSE


def test_kinds_of_input_mix_within_a_call_and_between_calls(engine):
	given = feeds(3)
	for wrap in (torch.from_numpy, Foreign, np.ndarray.tolist, lambda array: array):
		result = engine(wrap(given["x"]), given["shift"])["logits"]
		assert isinstance(result, torch.Tensor) == (wrap is torch.from_numpy)
		assert rel_error(result, truth(given)) < CLOSE


def test_strided_and_read_only_inputs_give_what_contiguous_ones_do(engine):
	given = {"x": rows(16, width=4).T, "shift": rows(8)[::-2]}
	given["shift"].flags.writeable = False
	plain = engine.run({name: value.copy() for name, value in given.items()})["logits"]
	for _ in range(3):
		np.testing.assert_array_equal(engine.run(given)["logits"], plain)
		result = engine(torch.from_numpy(given["x"]), given["shift"])["logits"]
		np.testing.assert_array_equal(result, plain)


def test_a_later_call_never_overwrites_an_earlier_result(engine):
	results = [engine.run(feeds(2, seed))["logits"] for seed in range(6)]
	for seed, result in enumerate(results):
		assert rel_error(result, truth(feeds(2, seed))) < CLOSE


def test_calls_inside_and_outside_inference_mode_mix(engine):
	with torch.inference_mode():
		for _ in range(4):
			engine.run(feeds(7))
	assert rel_error(engine.run(feeds(7, 1))["logits"], truth(feeds(7, 1))) < CLOSE


def test_a_profile_can_be_named(engine):
	for name in ("small", "large", 0, 1):
		assert rel_error(engine.run(feeds(4), profile=name)["logits"], truth(feeds(4))) < CLOSE
	with pytest.raises(DataError, match=r"\(2, 16\), but profile 'large' covers \(3, 16\) to"):
		engine.run(feeds(2), profile="large")
	with pytest.raises(DataError, match=r"no profile 'huge'.*'small', 'large'"):
		engine.run(feeds(2), profile="huge")


def test_an_oversized_batch_runs_in_slices(engine):
	result = engine.run(feeds(52))["logits"]
	assert result.shape == (52, 10)
	assert rel_error(result, truth(feeds(52))) < CLOSE


@pytest.mark.parametrize(
	("given", "message"),
	[
		({"x": rows(2)}, "'shift' is missing"),
		({"x": rows(2), "shfit": rows(2)}, "Did you mean 'shift'"),
		({**feeds(2), "more": rows(2)}, "no input 'more'"),
		({**feeds(2), "x": rows(2).astype("d")}, "'x' is float64, but the engine takes float32"),
		(
			{**feeds(2), "x": rows(2, 15)},
			r"'x' has shape \(2, 15\), but the engine takes \(\w+, 16",
		),
		({**feeds(2), "x": rows(1)[0]}, "no batch axis"),
		({**feeds(2), "x": None}, "'x' is a NoneType"),
		({**feeds(2), "x": [[1.0], [1.0, 2.0]]}, "'x' is a list"),
		(rows(2), "call engine"),
	],
)
def test_a_wrong_input_is_named_with_what_was_expected(engine, given, message):
	with pytest.raises(DataError, match=message):
		engine.run(given)


def test_shapes_that_disagree_are_shown_and_the_engine_goes_on(engine):
	with pytest.raises(EngineError, match=r"'x' has shape \(2, 16\).*'shift' has shape \(3, 16\)"):
		engine.run({"x": rows(2), "shift": rows(3)})
	assert rel_error(engine.run(feeds(2))["logits"], truth(feeds(2))) < CLOSE


def test_threads_share_an_engine(engine):
	together = threading.Barrier(4)

	def work(seed):
		given = feeds(1 + seed * 2, seed)
		together.wait()
		return max(rel_error(engine.run(given)["logits"], truth(given)) for _ in range(20))

	with ThreadPoolExecutor(4) as pool:
		assert max(pool.map(work, range(4))) < CLOSE


def test_only_a_real_engine_has_a_time(engine):
	engine.run(feeds(2))
	if engine.info.backend == "sim":
		assert engine.last_ms is None
		with pytest.raises(EngineError, match="no latency"):
			engine.timer(feeds(2))
		return
	assert engine.last_ms > 0
	for count in (2, 20):
		timer = engine.timer(feeds(count))
		for times in (timer.device(3), timer.end_to_end(3)):
			assert len(times) == 3
			assert min(times) > 0


def test_layers_name_the_onnx_nodes_inside_them(engine):
	table = engine.layers()
	source = {node.name for node in module_and_model()[1].graph().graph}
	assert list(table.columns) == ["layer", "type", "time_ms", "nodes"]
	assert len(source & {node for nodes in table.nodes for node in nodes}) >= 2
	assert (table.time_ms.sum() > 0) == engine.info.timed
	assert rel_error(engine.run(feeds(5))["logits"], truth(feeds(5))) < CLOSE


def test_a_saved_engine_is_the_same_engine(engine, tmp_path):
	path = tmp_path / "my net.engine"
	if engine.info.backend == "torch":
		with pytest.raises(EngineError, match="Build a trt or ort variant"):
			engine.save(path)
		assert not list(tmp_path.iterdir())
		return
	engine.save(path)
	with load_engine(f'"{path}"') as loaded:
		assert (loaded.inputs, loaded.profiles) == (engine.inputs, engine.profiles)
		assert loaded.info.effective == engine.info.effective
		for count in (3, 20):
			assert rel_error(loaded(**feeds(count))["logits"], truth(feeds(count))) < CLOSE
		loaded.save(path)
	assert load_engine(path).outputs == engine.outputs


def test_the_description_is_plain_data(engine):
	assert pickle.loads(pickle.dumps(engine.info)) == engine.info
	assert engine.info.size_bytes > 2000
	assert engine.info.build_s > 0


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_closed_engine_says_so_and_its_results_stay_valid(variant):
	with build(variant) as engine:
		assert engine.last_ms is None
		result = engine.run(feeds(2))["logits"]
	engine.close()
	assert rel_error(result, truth(feeds(2))) < CLOSE
	with pytest.raises(EngineError, match="closed"):
		engine.run(feeds(2))
