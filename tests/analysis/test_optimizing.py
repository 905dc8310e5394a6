"""The search's decisions, with scripted measurements: no test can rely on a real speed."""

import uuid

import numpy as np
import pytest

from tests.analysis.cases import evaluation_of
from tests.study.optimizing_cases import rows, wide_and_narrow
from workbench.analysis.budget import Budget
from workbench.analysis.confirming import Check
from workbench.analysis.optimizing.explaining import Explanation
from workbench.analysis.optimizing.layer_times import LayerTimes, time_groups
from workbench.analysis.optimizing.search import CAREFUL, GLANCE, Optimizer
from workbench.analysis.profiling import Side
from workbench.engines import Variant, parse_variant
from workbench.errors import EngineError
from workbench.evaluation.scores import TaskInfo
from workbench.models import load_model
from workbench.precision import select_nodes
from workbench.progress import ignore
from workbench.results.analyses import CANNOT_BE_MET, MET, LayerGroup, Search, SearchStep
from workbench.timing.rounds import Timing

TASK = TaskInfo("classification", 0.02, ["y"], "the share of answers changed", "accuracy")
GROUPS = {"first": ["first"], "wide": ["up", "down"], "narrow": ["narrow0", "narrow1"]}
NODES = frozenset(node for nodes in GROUPS.values() for node in nodes)


@pytest.fixture(scope="module")
def graph():
    return load_model(wide_and_narrow(wide=8, blocks=2)).graph()


class Script:
    """Each group takes 10 ms in floats, and `low` when quantized, whatever `profile` says."""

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
            LayerGroup(nodes, name, "8 → 8", "int8", "fp16", self.profile[name], 10)
            for name, nodes in GROUPS.items()
        ]
        return [LayerTimes(variant, groups, 30, NODES) for variant in variants[1:]]

    def confirm(self, one):
        self.confirmed.append(one.name)
        harm = sum(self.harms.get(key, 0) for key in [one.name, *self.quantized(one.variant)])
        one.check = Check(harm, harm, harm <= 0.02, upper=harm, samples=100)

    def tune(self, variant, seconds):
        self.tunings.append(variant.name)
        found = variant.replace(keep=self.tuned or ())
        outcome, steps = MET if self.tuned else CANNOT_BE_MET, [SearchStep("", 0.01, 0.5)]
        notes = ["", "On 50 samples that the search never saw, it gives 0.01."]
        return Search("", found.to_dict(), 0.02, "harm", True, 0.01, 0.5, steps, notes, outcome)

    def close(self, contenders):
        pass

    def found_an_answer(self):
        pass

    def run(self, *later):
        search = Optimizer(self, self.graph, [])
        waves = [["trt:fp16"], ["trt:int8", *later]]
        search.run([list(map(parse_variant, wave)) for wave in waves])
        budget = Budget(max_harm=0.02)
        self.found = Explanation(search, self.graph, budget, TASK, False, MET).optimization([])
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

    assert (
        Busy(graph, dict.fromkeys(GROUPS, 20), others={"trt:bf16": 25}).run("trt:bf16").name
        == "trt:bf16"
    )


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
    assert ("the search never saw" in script.text) == (winner != "trt:fp16")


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
        "16 → 256": ["first"],
        "256 → 256": ["up", "down"],
        "4 → 4": ["narrow0", "narrow1", "narrow2"],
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
