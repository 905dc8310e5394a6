import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

from tests.graphs import mlp, model_from_text
from workbench.data import batch_inputs, example_from, split_calibration, store, to_samples
from workbench.errors import DataError
from workbench.models import load_model

X = np.random.default_rng(0).normal(size=(10, 16)).astype("f")
Y = np.arange(10)[::-1].copy()
MLP = load_model(mlp())


def model_of(inputs, body="y = Identity(x)", output="float[N,?] y", **weights):
	return load_model(model_from_text(f"g ({inputs}) => ({output}) {{ {body} }}", **weights))


def gathered(samples, name="x"):
	return np.concatenate([batch.trim(batch.feeds[name]) for batch in samples.batches(4)])


def dataset():
	return TensorDataset(torch.from_numpy(X), torch.from_numpy(Y))


FORMS = {
	"array": lambda: X,
	"float64": lambda: X.astype("d"),
	"big-endian": lambda: X.astype(">f4"),
	"column-major": lambda: np.asfortranarray(X),
	"sliced": lambda: np.repeat(X, 2, axis=1)[:, ::2],
	"permuted tensor": lambda: torch.from_numpy(X.T.copy()).T.requires_grad_(),
	"nested lists": X.tolist,
	"dict": lambda: {"x": X},
	"tuple": lambda: (X,),
	"two batches": lambda: [X[:5], X[5:]],
	"uneven batches": lambda: [{"x": X[:7]}, {"x": X[:0]}, {"x": X[7:]}],
	"single samples": lambda: list(X),
	"generator": lambda: (part for part in np.split(X, 5)),
	"frame": lambda: pd.DataFrame(X),
}
LABELLED = {
	"pair": lambda: (X, Y),
	"dict": lambda: {"x": X, "labels": Y},
	"pairs": lambda: [(X[:3], Y[:3]), (X[3:], Y[3:])],
	"loader": lambda: DataLoader(dataset(), batch_size=3),
	"dataset": dataset,
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_samples(form):
	samples = to_samples(MLP, FORMS[form]())
	np.testing.assert_array_equal(gathered(samples), X, strict=True)
	assert samples.fingerprint == to_samples(MLP, X).fingerprint != to_samples(MLP, -X).fingerprint
	assert samples.labels is None and not samples.synthetic


@pytest.mark.parametrize("form", LABELLED)
def test_labels_come_along_with_the_data(form):
	samples = to_samples(MLP, LABELLED[form]())
	np.testing.assert_array_equal(gathered(samples), X)
	np.testing.assert_array_equal(samples.labels, Y)


@pytest.mark.parametrize("make", [*LABELLED.values(), FORMS["array"], FORMS["two batches"]])
def test_an_example_is_a_first_batch_without_labels(make):
	example = example_from(make())
	first = example["x"] if isinstance(example, dict) else example
	np.testing.assert_array_equal(first, X[: len(first)], strict=True)


def test_an_example_is_short_and_never_uses_up_an_iterator():
	assert example_from({"x": np.zeros((999, 4))})["x"].shape == (8, 4)
	batches = iter([X])
	with pytest.raises(DataError, match="only once"):
		example_from(batches)
	assert next(batches) is X


def test_numpy_files_are_read_by_name_or_position(tmp_path):
	np.save(tmp_path / "x.npy", X)
	np.save(tmp_path / "y.npy", Y)
	np.savez(tmp_path / "named.npz", x=X, labels=Y)
	np.savez(tmp_path / "other name.npz", images=X, y=Y)
	np.savez_compressed(tmp_path / "unnamed.npz", X, Y)
	expected = to_samples(MLP, X, Y).fingerprint
	assert to_samples(MLP, f'"{tmp_path}/x.npy"', tmp_path / "y.npy").fingerprint == expected
	for file in tmp_path.glob("*.npz"):
		assert to_samples(MLP, file).fingerprint == expected


def test_a_bad_data_file_is_called_what_it_is(tmp_path):
	np.save(tmp_path / "objects.npy", np.array([{}, []], object))
	np.save(tmp_path / "cut.npy", X)
	np.savez(tmp_path / "cut.npz", x=X)
	for name in ("cut.npy", "cut.npz"):
		(tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:300])
	(tmp_path / "empty.npy").touch()
	(tmp_path / "table.dat").write_text("1,2\n")
	said = {"objects.npy": "pickled", "cut.npy": "cut off", "cut.npz": "cut off"}
	said |= {"empty.npy": "is empty", "table.dat": "not an .npy", "none.npy": "no file"}
	for name, cause in said.items():
		with pytest.raises(DataError, match=cause):
			to_samples(MLP, tmp_path / name)


def test_conversions_are_noted():
	assert "float64 to float32" in to_samples(MLP, X.astype("d")).notes[0]
	assert "not rescaled" in to_samples(MLP, np.ones((2, 16), np.uint8)).notes[0]
	one = to_samples(MLP, X[0])
	assert len(one) == 1 and "no batch axis" in one.notes[0]
	assert to_samples(MLP, X).notes == ()


@pytest.mark.parametrize(
	("data", "said"),
	[
		({"xx": X}, "no input 'xx'. Did you mean 'x'"),
		({"x": X, "mask": X}, "no input 'mask'"),
		({}, "'x' is missing"),
		(X[:, :9], r"shape \(10, 9\), but the model takes \(N, 16\)"),
		([X, np.where(X[3, 2] == X, np.nan, X)], "NaN in sample 13"),
		(X.astype("d") * 1e40, "float32, cannot hold"),
		(X[:0], "empty"),
		([], "empty"),
		(["a sentence", "another"], "no tokenizer"),
		(object(), "not data"),
		(np.broadcast_to(X[:1], (10**10, 16)), "limits are"),
	],
)
def test_bad_data_is_refused_with_its_cause(data, said):
	with pytest.raises(DataError, match=said):
		to_samples(MLP, data)


def test_an_endless_stream_meets_the_limit(monkeypatch):
	monkeypatch.setattr(store, "MAX_SAMPLES", 100)
	with pytest.raises(DataError, match="limits are 100 samples"):
		to_samples(MLP, iter(lambda: {"x": X}, None))


@pytest.mark.parametrize(
	("shape", "said"),
	[
		((2, 8, 8, 3), r"channels-last: pass `x.transpose\(0, 3, 1, 2\)`"),
		((8, 8, 3), r"channels-last: pass `x.transpose\(2, 0, 1\)`"),
	],
)
def test_channels_last_data_is_told_the_cure(shape, said):
	with pytest.raises(DataError, match=said):
		to_samples(model_of("float[1,3,8,8] x", output="float[1,3,8,8] y"), np.zeros(shape))


@pytest.mark.parametrize("labels", [Y.tolist(), Y[:, None], Y.astype("f"), np.eye(10)[Y], pd.Series(Y), Y.astype(str)])
def test_labels_are_understood_in_their_usual_forms(labels):
	np.testing.assert_array_equal(to_samples(MLP, X, labels).labels, Y, strict=True)


@pytest.mark.parametrize(
	("labels", "said"),
	[
		(Y[:9], "10 samples and 9 labels"),
		(Y + 1, "subtract 1"),
		(Y / 4, "2.25"),
		(["a"] * 10, "'a'"),
	],
)
def test_wrong_labels_are_refused(labels, said):
	with pytest.raises(DataError, match=said):
		to_samples(MLP, X, labels)


def test_labels_beside_a_shuffling_loader_are_refused():
	with pytest.raises(DataError, match="shuffles"):
		to_samples(MLP, DataLoader(X, shuffle=True), Y)


def test_targets_that_are_not_classes_are_left_out_with_a_note():
	samples = to_samples(MLP, (X, Y / 4))
	assert samples.labels is None and "not used as labels" in samples.notes[0]


def test_a_fixed_batch_is_filled_and_every_sample_counts_once():
	samples = to_samples(model_of("float[4,16] x", output="float[4,16] y"), [X[:3], X[3:]])
	batches = list(samples.batches())
	assert [(b.count, b.rows, len(b.feeds["x"])) for b in batches] == [(4, 4, 4)] * 2 + [(2, 4, 4)]
	np.testing.assert_array_equal(gathered(samples), X)
	assert batches[2].valid(X[:4]).ravel().tolist() == [True, True, False, False]


def test_any_cut_of_any_batches_keeps_each_sample_once_and_in_order():
	model, rng = model_of("float[N,T] x"), np.random.default_rng(1)
	for _ in range(30):
		parts = [rng.random((rng.integers(1, 6), rng.integers(3)), "f") for _ in range(6)]
		rows = [row.tolist() for part in parts for row in part]
		chosen = rng.permutation(len(rows))[:5]
		samples = pickle.loads(pickle.dumps(kept := to_samples(model, parts).take(chosen)))
		read = [row.tolist() for b in samples.batches(rng.integers(1, 5)) for row in b.feeds["x"]]
		assert read == [rows[at] for at in chosen] and kept.indices.tolist() == chosen.tolist()


def test_scalars_and_kernels_are_shared_by_a_batch():
	model = model_of("float[N,16] x, float[K,M] w, float s, bool b", "p = MatMul(x, w)\n y = Mul(p, s)")
	assert batch_inputs(model) == ("x",)
	samples = to_samples(model, [(X, X.T, 2.0, True), (X[:2], X.T, 3.0, False)])
	feeds = [batch.feeds for batch in samples.batches(8)]
	assert [(len(f["x"]), f["w"].shape, f["s"].shape, f["s"], f["b"]) for f in feeds] == [
		(8, (16, 10), (), 2, True),
		(2, (16, 10), (), 2, True),
		(2, (16, 10), (), 3, False),
	]


@pytest.mark.parametrize(
	("inputs", "body", "output", "feed"),
	[
		("float[N,16] x, int64[2] s", "y = Reshape(x, s)", "float[A,B] y", {"s": [4, 40]}),
		("float[N,16] x", "y = NonZero(x)", "int64[2,K] y", {}),
		("float[N,16] x, float[M,16] z", "y = Concat<axis=0>(x, z)", "float[K,16] y", {"z": X[:3]}),
	],
)
def test_a_feed_that_cannot_be_cut_is_one_sample(inputs, body, output, feed):
	(batch,) = to_samples(model_of(inputs, body, output), {"x": X, **feed}).batches(4)
	assert (batch.count, batch.rows, batch.feeds["x"].shape) == (1, None, X.shape)


def test_samples_are_cut_along_the_axis_that_the_graph_calls_the_batch():
	samples = to_samples(model_of("float[T,batch] x", "y = Relu(x)", "float[T,batch] y"), X)
	assert len(samples) == X.shape[1]
	np.testing.assert_array_equal([*samples.batches(4)][1].feeds["x"], X[:, 4:8])


def test_a_model_with_no_inputs_takes_one_empty_feed():
	(batch,) = to_samples(model_of("", "y = Neg(w)", "float[10,16] y", w=X), {}).batches()
	assert batch.feeds == {} and batch.count == 1


def test_a_stack_of_whole_feeds_is_several_samples():
	samples = to_samples(model_of("float[16] x", output="float[16] y"), X)
	np.testing.assert_array_equal([batch.feeds["x"] for batch in samples.batches()], X)


def test_inputs_must_agree_and_tokens_must_be_in_the_table():
	model = model_of("int64[N,T] ids, int64[N,T] mask", "y = Gather(table, ids)", "float[N,T,16] y", table=X)
	ones = np.ones((2, 3), int)
	for data, said in [
		(ones, "pass a dict"),
		((ones, ones[:1]), "different numbers of samples"),
		((ones, ones[:, :2]), "'T' is 3 long in input 'ids' and 2"),
		((ones * 10, ones), "table of 10 rows"),
		((ones / 2, ones), "holds 0.5"),
	]:
		with pytest.raises(DataError, match=said):
			to_samples(model, data)


def test_samples_are_a_snapshot_and_memory_does_not_grow_with_them():
	model, big = model_of("float[N,T] x"), np.ones((64, 2**14), "f")
	tracemalloc.start()
	samples = to_samples(model, (big for _ in range(16)))
	big[:] = 0
	total = sum(float(batch.feeds["x"].sum()) for batch in samples.batches())
	peak = tracemalloc.get_traced_memory()[1]
	tracemalloc.stop()
	assert total == 16 * big.size and peak < 3 * big.nbytes


def test_a_seeded_quarter_calibrates_from_128_samples_up():
	samples = to_samples(MLP, np.tile(X, (13, 1)), np.tile(Y, 13))
	calibration, measured, _ = split_calibration(samples, seed=3)
	assert (len(calibration), len(measured)) == (32, 98)
	assert sorted([*calibration.indices, *measured.indices]) == list(range(130))
	np.testing.assert_array_equal(measured.labels, Y[measured.indices % 10])
	assert split_calibration(samples, 3)[0].fingerprint == calibration.fingerprint
	assert split_calibration(samples, 4)[0].fingerprint != calibration.fingerprint
	calibration, measured, note = split_calibration(samples.take(range(127)), seed=3)
	assert len(calibration) == len(measured) == 127 and "same 127 samples" in note
