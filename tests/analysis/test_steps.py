import numpy as np
import onnx.reference
import pytest

from tests.analysis import cases
from tests.graphs import mlp, model_from_text
from workbench import engines
from workbench.analysis.mixing import round_digits
from workbench.analysis.statistics import Spread
from workbench.analysis.subject import Subject
from workbench.analysis.trials import Trials
from workbench.data.distance import Distance
from workbench.engines import Variant
from workbench.precision import lower_simulated
from workbench.progress import ignore


def subject_of(evaluation, *args, **options):
	return Subject(evaluation, Variant("sim", *args, **options), ignore)


@pytest.mark.parametrize("precision", ["tf32", "fp16", "bf16", "int8", "fp8", "int4"])
def test_the_steps_of_a_plan_give_the_very_outputs_of_its_graph(precision):
	evaluation = cases.evaluation_of(mlp(width=64), cases.normal(8, 64))
	subject = subject_of(evaluation, precision)
	feeds = next(evaluation.batches()).feeds
	whole = engines.open_graph(lower_simulated(evaluation.model, subject.mixer.plan))(feeds)
	stepped = subject.program.run(subject.mixer.whole, feeds)
	np.testing.assert_allclose(stepped["logits"], whole["logits"], rtol=0, atol=1e-6)


@pytest.mark.parametrize("seed", range(6))
def test_a_mix_of_steps_equals_the_graph_of_the_plan_that_keeps_the_same_nodes(transformer, seed):
	subject = subject_of(transformer, "bf16" if seed % 2 else "int8", **{} if seed % 2 else {"rest": "bf16"})
	mixer, rng = subject.mixer, np.random.default_rng(seed)
	kept = {at for at in mixer.rounding if rng.random() < 0.4}
	plan = mixer.plan.with_formats({name: "fp32" for at in kept for name in mixer.keepable(at)})
	feeds = next(transformer.samples.batches(4)).feeds
	expected = engines.open_graph(lower_simulated(transformer.model, plan))(feeds)
	steps = mixer.mix(set(mixer.rounding) - kept, mixer.quantizing.keys() - kept)
	np.testing.assert_allclose(subject.program.run(steps, feeds)["logits"], expected["logits"], atol=2e-4)


@pytest.mark.parametrize("rest", ["fp32", "fp16"])
@pytest.mark.parametrize("kept", ["expand", "depthwise", "y"])
def test_a_mix_of_convolutions_fuses_and_writes_integers_as_the_graph_does(kept, rest):
	evaluation = cases.evaluation_of(cases.depthwise(), cases.normal(4, 3, 8, 8))
	subject = subject_of(evaluation, "int8", rest=rest)
	plan, feeds = subject.mixer.plan.with_formats({kept: rest}), next(evaluation.batches()).feeds
	expected = engines.open_graph(lower_simulated(evaluation.model, plan))(feeds)
	layers = [at for at in subject.mixer.quantizing if subject.program.layers[at].name != kept]
	outputs = subject.program.run(subject.mixer.mix(subject.mixer.rounding, layers), feeds)
	np.testing.assert_allclose(outputs["y"], expected["y"], atol=1e-4)


def test_a_trial_that_resumes_from_a_checkpoint_equals_a_run_from_the_start():
	evaluation = cases.evaluation_of(cases.chain(40), cases.normal(6, 8))
	subject, rng = subject_of(evaluation, "bf16"), np.random.default_rng(0)
	batches = list(evaluation.samples.batches(3))
	trials = Trials(subject.program, subject.workload, batches, subject.exact)
	rounded = set()
	for at in rng.choice(subject.mixer.rounding, 12):
		rounded ^= {int(at)}
		steps = subject.mixer.mix(rounded)
		for batch, outputs in zip(batches, trials.outputs(steps), strict=True):
			assert np.array_equal(outputs["x40"], subject.program.run(steps, batch.feeds)["x40"])


def test_like_nodes_share_a_session():
	subject = subject_of(cases.evaluation_of(cases.chain(30), cases.normal(2, 8)), "fp16")
	assert len({step.compute for step in subject.exact}) == 3


def test_sequences_constant_outputs_and_exotic_types_pass_between_steps():
	graph = model_from_text(
		"""g (float[N,4] x) => (float[N,4] y, float[4] fixed) {
            columns = SplitToSequence<axis=1>(x)
            joined = ConcatFromSequence<axis=1>(columns)
            narrow = Cast<to=16>(joined)
            y = Cast<to=1>(narrow)
            fixed = Neg(w)
        }""",
		w=np.ones(4, "f"),
	)
	x = cases.normal(3, 4)
	subject = subject_of(cases.evaluation_of(graph, x), "fp32")
	expected = onnx.reference.ReferenceEvaluator(graph).run(None, {"x": x})
	outputs = subject.program.run(subject.program.steps, {"x": x})
	assert all(map(np.array_equal, outputs.values(), expected))


@pytest.mark.parametrize("size", [1e-30, 1.0, 1e30])
def test_a_distance_is_right_at_any_magnitude(size):
	exact = cases.normal(1000) * np.float32(size)
	assert Distance.between(exact * np.float32(1.01), exact).error == pytest.approx(0.01, rel=1e-3)


def test_a_distance_leaves_out_padding_masks_and_infinities_that_both_sides_have():
	exact = np.array([3, 4, -1e9, -np.inf, 7], "f")
	got = np.array([3, 5, -24576, -np.inf, np.nan], "f")
	distance = Distance.between(got, exact, np.array([1, 1, 1, 1, 0], bool), masks=[1e9])
	assert (distance.error, distance.nonfinite) == (pytest.approx(0.2), 2)
	assert Distance.between(got, exact, masks=[1e9]).error == np.inf


def test_a_spread_counts_what_overflows_and_what_rounds_to_zero_as_numpy_does():
	values = (10 ** np.random.default_rng(0).uniform(-10, 6, 5000)).astype("f")
	values[:100] = 0
	spread = Spread.of(values, 2.0**-24, 65504)
	with np.errstate(over="ignore"):
		half = values.astype(np.float16)
	assert (spread.above, spread.below) == (np.isinf(half).sum(), (half == 0).sum() - 100)


def test_rounding_digits_is_fp16_inside_its_range_and_goes_on_outside_it():
	values = cases.normal(1000) + np.float32(5)
	assert np.array_equal(round_digits("fp16", values), values.astype(np.float16))
	assert np.array_equal(round_digits("fp16", values * 2**40), round_digits("fp16", values) * 2**40)
