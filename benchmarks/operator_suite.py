"""ONNX's own operator tests, through `ort:fp32` and the fp16, bf16 and int8 lowerings.

    python -m benchmarks.operator_suite [MODULE ...]

A case counts if it has a float32 tensor among its inputs or outputs and plain ONNX Runtime passes
it. It passes if `ort:fp32` gives the expected values and, in each precision, the typed graph
satisfies the full checker and the simulated graph runs and returns the expected types.
"""

import importlib
import pkgutil
import sys
import warnings
from collections import Counter
from collections.abc import Iterable

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
from onnx.backend.test.case import node as node_cases
from onnx.backend.test.case.test_case import TestCase

from workbench.data import to_samples
from workbench.engines import build_engine, open_graph, parse_variant
from workbench.models import Arrays, Model, load_model
from workbench.precision import Recipe, calibrate, lower_simulated, lower_typed, make_plan

PRECISIONS = ("fp16", "bf16", "int8")
BAR = 0.99
_WEIGHTED = ("Conv", "ConvTranspose", "Gemm", "MatMul")


def modules() -> list[str]:
	"""ONNX keeps the cases of each operator in a module, and makes them when it is imported."""
	return sorted(module.name for module in pkgutil.iter_modules(node_cases.__path__))


def cases(names: Iterable[str]) -> list[TestCase]:
	"""The float32 cases in these modules that plain ONNX Runtime passes."""
	with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
		for name in names:
			importlib.import_module(f"{node_cases.__name__}.{name}")
	return [case for case in node_cases._NodeTestCases if _is_float32(case) and _runs(case)]


def failure(case: TestCase) -> str | None:
	"""The first stage at which a case fails, and why; None if it passes."""
	stage = "load"
	try:
		model, feeds = load_model(case.model), _feeds(case)
		stage = "ort:fp32"
		with build_engine(model, parse_variant(stage), calibration=None, profiles=()) as engine:
			_assert_expected(case, list(engine.run(feeds).values()))
		for stage in PRECISIONS:
			_lower_and_run(case, model, feeds, stage)
		if case.model.graph.node[0].op_type in _WEIGHTED:
			stage = "int8, with constant weights"
			_lower_and_run(case, *_with_constant_weights(case), "int8")
	except Exception as error:
		return f"{stage}: {' '.join(str(error).split())[:200] or repr(error)}"
	return None


def _lower_and_run(case: TestCase, model: Model, feeds: Arrays, precision: str) -> None:
	recipe, calibration = Recipe(precision), None
	if recipe.calibrates and make_plan(model, Recipe("fp32")).layers:
		calibration = calibrate(model, recipe, to_samples(model, [feeds]), open_graph)
	plan = make_plan(model, recipe, calibration)
	onnx.checker.check_model(ir.to_proto(lower_typed(model, plan)), full_check=True)
	outputs = open_graph(lower_simulated(model, plan))(feeds)
	for values, expected in zip(outputs.values(), _arrays(case, 1), strict=True):
		assert values.dtype == expected.dtype, f"{values.dtype} in place of {expected.dtype}"


def _with_constant_weights(case: TestCase) -> tuple[Model, Arrays]:
	"""The cases feed weights as inputs, which would leave int8 nothing to quantize."""
	proto = onnx.ModelProto()
	proto.CopyFrom(case.model)
	data, *weights = _feeds(case).items()
	proto.graph.initializer.extend(onnx.numpy_helper.from_array(a, name) for name, a in weights)
	return load_model(proto), dict([data])


def _arrays(case: TestCase, side: int) -> list:
	"""The inputs (side 0) or the expected outputs (side 1)."""
	return [
		onnx.numpy_helper.to_array(v)
		if isinstance(v, onnx.TensorProto)
		else (np.asarray(v) if isinstance(v, np.generic) else v)
		for v in case.data_sets[0][side]
	]


def _feeds(case: TestCase) -> Arrays:
	return dict(zip((v.name for v in case.model.graph.input), _arrays(case, 0), strict=True))


def _is_float32(case: TestCase) -> bool:
	ends = (*case.model.graph.input, *case.model.graph.output)
	return any(value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT for value in ends)


def _runs(case: TestCase) -> bool:
	options = onnxruntime.SessionOptions()
	options.log_severity_level, options.intra_op_num_threads = 4, 1
	try:
		session = onnxruntime.InferenceSession(case.model.SerializeToString(), options)
		_assert_expected(case, session.run(None, _feeds(case)))
	except Exception:
		return False
	return True


def _assert_expected(case: TestCase, outputs: list) -> None:
	for values, expected in zip(outputs, _arrays(case, 1), strict=True):
		np.testing.assert_allclose(values, expected, case.rtol, case.atol, strict=True)


def main(names: list[str]) -> int:
	counted = cases(names or modules())
	failures = {case.name: reason for case in counted if (reason := failure(case))}
	for name, reason in failures.items():
		print(f"{name}: {reason}")
	passed = len(counted) - len(failures)
	stages = Counter(reason.partition(": ")[0] for reason in failures.values())
	print(f"onnx {onnx.__version__}, onnxruntime {onnxruntime.__version__}")
	print(f"{passed} of {len(counted)} cases pass ({passed / len(counted):.2%}). {dict(stages)}")
	return 0 if passed >= BAR * len(counted) else 1


if __name__ == "__main__":
	sys.exit(main(sys.argv[1:]))
