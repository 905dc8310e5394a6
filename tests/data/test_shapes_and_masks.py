import json

import numpy as np
import pytest

import workbench as wb
from tests.data.test_reading import MLP, X, model_of
from workbench.data import Profile, derive_profile, parse_shape, shape_inputs, to_samples
from workbench.errors import DataError

TOKENS = model_of("int64[N,T] x, int64[N,T] attention_mask", output="int64[N,T] y")
MASK = np.array([[1, 1, 1], [1, 0, 0]])
RESHAPE = model_of("float[N,16] x, int64[2] s", "y = Reshape(x, s)", "float[A,B] y")


def test_a_shape_reads_the_same_however_it_is_typed():
	rng = np.random.default_rng(0)
	separators = ["x", "X", "×", " x ", ",", ", ", " ", "  ", "\t", "*", ";", "\u00a0", "\uff0c"]
	wrappers = ["{}", "({})", "[{}]", " ( {} ) ", "torch.Size([{}])", '"{}"', "'({})'", "{}\r\n"]
	for _ in range(2000):
		shape = tuple(rng.integers(0, 60, rng.integers(1, 6)).tolist())
		text = rng.choice(wrappers).format(rng.choice(separators).join(map(str, shape)))
		assert parse_shape(text) == shape == parse_shape(repr(shape))


def test_any_text_gives_its_own_numbers_or_a_data_error():
	rng, read = np.random.default_rng(0), 0
	for _ in range(5000):
		text = "".join(rng.choice(list("0123456789x, ()[]-.e²"), rng.integers(8)))
		try:
			shape = parse_shape(text)
		except DataError:
			continue
		read += 1
		runs = "".join(c if c in "0123456789" else " " for c in text).split()
		assert shape == tuple(map(int, runs)) and "²" not in text
	assert read > 300


@pytest.mark.parametrize(
	("text", "said"),
	[
		("", "empty"),
		("1x3x", "missing"),
		("1,,3", "missing"),
		("Nx3", "'n' is not a size"),
		("1x2.5", "'2.5' is not a size"),
		("1,024", "'024' is not a size"),
		("2x1,500", "mixes separators"),
		("-1x3", "negative"),
		("99999x99999x99999", "the limit is"),
		("1x" * 10**6, "longer than"),
		((1.5, 2), "whole numbers"),
	],
	ids=lambda value: str(value)[:20],
)
def test_a_shape_that_cannot_be_read_says_why(text, said):
	with pytest.raises(DataError, match=said):
		parse_shape(text)


def test_a_profile_survives_json_and_prints_as_code():
	profile = Profile({"x": ("1x16", [4, 16], "(8 16)")}, name="small")
	assert profile.ranges == {"x": ((1, 16), (4, 16), (8, 16))}
	assert Profile.from_dict(json.loads(json.dumps(profile.to_dict()))) == profile
	assert eval(repr(profile), {"wb": wb}) == profile
	assert [profile.fits({"x": (rows, 16)}) for rows in (0, 1, 8, 9)] == [False, True, True, False]
	assert Profile({"x": (4, 16)}) == Profile({"x": ["4x16"] * 3})


@pytest.mark.parametrize(
	("model", "ranges", "said"),
	[
		(MLP, {"x": ("4x16", "2x16", "8x16")}, "Axis 0 needs min"),
		(MLP, {"x": ("4x16", "8x16")}, "Give three"),
		(MLP, {"x": ("1", "2x16", "8x16")}, "differ in rank"),
		(MLP, {"X": "1x16"}, "Did you mean 'x'"),
		(MLP, {"x": "1x17"}, r"takes \(N, 16\)"),
		(MLP, {"x": ("1x16", "1x16", "9999999999x16")}, "the limit is"),
		(TOKENS, {"x": "1x4"}, "leaves out input 'attention_mask'"),
		(TOKENS, {"x": "1x4", "attention_mask": "1x5"}, "needs them equal"),
		(RESHAPE, {"x": "1x16", "s": "16"}, "its 2 values"),
	],
)
def test_a_wrong_profile_is_refused(model, ranges, said):
	with pytest.raises(DataError, match=said):
		Profile(ranges).check(model)


def test_a_derived_profile_spans_the_feeds_and_the_values_of_shape_tensors():
	feeds = [{"x": X[:4], "s": np.array([-1, 8])}, {"x": X, "s": np.array([-1, 2])}]
	profile = derive_profile(RESHAPE, feeds)
	assert shape_inputs(RESHAPE) == {"s"} and shape_inputs(TOKENS) == set()
	assert profile.ranges == {"x": ((4, 16), (4, 16), (10, 16)), "s": ((-1, 2), (-1, 8), (-1, 8))}
	profile.check(RESHAPE)
	assert derive_profile(model_of("float[1,2] x", output="float[1,2] y"), feeds=[]) is None


def test_feeds_for_timing_repeat_real_samples_and_follow_named_axes():
	np.testing.assert_array_equal(to_samples(MLP, X).feeds_at(25)["x"], np.tile(X, (3, 1))[:25])
	samples = to_samples(TOKENS, (MASK * 7, MASK))
	for shapes in ({"x": "5x8"}, "5x8"):
		feeds = samples.feeds_at(shapes=shapes)
		assert feeds["x"].shape == (5, 8) and set(feeds["x"].flat) == {0, 7}
		np.testing.assert_array_equal(feeds["attention_mask"], np.ones((5, 8), int), strict=True)


def test_a_size_that_the_model_cannot_take_is_refused():
	fixed = to_samples(model_of("float[4,16] x", output="float[4,16] y"), X)
	with pytest.raises(DataError, match="fixed at 4"):
		fixed.feeds_at(8)
	for batch, said in [(0, "from 1 up"), (2.5, "whole number"), (10**12, "the limit is")]:
		with pytest.raises(DataError, match=said):
			to_samples(MLP, X).feeds_at(batch)


@pytest.mark.parametrize(
	("shape", "declared", "real"),
	[
		((2, 3, 5), None, 4 * 5),
		((6, 5), None, 4 * 5),
		((2, 4, 3, 5), None, 4 * 4 * 5),
		((2, 4, 3, 3), None, 4 * (9 + 1)),
		((8, 3, 3), None, 4 * (9 + 1)),
		((2, 3, 3, 5), ("N", "T", 3, 5), 4 * 3 * 5),
		((2, 5), None, 10),
		((2, 3), ("N", 3), 6),
		((), None, 1),
	],
)
def test_padding_is_found_in_activations_of_every_layout(shape, declared, real):
	(batch,) = to_samples(TOKENS, (MASK, MASK)).batches()
	valid = batch.valid(np.zeros(shape), declared)
	assert np.broadcast_to(True if valid is None else valid, shape).sum() == real


def test_a_padding_mask_means_the_opposite_of_an_attention_mask():
	model = model_of("float[N,T] x, bool[N,T] key_padding_mask")
	(batch,) = to_samples(model, (MASK, MASK == 0)).batches()
	np.testing.assert_array_equal(batch.masks["key_padding_mask"], MASK == 1)
