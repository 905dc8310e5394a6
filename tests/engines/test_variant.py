import json
import pickle
import random
import re
import subprocess
import sys
from types import SimpleNamespace

import pytest

from tests.engines.models import ONE_TO_EIGHT, dense
from workbench.data import Profile
from workbench.engines import (
	BACKENDS,
	Variant,
	build_engine,
	default_variants,
	machine,
	parse_variant,
	why_unavailable,
	worker_environment,
)
from workbench.errors import UnavailableError, VariantError
from workbench.precision import FORMATS


@pytest.fixture
def no_gpu(monkeypatch):
	monkeypatch.setattr(machine, "gpus", tuple)


def random_variant(rng):
	backend = rng.choice(list(BACKENDS))
	choices = {
		"device": ["cpu", "cuda", "cuda:1"],
		"keep": [["*.norm"], {"op:Conv": "fp16"}, ["a", "b", "<script>"]],
		"profiles": [[ONE_TO_EIGHT]],
		"name": ["it's mine"],
		"rest": ["fp32", "bf16"],
		"calibrator": ["max", "percentile"],
		"smooth": [0.5],
		"mode": ["graph", "compile"],
		"fallback": [True],
		"workspace": [0, 2**30],
		"optimization_level": [0, 5],
		"cache_file": ["/tmp/kernels.cache"],
	}
	allowed = ("device", "keep", "profiles", "name", *BACKENDS[backend].options)
	options = {k: rng.choice(v) for k, v in choices.items() if k in allowed and rng.random() < 0.3}
	return Variant(backend, rng.choice(list(FORMATS)), **options)


@pytest.mark.parametrize("text", ["trt:FP16", "trt:half", "TRT:float16", "tensorrt:fp16", " trt : fp16 "])
def test_other_spellings_are_understood_and_the_name_stays_as_typed(text):
	variant = parse_variant(text)
	assert (variant.backend, variant.precision, variant.name) == ("trt", "fp16", text)


def test_options_and_a_device_follow_in_either_order():
	for text in ("torch:fp16+graph@cuda:1", "pytorch:half@GPU:1+Graph"):
		assert parse_variant(text).replace() == Variant("torch", "fp16", mode="graph", device="cuda:1")
	assert parse_variant("trt:fp16+fallback").fallback


@pytest.mark.parametrize(
	("text", "message"),
	[
		("trt:fp61", "Did you mean 'fp16'"),
		("tesnorrt:fp16", "Did you mean 'tensorrt'"),
		("torch:fp16+grpah", "Did you mean 'graph'"),
		("torch:fp16@cdua", "Did you mean 'cuda'"),
		("trt", "names no precision"),
		("ort:fp16+graph", "no option 'mode'.*use torch"),
		("torch:fp16+graph+compile", "mode twice"),
		(16, "not a variant"),
	],
)
def test_a_typo_raises_and_suggests_the_nearest_name(text, message):
	with pytest.raises(VariantError, match=message):
		parse_variant(text)


@pytest.mark.parametrize(
	"options",
	[
		{"workspace": "1G"},
		{"optimization_level": 9},
		{"on_network": 3},
		{"keep": [3]},
		{"smooth": 2},
	],
)
def test_a_bad_option_is_named(options):
	with pytest.raises(VariantError, match=next(iter(options))):
		Variant("trt", "int8", **options)


def test_any_variant_survives_json_pickle_and_its_own_repr():
	rng = random.Random(0)
	wb = SimpleNamespace(Variant=Variant, Profile=Profile)
	for variant in (random_variant(rng) for _ in range(300)):
		assert Variant.from_dict(json.loads(json.dumps(variant.to_dict()))) == variant
		assert hash(pickle.loads(pickle.dumps(variant))) == hash(variant)
		assert eval(repr(variant), {"wb": wb}) == variant


def test_any_text_is_a_variant_or_a_variant_error():
	rng = random.Random(0)
	pieces = ["trt", "torch", "sim", "fp16", "int8", "graph", "cuda", "0", " ", "é", *":::+@"]
	understood = 0
	for _ in range(3000):
		text = "".join(rng.choices(pieces, k=rng.randint(0, 5)))
		try:
			variant = parse_variant(text)
		except VariantError:
			continue
		understood += 1
		assert parse_variant(variant.replace().name) == variant.replace()
	assert understood > 30


def test_variants_that_differ_get_names_that_differ():
	base = Variant("trt", "int8")
	changes = [{"keep": ["a", "b", last]} for last in "cd"]
	changes += [{}, {"keep": "a"}, {"smooth": 0.5}, {"profiles": ONE_TO_EIGHT}, {"fallback": True}]
	assert len({base.replace(**change).name for change in changes}) == len(changes)


def test_a_hook_is_not_saved_and_its_absence_is_not_silent():
	reopened = Variant.from_dict(Variant("trt", "fp16", on_network=print).to_dict())
	with pytest.raises(VariantError, match="'print' was not saved"):
		reopened.on_network(None)


def test_the_simulation_shares_tensorrts_recipe():
	recipes = {backend: Variant(backend, "int8").recipe for backend in ("trt", "sim", "ort")}
	assert recipes["trt"] == recipes["sim"]
	assert (recipes["trt"].rest, recipes["ort"].rest) == ("fp16", "fp32")


def test_a_bare_precision_takes_a_back_end_that_really_runs_it(no_gpu):
	chosen = [parse_variant(text).backend for text in ("fp32", "int8", "fp16", "bf16", "fp8")]
	assert chosen == ["ort", "ort", "sim", "sim", "sim"]


@pytest.mark.parametrize(
	("text", "reason"),
	[
		("trt:fp16", "No NVIDIA GPU.*sim:fp16"),
		("trt:fp16@cpu", "only on an NVIDIA GPU"),
		("ort:fp32@cuda", "No NVIDIA GPU"),
		("ort:bf16", "sim:bf16"),
		("torch:fp32", "Load the PyTorch module"),
		("sim:fp16@cuda", "runs on the CPU"),
	],
)
def test_what_cannot_run_here_has_a_reason_and_a_way_out(no_gpu, text, reason):
	assert re.search(reason, why_unavailable(text, dense()))
	with pytest.raises(UnavailableError, match=reason):
		build_engine(dense(), text)


def test_an_older_card_is_not_offered_fp8(monkeypatch):
	monkeypatch.setattr(machine, "gpus", lambda: (machine.Gpu("A100", (8, 0)),))
	assert "no fp8 hardware" in why_unavailable("trt:fp8")
	assert "the last GPU here is cuda:0" in why_unavailable("trt:fp16@cuda:3")


def test_the_default_variants_all_run_here():
	variants = default_variants(dense())
	assert len(variants) >= 3
	assert [why_unavailable(variant, dense()) for variant in variants] == [None] * len(variants)


def test_only_true_fp32_on_tensorrt_gets_an_environment_of_its_own():
	found = [worker_environment(parse_variant(v)) for v in ("trt:fp32", "trt:fp16", "torch:fp32")]
	assert found == [{"NVIDIA_TF32_OVERRIDE": "0"}, {}, {}]


def test_an_onnx_engine_on_the_cpu_loads_neither_torch_nor_tensorrt():
	script = """
import sys
from tests.engines.models import dense, rows
from workbench.engines import build_engine
build_engine(dense(), "sim:fp16")(rows(2))
assert not [name for name in sys.modules if name.startswith(("torch", "tensorrt"))]
"""
	subprocess.run([sys.executable, "-c", script], check=True)
