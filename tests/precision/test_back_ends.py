"""The typed graph, in the hands of the real TensorRT-RTX and ONNX Runtime."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import onnx
import onnxruntime
import pytest

from tests.graphs import mlp, model_from_text
from tests.precision.helpers import (
	conv_net,
	error,
	exact,
	matmul_net,
	normal,
	operators,
	plan_of,
	simulate,
	typed,
)
from workbench.engines.session import session_options
from workbench.precision import FORMATS

#: TensorRT has no dynamic int8, and test_schemes.py builds the block formats for Blackwell.
ELSEWHERE = ("int8-dynamic", "nvfp4", "mxfp8")
BUILDS = [
	(net, precision, rest, smooth)
	for net in (conv_net, matmul_net)
	for precision, rest, smooth in [
		*((name, "fp16", None) for name in FORMATS if name not in ELSEWHERE),
		("int8", "fp32", None),
		("int8", "fp16", 0.5),
		("fp8", "bf16", None),
	]
]


@pytest.fixture(scope="module")
def tensorrt_verdicts(tmp_path_factory):
	"""TensorRT keeps the first logger of a process, so the builds get a process of their own."""
	if find_spec("tensorrt_rtx") is None:
		pytest.skip("needs tensorrt_rtx")
	folder = tmp_path_factory.mktemp("typed")
	paths = [folder / f"{index}.onnx" for index in range(len(BUILDS))]
	for path, (net, precision, rest, smooth) in zip(paths, BUILDS, strict=True):
		model, feeds = net()
		onnx.save(typed(plan_of(model, precision, feeds, rest=rest, smooth=smooth)), path)
	script = Path(__file__).with_name("build_with_tensorrt.py")
	subprocess.run([sys.executable, script, *paths], check=True)
	return dict(zip(BUILDS, (p.with_suffix(".txt").read_text() for p in paths), strict=True))


@pytest.mark.parametrize(("net", "precision", "rest", "smooth"), BUILDS)
def test_tensorrt_builds_the_typed_graph(tensorrt_verdicts, net, precision, rest, smooth):
	verdict = tensorrt_verdicts[net, precision, rest, smooth]
	if (net, precision) == (conv_net, "int8") and verdict.startswith("1.6."):
		# TensorRT-RTX 1.6 parses an INT8 convolution, and its compiler has no kernel for one.
		assert "parsed, refused" in verdict
		assert "cudnn_impl" in verdict
	else:
		assert "parsed, built" in verdict


def dense_net():
	"""Products followed by each thing that ONNX Runtime would rather merge into them."""
	text = """g (float[N,16] x) => (float[N,16] y) {
        a = MatMul(x, w)
        b = Add(a, bias)
        c = Relu(b)
        d = MatMul(c, w)
        e = Relu(d)
        f = Gemm(e, w, bias)
        g = Gemm<transB=1>(f, w)
        y = Add(g, f)
    }"""
	weights = {"w": normal(16, 16, deviation=0.3), "bias": normal(16)}
	return model_from_text(text, **weights), {"x": normal(32, 16)}


@pytest.mark.parametrize("net", [conv_net, matmul_net, dense_net, lambda: (mlp(classes=4), {"x": normal(32, 16)})])
def test_onnx_runtime_runs_every_int8_layer_as_an_integer_kernel(net, tmp_path):
	model, feeds = net()
	plan = plan_of(model, "int8", feeds, rest="fp32")
	options = session_options(optimise=True)
	options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
	session = onnxruntime.InferenceSession(typed(plan).SerializeToString(), options)
	found = operators(onnx.load(options.optimized_model_filepath))
	kernels = ("QLinearConv", "QGemm", "QLinearMatMul", "MatMulIntegerToFloat")
	assert sum(found[kernel] for kernel in kernels) == len(plan.layers)
	reference = exact(plan, feeds)
	simulated = error(simulate(plan, feeds), reference)
	assert error(session.run(None, feeds)[0], reference) == pytest.approx(simulated, rel=0.2)
