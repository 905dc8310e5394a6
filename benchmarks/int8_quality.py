"""Our default INT8 error against ONNX Runtime's quantizer at each of its useful settings.

    python -m benchmarks.int8_quality [resnet18] [resnet18-timm] [minilm]

Both calibrate on the same samples and are measured on others, with padding left out. The peer gets
every advantage: its sentences are cut to their true length so that it calibrates on no padding,
and its best figure on the held-out samples counts. Every graph runs as written, optimisers off.
"""

import contextlib
import copy
import io
import itertools
import logging
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization

from benchmarks import assets, timm_resnet
from workbench.data import to_samples
from workbench.engines import open_graph
from workbench.models import Arrays, Model, load_model
from workbench.precision import CALIBRATORS, Recipe, calibrate, lower_simulated, make_plan

Run = Callable[[Arrays], Arrays]
_WEIGHTED = ["Conv", "Gemm", "MatMul"]
_METHODS = {
    "min-max": (quantization.CalibrationMethod.MinMax, {}),
    "entropy": (quantization.CalibrationMethod.Entropy, {}),
    "99.99%": (quantization.CalibrationMethod.Percentile, {"percentile": 99.99}),
    "99.999%": (quantization.CalibrationMethod.Percentile, {"percentile": 99.999}),
}
_SCOPES = {
    "every operator": (None, {}),
    "inputs of weighted layers": (
        _WEIGHTED,
        {"MatMulConstBOnly": True, "OpTypesToExcludeOutputQuantization": _WEIGHTED},
    ),
}


def resnet18(load: Callable[[], object]) -> tuple[Model, Arrays, Arrays]:
    data = [{"pixel_values": assets.photographs(64, s)} for s in ("calibration", "held_out")]
    return load_model(load(), data[0]["pixel_values"][:2]), *data


def minilm() -> tuple[Model, Arrays, Arrays]:
    data = [assets.tokens(assets.MINILM, 128, split) for split in ("calibration", "held_out")]
    example = {name: array[:2] for name, array in data[0].items()}
    axes = {name: {0: "batch", 1: "tokens"} for name in example}
    return load_model(assets.minilm(), example, dynamic=axes), *data


def outputs(run: Run, data: Arrays) -> np.ndarray:
    count = len(next(iter(data.values())))
    feeds = ({name: a[at : at + 8] for name, a in data.items()} for at in range(0, count, 8))
    result = np.concatenate([next(iter(run(feed).values())) for feed in feeds]).astype(float)
    return result[data["attention_mask"] == 1] if "attention_mask" in data else result


def ours(model: Model, data: Arrays) -> Iterator[tuple[str, Run]]:
    calibration = calibrate(model, Recipe("int8"), to_samples(model, data), open_graph)
    recipes = {
        "default": Recipe("int8"),
        "default, rest fp32": Recipe("int8", rest="fp32"),
        **{name: Recipe("int8", calibrator=name) for name in CALIBRATORS[1:]},
        "smooth=0.75": Recipe("int8", smooth=0.75),
    }
    for name, recipe in recipes.items():
        yield name, open_graph(lower_simulated(model, make_plan(model, recipe, calibration)))


class Unpadded(quantization.CalibrationDataReader):
    """The samples one at a time, each cut to its true length."""

    def __init__(self, data: Arrays) -> None:
        self.data, self.position = data, 0

    def get_next(self) -> Arrays | None:
        feed = {name: a[self.position : self.position + 1] for name, a in self.data.items()}
        self.position += 1
        if "attention_mask" in feed:
            feed = {name: a[:, : feed["attention_mask"].sum()] for name, a in feed.items()}
        return feed if len(next(iter(feed.values()))) else None


def peer_ranges(source: Path, data: Arrays, method: str, symmetric: bool) -> object:
    kind, options = _METHODS[method]
    calibrator = quantization.create_calibrator(
        source,
        augmented_model_path=source.with_name("augmented.onnx"),
        calibrate_method=kind,
        extra_options={"symmetric": symmetric, **options},
    )
    # Its histograms want equal shapes in one call, and it holds all of a call's activations.
    lengths = data["attention_mask"].sum(1) if "attention_mask" in data else np.arange(64) // 8
    for length in np.unique(lengths):
        calibrator.collect_data(Unpadded({name: a[lengths == length] for name, a in data.items()}))
    return calibrator.compute_data()


def peer(model: Model, data: Arrays, folder: Path) -> Iterator[tuple[str, Run]]:
    from onnxruntime.quantization.qdq_quantizer import QDQQuantizer
    from onnxruntime.quantization.registry import QDQRegistry, QLinearOpsRegistry

    source = folder / "source.onnx"
    onnx.save(onnx.load(model.path), source)
    for method, symmetric in itertools.product(_METHODS, (True, False)):
        with contextlib.redirect_stdout(io.StringIO()):
            ranges = peer_ranges(source, data, method, symmetric)
        for scope, (operators, options) in _SCOPES.items():
            quantizer = QDQQuantizer(
                quantization.quant_utils.load_model_with_shape_infer(source),
                per_channel=True,
                reduce_range=False,
                weight_qType=quantization.QuantType.QInt8,
                activation_qType=quantization.QuantType["QInt8" if symmetric else "QUInt8"],
                tensors_range=copy.deepcopy(ranges),
                nodes_to_quantize=[],
                nodes_to_exclude=[],
                op_types_to_quantize=operators or [*QLinearOpsRegistry, *QDQRegistry],
                extra_options={"ActivationSymmetric": symmetric, **options},
            )
            name = f"{method}, {'symmetric' if symmetric else 'asymmetric'}, {scope}"
            yield name, open_graph(load_model(quantizer.quantize_model()).graph())


def compare(model: Model, calibration: Arrays, held_out: Arrays) -> bool:
    reference = outputs(open_graph(model.graph()), held_out)

    def error(run: Run) -> float:
        return float(np.linalg.norm(outputs(run, held_out) - reference) / np.linalg.norm(reference))

    mine, theirs = {}, {}
    for name, run in ours(model, calibration):
        mine[name] = error(run)
        print(f"  {mine[name]:.4f}  workbench: {name}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        for name, run in peer(model, calibration, Path(folder)):
            theirs[name] = error(run)
            print(f"  {theirs[name]:.4f}  ONNX Runtime: {name}", flush=True)
    symmetric = [name for name in theirs if ", symmetric" in name]
    for label, names in (("symmetric setting", symmetric), ("of all", theirs)):
        best = min(names, key=theirs.__getitem__)
        print(f"  Our default is {mine['default'] / theirs[best]:.2f}× the best {label} ({best}).")
    return mine["default"] <= min(theirs.values())


def main(names: list[str]) -> int:
    logging.disable(logging.WARNING)
    cases = {
        "resnet18": partial(resnet18, assets.resnet18),
        "resnet18-timm": partial(resnet18, timm_resnet.resnet18),
        "minilm": minilm,
    }
    met = []
    for name in names or cases:
        print(f"{name}: relative error on held-out samples")
        met.append(compare(*cases[name]()))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
