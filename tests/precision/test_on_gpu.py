"""Every form that the lowering writes for TensorRT, on a real card beside its simulation."""

import pytest
import torch
from torch import nn

import workbench as wb
from tests.precision.helpers import error, normal

pytestmark = pytest.mark.gpu


class Transformer(nn.Module):
	"""Patches, fused attention from three sibling products, and a classifier with a bias."""

	def __init__(self):
		super().__init__()
		self.patches, self.norm = nn.Conv2d(3, 256, 8, 8), nn.LayerNorm(256)
		self.qkv = nn.ModuleList(nn.Linear(256, 256) for _ in range(3))
		self.mlp = nn.Sequential(nn.Linear(256, 1024), nn.GELU(), nn.Linear(1024, 256))
		self.head = nn.Linear(256, 64)

	def forward(self, x):
		x = self.norm(self.patches(x).flatten(2).transpose(1, 2))
		heads = (one(x).unflatten(2, (4, 64)).transpose(1, 2) for one in self.qkv)
		x = x + nn.functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)
		return self.head(self.mlp(x)[:, 0])


def convolutional():
	layers = (
		nn.Conv2d(3, 64, 7, 2, 3),
		nn.ReLU(),
		nn.Conv2d(64, 64, 1),
		nn.Conv2d(64, 64, 3, 4),
		nn.ReLU(),
	)
	return nn.Sequential(*layers, nn.Flatten(), nn.Linear(64 * 64, 64))


@pytest.fixture(scope="module", params=[Transformer, convolutional])
def case(request):
	torch.manual_seed(0)
	module, x = request.param().eval(), normal(16, 3, 64, 64)
	with torch.no_grad():
		return wb.load(module, x), x, module(torch.from_numpy(x)).numpy()


@pytest.mark.parametrize(
	("precision", "options"),
	[
		("fp16", {}),
		("fp16", {"accumulate": "fp32"}),
		("bf16", {}),
		("int4", {"accumulate": "fp32"}),
		("w8", {}),
		("w8", {"rest": "bf16"}),
		*(("int4", {"block": block}) for block in (16, 32, 128, 256)),
		*(("int4", {"weights": recipe}) for recipe in ("awq", "gptq")),
		*((name, {"rest": rest}) for name in ("int8", "fp8") for rest in ("fp16", "bf16", "fp32")),
	],
	ids=str,
)
def test_the_engine_errs_as_its_simulation_does(case, precision, options):
	model, x, reference = case
	if precision == "int8":
		options = {**options, "keep": {"op:Conv": options["rest"]}}
	errors = []
	for backend in ("trt", "sim"):
		with wb.build(model, wb.Variant(backend, precision, **options), calibration=x) as engine:
			errors.append(error(engine(x), reference))
	# A product with few rows is added up in parts, which the simulation does not foresee.
	assert 0.55 < errors[0] / errors[1] < 1.4


@pytest.mark.parametrize("case", [Transformer], indirect=True)
def test_attention_is_one_kernel_and_sibling_products_stay_apart(case):
	model, x, _ = case
	profile = wb.Profile({"x": (x.shape,) * 3})
	with wb.build(model, "trt:int8", calibration=x, profiles=profile) as engine:
		inside = [" ".join(nodes) for nodes in engine.layers({"x": x}).nodes]
	assert any("Softmax" in names and "MatMul" in names for names in inside)
	assert all(sum(f"qkv.{at}/MatMul" in names for at in range(3)) < 3 for names in inside)


@pytest.mark.parametrize("precision", ["int8", "fp8", "w8"])
def test_nodes_that_would_overflow_are_safe_on_the_card(precision):
	variants = [f"trt:{precision}", f"sim:{precision}", wb.Variant("trt", precision, rest="fp16")]
	table = wb.compare("example:transformer", variants, latency=False, progress=False).table()
	real, simulated, overflowing = table.rel_error[1:]
	assert 0.6 < real / simulated < 1.5 and not overflowing < 3 * real


def test_an_engine_writes_what_the_reference_does_and_a_recipe_helps_it():
	variants = ["trt:fp16", "trt:int4", wb.Variant("trt", "int4", weights="awq", name="awq")]
	study = wb.compare("example:language", variants, latency=False, progress=False)
	texts = study.generate("trt:fp16", ["Mia flies to Peru with a goat."], 16, progress=False)
	assert len(texts.text[0]) == 16 and texts.text[0] == texts.reference[0]
	assert study.table().harm["awq"] < study.table().harm["trt:int4"] / 10
