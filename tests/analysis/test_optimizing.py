"""The search's decisions, with scripted measurements: no test can rely on a real speed."""

import uuid
from dataclasses import replace

import numpy as np
import pytest

from tests.analysis.cases import evaluation_of
from tests.study.optimizing_cases import rows, wide_and_narrow
from workbench.analysis.budget import Budget
from workbench.analysis.optimizing.contender import Contender, leader_of
from workbench.analysis.optimizing.explaining import Explanation
from workbench.analysis.optimizing.layer_times import LayerTimes, time_groups
from workbench.analysis.optimizing.search import CAREFUL, GLANCE, Optimizer
from workbench.analysis.profiling import Side, TimedLayer
from workbench.engines import Variant, parse_variant
from workbench.errors import Cancelled, EngineError
from workbench.evaluation.scores import TaskInfo
from workbench.models import load_model
from workbench.precision import select_nodes
from workbench.progress import ignore
from workbench.results.analyses import (
	CANCELLED,
	CANNOT_BE_MET,
	MET,
	OUT_OF_TIME,
	Check,
	LayerGroup,
	Search,
)
from workbench.timing.rounds import Timing

TASK = TaskInfo("classification", 0.02, ["y"], "the share of answers changed", "accuracy")
GROUPS = {"first": ["first"], "wide": ["up", "down"], "narrow": ["narrow0", "narrow1"]}
NODES = frozenset(node for nodes in GROUPS.values() for node in nodes)


@pytest.fixture(scope="module")
def graph():
	return load_model(wide_and_narrow(wide=8, blocks=2)).graph()


class Script:
	"""Each group takes 10 ms in floats, and `low` when quantized, whatever `profile` says."""

	#: How many samples tuning keeps back, and how the search ends if it is stopped.
	unseen, ending = 50, OUT_OF_TIME

	def __init__(self, graph, low, profile=None, harms=None, others=None, noise=0.0, tuned=None):
		self.graph, self.low, self.profile = graph, low, profile or low
		self.harms, self.others, self.noise, self.tuned = harms or {}, others or {}, noise, tuned
		self.efforts, self.confirmed, self.tunings = [], [], []

	def quantized(self, variant):
		kept = select_nodes(self.graph, variant.keep)
		return [g for g in GROUPS if variant.precision == "int8" and GROUPS[g][0] not in kept]

	def seconds_left(self):
		return 100

	def build(self, contenders):
		for one in contenders:
			one.effective = one.variant.precision
			one.failure = "It does not build." * (self.others.get(one.name) == "fails")

	def time(self, contenders, effort):
		self.efforts.append(effort)
		turns = uuid.uuid4().hex
		for at, one in enumerate(one for one in contenders if not one.failure):
			ms = 30 + sum(self.low[group] - 10 for group in self.quantized(one.variant))
			wobble = 1 + self.noise * np.resize([1, -1], 20) * (-1) ** at
			rounds = self.others.get(one.name, ms) * wobble
			one.timing = Timing(rounds, rounds, turns)

	def time_groups(self, variants):
		groups = [
			LayerGroup(nodes, name, "8 to 8", "int8", "fp16", self.profile[name], 10) for name, nodes in GROUPS.items()
		]
		return [LayerTimes(variant, groups, 30, NODES) for variant in variants[1:]]

	def confirm(self, one):
		self.confirmed.append(one.name)
		harm = sum(self.harms.get(key, 0) for key in [one.name, *self.quantized(one.variant)])
		one.check = Check(harm, harm, harm <= 0.02, upper=harm, samples=100)

	def tune(self, variant, seconds):
		self.tunings.append(variant.name)
		found = variant.replace(keep=self.tuned or ())
		check = Check(0.01 if self.unseen else np.nan, 0.01, samples=self.unseen, searched=True)
		outcome = MET if self.tuned else CANNOT_BE_MET
		return Search("", found.to_dict(), 0.02, "harm", True, outcome=outcome, check=check)

	def close(self, contenders):
		pass

	def found_an_answer(self, answer):
		pass

	def run(self, *later, slow_to_build=()):
		search, ending = Optimizer(self, self.graph, []), MET
		waves = [["trt:fp16"], ["trt:int8", *later]]
		try:
			search.run([list(map(parse_variant, wave)) for wave in waves], slow_to_build)
		except Cancelled:
			ending = self.ending
		budget = Budget(max_harm=0.02)
		self.found = Explanation(search, self.graph, budget, TASK, False, ending).optimization([])
		self.text = " ".join(self.found.notes)
		self.results = {one.name: one.result for one in self.found.engines}
		return search.best and search.best.variant


def test_only_the_layers_that_gain_are_quantized_and_the_reasons_name_them(graph):
	script = Script(graph, {"first": 14, "wide": 4, "narrow": 20})
	assert script.quantized(script.run()) == ["wide"]
	assert "24 ms at batch 1, which is 1.25× faster than `trt:fp16`" in script.text
	assert "int8 gains most in `wide`" in script.text and "lose most in `narrow`" in script.text
	assert [one.quantized for one in script.found.layers] == [0, 2, 0]


def test_where_nothing_gains_fp16_is_the_answer_and_it_says_so(graph):
	script = Script(graph, {"first": 11, "wide": 14, "narrow": 20})
	assert script.run().name == "trt:fp16"
	assert "plain fp16 is the answer" in script.text and "takes 1.50× as long" in script.text
	assert script.results == {"trt:fp16": "chosen", "trt:int8": "slower"}
	assert script.confirmed == ["trt:fp16"]


def test_a_mix_that_the_profile_promises_must_also_win_as_a_whole(graph):
	low = {"first": 14, "wide": 12, "narrow": 20}
	script = Script(graph, low, profile=low | {"wide": 2})
	assert script.run().name == "trt:fp16"
	assert script.results["trt:int8 mix"] == "slower" and "No mix" in script.text


def test_a_group_that_the_profile_is_unsure_of_is_tried_both_ways(graph):
	low = {"first": 5, "wide": 4, "narrow": 20}
	script = Script(graph, low, profile=low | {"first": 10.5})
	assert script.quantized(script.run()) == ["first", "wide"]


def test_another_back_end_wins_if_it_is_faster_and_one_that_fails_is_named(graph):
	others = {"torch:fp16": 20, "trt:bf16": "fails"}
	script = Script(graph, {"first": 14, "wide": 4, "narrow": 20}, others=others)
	assert script.run(*others).name == "torch:fp16"
	assert script.results["trt:bf16"] == "failed" and "did not run: `trt:bf16`" in script.text


def test_noise_is_timed_again_and_never_buys_a_narrower_format(graph):
	script = Script(graph, dict.fromkeys(GROUPS, 9.5), noise=0.1)
	assert script.run().name == "trt:fp16"
	assert CAREFUL in script.efforts and "is not shown to differ" in script.text
	assert Script(graph, dict.fromkeys(GROUPS, 9.5)).run().name == "trt:int8"


def test_an_engine_that_was_first_timed_at_a_busy_moment_is_timed_again(graph):
	class Busy(Script):
		def time(self, contenders, effort):
			super().time(contenders, effort)
			for one in contenders if effort == GLANCE and len(contenders) > 1 else ():
				one.timing.device_ms *= 3

	assert Busy(graph, dict.fromkeys(GROUPS, 20), others={"trt:bf16": 25}).run("trt:bf16").name == "trt:bf16"


def test_a_faster_engine_over_the_budget_loses_and_its_harm_is_given(graph):
	script = Script(graph, dict.fromkeys(GROUPS, 5), harms={"first": 0.3})
	assert script.run().name == "trt:fp16" and script.tunings == ["trt:int8"]
	assert "`trt:int8` is 2.00× faster, but its harm is 30%" in script.text
	assert "Tuning found no plan" in script.text and script.results["trt:int8"] == "over budget"


@pytest.mark.parametrize(("wide", "winner"), [(5, "trt:int8 tuned"), (12, "trt:fp16")])
def test_a_tuned_plan_wins_only_if_it_is_still_faster(graph, wide, winner):
	low, profile = {"first": 1, "wide": wide, "narrow": 10}, dict.fromkeys(GROUPS, 5)
	script = Script(graph, low, profile, harms={"first": 0.3}, tuned={"node:first": "fp16"})
	assert script.run().name == winner
	assert ("neither the search nor calibration saw" in script.text) == (winner != "trt:fp16")


def test_with_nothing_within_the_budget_nothing_is_chosen(graph):
	script = Script(graph, dict.fromkeys(GROUPS, 20), harms={"trt:fp16": 0.1, "first": 0.5})
	assert script.run() is None
	assert (script.found.outcome, script.found.chosen) == (CANNOT_BE_MET, "")
	assert "`trt:fp16` comes nearest, but its harm is 10%" in script.text


def test_a_real_profile_groups_layers_by_shape_and_a_mix_builds_as_asked():
	evaluation = evaluation_of(wide_and_narrow(wide=256, blocks=3), rows(4))
	variants = [Variant("ort", "fp32"), Variant("ort", "int8")]
	(times,) = time_groups(evaluation, variants, {"x": rows(4)}, ignore)
	assert {group.weights: group.nodes for group in times.groups} == {
		"16 to 256": ["first"],
		"256 to 256": ["up", "down"],
		"4 to 4": ["narrow0", "narrow1", "narrow2"],
	}
	assert times.groups[1].float_ms > 0 and times.groups[1].low_ms > 0
	with evaluation.build(times.mixed(frozenset([1]), evaluation.model.graph()), ignore) as engine:
		assert "2 of 6 layers" in engine.info.effective


def test_a_profile_without_times_is_not_read_as_a_lack_of_gain(monkeypatch):
	empty = [Side("ort:fp32", 1.0, []), Side("ort:int8", 1.0, [])]
	monkeypatch.setattr("workbench.analysis.optimizing.layer_times.time_layers", lambda *_: empty)
	evaluation = evaluation_of(wide_and_narrow(wide=8, blocks=1), rows(4))
	with pytest.raises(EngineError, match="no time for any of its layers"):
		time_groups(evaluation, [Variant("ort", "fp32"), Variant("ort", "int8")], {}, ignore)


@pytest.mark.parametrize("ending", [OUT_OF_TIME, CANCELLED])
def test_a_faster_engine_that_was_never_checked_is_not_called_a_tie(graph, ending):
	class Stopped(Script):
		def confirm(self, one):
			if one.quantized:
				raise Cancelled("Cancelled.")
			super().confirm(one)

	script = Stopped(graph, dict.fromkeys(GROUPS, 5))
	script.ending = ending
	assert script.run().name == "trt:fp16" and script.results["trt:int8"] == "not checked"
	assert "30 ms at batch 1. `trt:int8` was timed at 15 ms, but the search" in script.text
	assert "not shown to differ" not in script.text


def test_a_lead_in_a_few_noisy_calls_is_not_called_a_tie_either(graph):
	class Stopped(Script):
		def time(self, contenders, effort):
			if effort != GLANCE and len(contenders) > 1:
				raise Cancelled("Cancelled.")
			super().time(contenders, effort)

	script = Stopped(graph, dict.fromkeys(GROUPS, 7), noise=0.3)
	assert script.run().name == "trt:fp16" and script.results["trt:int8"] == "not checked"
	assert "`trt:int8` was timed at 21 ms" in script.text


def test_a_mix_is_the_fastest_only_if_the_search_came_to_its_end(graph):
	class Stopped(Script):
		def build(self, contenders):
			if contenders[0].name == "torch:fp16":
				raise Cancelled("Cancelled.")
			super().build(contenders)

	script = Stopped(graph, {"first": 14, "wide": 4, "narrow": 20})
	script.run()
	assert "`trt:int8 mix` is the fastest" in script.text
	script.run(slow_to_build=[Variant("torch", "fp16")])
	assert "`trt:int8 mix` leads" in script.text and "fastest" not in script.text


def test_a_tuned_plan_with_no_sample_kept_back_is_not_confirmed(graph):
	low, profile = {"first": 1, "wide": 5, "narrow": 10}, dict.fromkeys(GROUPS, 5)
	script = Script(graph, low, profile, harms={"first": 0.3}, tuned={"node:first": "fp16"})
	script.unseen = 0
	assert script.run().name == "trt:fp16" and script.results["trt:int8 tuned"] == "not confirmed"
	assert "No sample could be kept from tuning" in script.text


def test_a_plan_whose_tuning_missed_the_budget_is_not_entered(graph):
	class Missing(Script):
		def tune(self, variant, seconds):
			return replace(super().tune(variant, seconds), outcome=CANNOT_BE_MET)

	low = dict.fromkeys(GROUPS, 5)
	script = Missing(graph, low, harms={"first": 0.3}, tuned={"node:first": "fp16"})
	assert script.run().name == "trt:fp16" and "trt:int8 tuned" not in script.results


def test_a_figure_may_flatter_only_if_others_missed(graph):
	for harms in ({}, {"first": 0.3}):
		script = Script(graph, dict.fromkeys(GROUPS, 5), harms=harms)
		script.run()
		assert ("may flatter it" in script.text) == bool(harms)


def test_an_engine_that_is_slow_to_build_can_still_win(graph):
	compiled = parse_variant("torch:fp16+compile")
	script = Script(graph, dict.fromkeys(GROUPS, 20), others={compiled.name: 10})
	assert script.run(slow_to_build=[compiled]) == compiled


def test_a_mix_far_ahead_is_still_timed_in_turns_with_the_best_uniform_engine(graph):
	class Noting(Script):
		def time(self, contenders, effort):
			super().time(contenders, effort)
			self.last = {one.name for one in contenders}

	script = Noting(graph, {"first": 1, "wide": 1, "narrow": 30})
	assert script.run().name == "trt:int8 mix"
	assert script.last == {"trt:int8 mix", "trt:fp16"}


def test_engines_that_were_not_timed_in_turns_are_said_to_be(graph):
	class Apart(Script):
		def time(self, contenders, effort):
			for one in contenders:
				super().time([one], effort)

	for kind in (Script, Apart):
		script = kind(graph, dict.fromkeys(GROUPS, 9))
		script.run()
		assert ("did not fit in memory together" in script.text) == (kind is Apart)


def test_a_leader_that_fails_in_a_later_timing_is_not_the_answer(graph):
	class Failing(Script):
		def time(self, contenders, effort):
			super().time(contenders, effort)
			if effort != GLANCE and len(contenders) > 1:
				next(one for one in contenders if one.name == "trt:fp16").failure = "It crashed."
				raise Cancelled("Cancelled.")

	script = Failing(graph, dict.fromkeys(GROUPS, 9))
	assert script.run() is None
	assert script.results == {"trt:fp16": "failed", "trt:int8": "not checked"}
	assert script.text.endswith("`trt:fp16` failed. It crashed. The search reached its time limit.")


def timed(variant, ms):
	return Contender(variant, timing=Timing(np.full(20, ms), np.full(20, ms)), fully_timed=True)


def test_a_lead_within_what_two_builds_differ_by_is_a_tie_and_a_uniform_engine_takes_it():
	uniform, mix = Variant("trt", "int8"), Variant("trt", "int8", keep=["node:first"])
	assert leader_of([timed(mix, 9.9), timed(uniform, 10)]).variant == uniform
	assert leader_of([timed(mix, 9.7), timed(uniform, 10)]).variant == mix


def test_the_groups_that_gain_clearly_are_a_mix_of_their_own():
	groups = [LayerGroup([], "", "", "int8", "fp16", ms, 10) for ms in (9, 4, 12)]
	assert LayerTimes(Variant("trt", "int8"), groups, 30, NODES).suggested() == [{0, 1}, {1}]


def test_each_group_gets_its_own_engines_time_and_its_share_of_a_fused_kernel(monkeypatch):
	def side(name, kernels):
		layers = [TimedLayer(ms, frozenset(nodes), "", nodes) for nodes, ms in kernels.items()]
		return Side(name, sum(kernels.values()), layers)

	# The weights of `first` are twice the size of those of `up`.
	sides = [
		side("ort:fp32", {("first", "up"): 9, ("down",): 1, ("narrow0",): 2}),
		side("ort:int8", {("first",): 1, ("up",): 2, ("down",): 3, ("narrow0",): 7}),
	]
	monkeypatch.setattr("workbench.analysis.optimizing.layer_times.time_layers", lambda *_: sides)
	evaluation = evaluation_of(wide_and_narrow(wide=8, blocks=1), rows(4))
	(times,) = time_groups(evaluation, [Variant("ort", "fp32"), Variant("ort", "int8")], {}, ignore)
	found = {one.nodes[0]: (one.float_ms, one.low_ms) for one in times.groups}
	assert found == {"first": (6, 1), "up": (4, 5), "narrow0": (2, 7)}
