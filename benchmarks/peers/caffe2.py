"""Nine classic networks within a relative 1e-3, a batch past the engine's, and a fallback.

python -m benchmarks.peers.caffe2 [--variant trt:fp32] [NETWORK ... | oversized | fallback]   (GPU)

The baseline is ONNX Runtime on the CPU, so the improvement includes the change of hardware.
"""

import argparse
import os

import numpy as np
import onnx

import workbench as wb
from benchmarks.peers.networks import images, light_graph, with_dynamic_batch

NETWORKS = [
	*("resnet50", "bvlc_alexnet", "densenet121", "inception_v1", "inception_v2"),
	*("shufflenet", "squeezenet", "vgg16", "vgg19"),
]
RTOL = 1e-3


def judge(got: np.ndarray, expected: np.ndarray) -> str:
	"""Every single probability must be within the tolerance, however small it is."""
	worst = np.abs(got / expected - 1).max()
	return f"{'within' if worst <= RTOL else 'PAST'} {RTOL:g} (at worst {worst:.1e})"


def check(name: str, model: onnx.ModelProto, variant: str) -> None:
	study = wb.compare(model, [variant], data=images(2), time_budget=0.3)
	(expected,) = study.outputs("reference").values()
	first, second = expected.reshape(2, -1)
	assert not np.allclose(first, second, rtol=10 * RTOL), "the network ignores its input"
	(got,) = study.outputs(variant).values()
	row = study.table().loc[variant]
	print(
		f"{name}: {judge(got, expected)}; converted in {row.build_s:.1f} s; "
		f"{row.latency_ms:.2f} ms, {1 - 1 / row.speedup:.0%} less time. {row.note}"
	)


def oversized(variant: str) -> None:
	model, x = wb.load(with_dynamic_batch(light_graph("resnet50"))), images(52)
	shapes = [(batch, 3, 224, 224) for batch in (1, 50, 50)]
	engine = wb.build(model, variant, profiles=[wb.Profile({model.inputs[0].name: shapes})])
	got, expected = engine(x), wb.build(model, "ort:fp32")(x)
	print(f"{len(got)} through an engine for 50 ({engine.info.effective}): {judge(got, expected)}")


def fallback(variant: str) -> None:
	"""ResNet-50 between two operators that only ONNX Runtime has."""
	model = light_graph("resnet50")
	graph, domain = model.graph, "com.microsoft"
	entry, result = graph.node[0].input[0], graph.output[0].name
	graph.node[0].input[0], graph.node[-1].output[0] = "inner_input", "inner_output"
	first = onnx.helper.make_node("QuickGelu", [entry], ["inner_input"], "first", domain=domain)
	last = onnx.helper.make_node("QuickGelu", ["inner_output"], [result], "last", domain=domain)
	graph.node.insert(0, first)
	graph.node.append(last)
	model.opset_import.append(onnx.helper.make_opsetid(domain, 1))
	check("fallback", model, f"{variant}+fallback" if variant.startswith("trt") else variant)


def main() -> None:
	# A study does this for its workers, but `wb.build` leaves the user's process alone.
	os.environ["NVIDIA_TF32_OVERRIDE"] = "0"
	parser = argparse.ArgumentParser(description=__doc__)
	parser.add_argument("--variant", default="trt:fp32")
	parser.add_argument("cases", nargs="*", default=[*NETWORKS, "oversized", "fallback"])
	options = parser.parse_args()
	for case in options.cases:
		if case in NETWORKS:
			check(case, light_graph(case), options.variant)
		else:
			{"oversized": oversized, "fallback": fallback}[case](options.variant)


if __name__ == "__main__":
	main()
