"""`why_slow` charges each layer's time to one cause, and says no more than the timings show."""

import pytest

import workbench as wb
from tests.graphs import mlp
from tests.precision.helpers import conv_net, normal
from workbench.analysis.profiling import QUANTIZES, Side, TimedLayer
from workbench.analysis.slowness import compare_layers
from workbench.errors import StudyError


def layer(ms, nodes="", products="", conversion=""):
    return TimedLayer(ms, frozenset(nodes.split()), conversion, tuple(products.split()))


def sides(overhead=0.0, our_ms=15.515):
    ours = [
        layer(2, products="big", conversion=QUANTIZES),
        layer(8, "big", "big"),
        layer(1.5, "relu norm", "big"),
        layer(0.015, "tiny", "tiny"),
        layer(3, "q k", "q k"),
        layer(1, "softmax", "k"),
    ]
    theirs = [
        layer(4, "big relu", "big"),
        layer(1, "norm", "big"),
        layer(0.005, "tiny", "tiny"),
        layer(2, "q", "q"),
        layer(2, "k", "k"),
        layer(0.9, "softmax", "k"),
    ]
    ours, theirs = ([one._replace(ms=one.ms + overhead) for one in side] for side in (ours, theirs))
    return Side("low", our_ms, ours), Side("high", 9.905, theirs)


OPERATIONS = {"big": 1e10, "tiny": 1e3, "q": 1e9, "k": 1e9}


@pytest.mark.parametrize("overhead", [0, 0.3])
def test_each_layers_time_goes_to_one_cause(overhead):
    ours, theirs = sides(overhead)
    ours = ours._replace(layers=[*ours.layers, layer(overhead, conversion=QUANTIZES)])
    causes = compare_layers(ours, theirs, OPERATIONS).set_index("cause")
    assert causes.extra_ms.to_dict() == pytest.approx(
        {
            "slower kernels": 4,
            "quantizing": 2,
            "lost fusions": 0.5,
            "too small to gain": 0.01,
            "other layers": 0.1,
            "faster kernels": -1,
        }
    )
    assert causes.index[0] == "slower kernels"
    assert causes.nodes["lost fusions"] == causes.nodes["quantizing"] == ["big"]
    assert "`relu`" in causes.explanation["lost fusions"] and len(causes.attrs["notes"]) == 1


def test_causes_that_miss_the_measured_difference_say_so():
    assert "rough guide" in compare_layers(*sides(our_ms=20), OPERATIONS).attrs["notes"][1]


def test_a_profiler_that_adds_more_to_one_engine_is_not_taken_for_a_cause():
    (ours, _), (_, theirs) = sides(overhead=2), sides(overhead=0.1)
    causes = compare_layers(ours, theirs, OPERATIONS)
    assert causes.set_index("cause").extra_ms["quantizing"] == pytest.approx(2)
    assert causes.attrs["rough"]


def test_traced_times_stand_as_they_are():
    ours, theirs = (side._replace(traced=True) for side in sides(overhead=0.3))
    causes = compare_layers(ours, theirs, OPERATIONS).set_index("cause")
    assert causes.extra_ms["quantizing"] == pytest.approx(2.3)


@pytest.fixture(scope="module")
def study():
    model, _ = conv_net()
    variants = ["ort:int8", "sim:fp16"]
    return wb.compare(model, variants, data=normal(8, 16, 8, 8), batch_sizes=[1, 8], runs=20)


def test_onnx_runtimes_layers_are_traced_to_the_sources_products(study, tmp_path):
    causes = study.why_slow("ort:int8", batch=8)
    assert (causes.attrs["against"], causes.attrs["batch"]) == ("reference", 8)
    nodes = causes.set_index("cause").nodes
    kernels = nodes[nodes.index.str.contains("kernels|small")]
    assert {name for names in kernels for name in names} == {"stem", "inner", "branch", "y"}
    assert {"stem", "inner", "branch"} <= set(nodes["quantizing"])
    opened = wb.load_study(study.save(tmp_path / "a.study"))
    assert opened.why_slow("ort:int8").equals(causes)
    assert list(opened.plot.why_slow("ort:int8").data[0].x) == causes.extra_ms.tolist()
    assert "loses time to" in opened.report(tmp_path / "a.html").read_text()


def test_the_verdict_quotes_the_first_cause_only_of_a_row_that_is_slower(study):
    study.why_slow("ort:int8")
    causes = study.record.slowness["ort:int8"]
    for slower in (True, False):
        causes.attrs["slower"] = slower
        assert (causes.explanation[0] in study.verdict) == slower


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"variant": "sim:fp16"}, "no timed layers"),
        ({"variant": "ort:int8", "against": "sim:fp16"}, "no timed layers"),
        ({"variant": "ort:int8", "against": "ort:int8"}, "itself"),
        ({"variant": "ort:int8", "batch": 3}, r"\[1, 8\]"),
    ],
)
def test_what_was_not_timed_is_refused(study, arguments, message):
    with pytest.raises(StudyError, match=message):
        study.why_slow(**arguments)


@pytest.mark.gpu
def test_tensorrts_layers_are_traced_to_the_sources_products():
    study = wb.compare(mlp(width=64), ["trt:fp16", "trt:fp8"], data=normal(32, 64))
    causes = study.why_slow("trt:fp8")
    assert (causes.attrs["against"], causes.attrs["traced"]) == ("trt:fp16", True)
    assert {"hidden", "logits"} & {name for names in causes.nodes for name in names}
