"""ONNX Runtime's static quantizer at each of its useful settings.

Weights have a scale for each channel and their full range, and only the inputs of weighted layers
are quantized. Its other choices there, the defaults too, only add rounding and are left out.
So is entropy calibration, which comes close to min-max on both text models, and is never best.
"""

import contextlib
import copy
import io
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization
from onnxruntime.quantization import CalibrationMethod, QuantType
from onnxruntime.quantization.qdq_quantizer import QDQQuantizer

from benchmarks.peers.figures import Arrays

_WEIGHTED = ["Conv", "Gemm", "MatMul"]
_SCOPE = {"MatMulConstBOnly": True, "OpTypesToExcludeOutputQuantization": _WEIGHTED}
_PERCENTILES = (99.9, 99.99, 99.999)


class _Unpadded(quantization.CalibrationDataReader):
	"""The samples one at a time, each cut to its true length."""

	def __init__(self, data: Arrays) -> None:
		self.data, self.position = data, 0

	def get_next(self) -> Arrays | None:
		feed = {name: a[self.position : self.position + 1] for name, a in self.data.items()}
		self.position += 1
		if "attention_mask" in feed:
			feed = {name: a[:, : feed["attention_mask"].sum()] for name, a in feed.items()}
		return feed if len(next(iter(feed.values()))) else None


def models(source: Path, data: Arrays, symmetric: bool) -> Iterator[tuple[str, onnx.ModelProto]]:
	"""A model for each calibration method, as `quantize_static` makes it from those ranges."""
	for method, ranges in _ranges(source, data, symmetric):
		quantizer = QDQQuantizer(
			quantization.quant_utils.load_model_with_shape_infer(source),
			per_channel=True,
			reduce_range=False,
			weight_qType=QuantType.QInt8,
			activation_qType=QuantType.QInt8 if symmetric else QuantType.QUInt8,
			tensors_range=copy.deepcopy(ranges),
			nodes_to_quantize=[],
			nodes_to_exclude=[],
			op_types_to_quantize=_WEIGHTED,
			extra_options={"ActivationSymmetric": symmetric, **_SCOPE},
		)
		yield method, quantizer.quantize_model()


def _ranges(source: Path, data: Arrays, symmetric: bool) -> Iterator[tuple[str, object]]:
	def collect(method: CalibrationMethod, **options: bool) -> quantization.CalibraterBase:
		calibrator = quantization.create_calibrator(
			source,
			_WEIGHTED,
			source.with_name("augmented.onnx"),
			method,
			extra_options={"symmetric": symmetric, **options},
		)
		# Its histograms want equal shapes in one call, and hold all of a call's activations.
		places = np.arange(len(next(iter(data.values()))))
		calls = data["attention_mask"].sum(1) if "attention_mask" in data else places // 8
		if method == CalibrationMethod.MinMax:
			calls = np.zeros_like(calls)
		for call in np.unique(calls):
			calibrator.collect_data(_Unpadded({name: a[calls == call] for name, a in data.items()}))
		return calibrator

	with contextlib.redirect_stdout(io.StringIO()):
		found = {
			"min-max": collect(CalibrationMethod.MinMax).compute_data(),
			"mean min-max": collect(CalibrationMethod.MinMax, moving_average=True).compute_data(),
		}
		histograms = collect(CalibrationMethod.Percentile)
		for percentile in _PERCENTILES:
			histograms.collector.percentile = percentile
			found[f"{percentile}%"] = histograms.compute_data()
	return iter(found.items())
