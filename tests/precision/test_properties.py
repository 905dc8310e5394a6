"""Seeded random graphs under seeded random plans."""

from dataclasses import replace

import numpy as np
import onnx_ir as ir
import pytest

from benchmarks import operator_suite
from tests.graphs import model_from_text
from tests.precision.helpers import error, exact, normal, oracle, plan_of, simulate
from workbench.precision import FORMATS, Target, lower_simulated, lower_typed

#: Each gives one correctly rounded result in any implementation.
ELEMENTWISE = [
	"Add({a}, {b})",
	"Sub({a}, row)",
	"Mul({a}, {b})",
	"Mul({a}, half)",
	"Max({a}, {b})",
	"Relu({a})",
	"Neg({a})",
	"Identity({a})",
	"Cast<to=1>({a})",
	"Transpose({a})",
	"Gather({a}, order)",
	"Where(chosen, {a}, {b})",
]
WITH_PRODUCTS = [
	*ELEMENTWISE,
	"Tanh({a})",
	"Softmax({a})",
	*["MatMul({a}, w)", "Gemm<transB=1>({a}, w, row)", "Gemm<transA=1>({a}, turned)"] * 2,
]


def random_case(seed, steps, formats):
	rng = np.random.default_rng(seed)
	values, lines = ["x"], ["turned = Transpose(w)"]
	for index in range(rng.integers(3, 12)):
		call = rng.choice(steps).format(a=values[-1], b=rng.choice(values))
		values.append(f"v{index}")
		lines.append(f"{values[-1]} = {call}")
	body = "\n".join([*lines, f"z = Add({values[-1]}, {rng.choice(values)})", "y = Add(z, row)"])
	model = model_from_text(
		f"g (float[64,64] x) => (float[64,64] y, float[64,64] {rng.choice(values[1:])}) {{{body}}}",
		int(rng.choice([11, 13, 17, 21])),
		w=normal(64, 64, seed=seed, deviation=0.12),
		row=normal(64, seed=seed),
		half=np.float32(0.51),
		order=rng.permutation(64),
		chosen=rng.random(64) < 0.5,
	)
	feeds = {"x": normal(64, 64, seed=seed + 1)}
	keep = {f"node:{name}": str(rng.choice(formats)) for name in values[1:] if rng.random() < 0.5}
	options = {"rest": rng.choice(["fp16", "bf16", "fp32"]), "smooth": rng.choice([0, 0.5])}
	return plan_of(model, rng.choice(formats), [feeds], keep=keep, **options), feeds


@pytest.mark.parametrize("seed", range(40))
def test_the_simulation_of_elementwise_nodes_is_bit_equal_to_onnx_reference(seed):
	plan, feeds = random_case(seed, ELEMENTWISE, ["fp32", "fp16", "bf16"])
	np.testing.assert_array_equal(simulate(plan, feeds), oracle(plan, feeds))


@pytest.mark.parametrize("seed", range(60))
def test_any_plan_lowers_to_valid_graphs_that_agree(seed):
	plan, feeds = random_case(seed, WITH_PRODUCTS, sorted(FORMATS.keys() - {"tf32"}))
	# The oracle adds up in fp32, whether or not the graph asks for it.
	wide = plan.with_recipe(replace(plan.recipe, accumulate="fp32"))
	simulated, expected = simulate(wide, feeds), oracle(wide if seed % 2 else plan, feeds)
	ours, theirs = (error(one, exact(plan, feeds)) for one in (simulated, expected))
	if "Neg" not in plan.model.operators:  # or the last sum may cancel every error
		assert (ours > 1e-5) == (set(plan.formats.values()) != {"fp32"})
	# The oracle sums a Softmax in 16 bits, and such a difference can flip a later rounding.
	loose = "Softmax" in plan.model.operators
	assert ours == pytest.approx(theirs, rel=0.6 if loose else 0.15, abs=1e-6)
	assert error(simulated, expected) <= theirs * (1.5 if loose else 0.9) + 1e-6


@pytest.mark.parametrize("seed", range(10))
def test_a_plan_that_keeps_every_node_changes_nothing(seed):
	model = random_case(seed, WITH_PRODUCTS, ["fp32"])[0].model
	for precision, keep in (("fp32", []), ("bf16", ["*"])):
		plan = plan_of(model, precision, keep=keep, target=Target())
		for lower in (lower_typed, lower_simulated):
			assert ir.to_proto(lower(model, plan)) == ir.to_proto(model.graph())


def test_a_sample_of_onnxs_operator_tests_passes_in_every_lowering():
	# These take seconds to compute their expected values, or have sequences as inputs or outputs.
	left_out = ("attention", "averagepool", "lppool", "maxpool", "scan", "sequence", "splitto")
	modules = [name for name in operator_suite.modules() if not name.startswith(left_out)]
	rng = np.random.default_rng(0)
	cases = operator_suite.cases([*rng.choice(modules, 40, replace=False), "conv", "gemm"])
	sample = [cases[index] for index in rng.choice(len(cases), 80, replace=False)]
	assert {case.name: why for case in sample if (why := operator_suite.failure(case))} == {}
