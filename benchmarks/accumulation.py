"""How TensorRT adds up the terms of a product, and what that does to a whole model's fp16 error.

    python -m benchmarks.accumulation [layers] [resnet18] [minilm] [--backend trt] [--save FILE.npz]

`layers` runs single products on inputs that the format holds exactly, so all the error is in the
sum, and sets the result beside two candidates: an fp32 sum rounded once, and a running sum that is
rounded to the format after every 16 terms. The models are run twice: as they are exported, and
with casts around each product that force an fp32 sum of the same fp16 values.
"""

import argparse
from collections.abc import Iterator

import numpy as np
import onnx_ir as ir
from numpy.lib.stride_tricks import sliding_window_view

from workbench.data import derive_profile
from workbench.engines import build_engine, build_from_graph, open_graph, parse_variant
from workbench.models import Model, load_model
from workbench.precision import FORMATS, Recipe, lower_simulated, lower_typed, make_plan
from workbench.precision.editor import Editor
from workbench.precision.operators import PRODUCTS

#: The terms that one tensor-core instruction adds to the running sum.
_TERMS = 16
_FLOAT = ir.DataType.FLOAT


def error(values: np.ndarray, reference: np.ndarray) -> float:
    return float(np.linalg.norm(values.astype(float) - reference) / np.linalg.norm(reference))


def single_layer(name: str, op_type: str, x: np.ndarray, w: np.ndarray) -> Model:
    """Its ends have the format's own type: a cast after a product would fuse into it."""
    dtype = FORMATS[name].dtype if name == "fp16" else _FLOAT
    weight = ir.val("w", dtype, w.shape, const_value=ir.tensor(w.astype(dtype.numpy())))
    data = ir.val("x", dtype, x.shape)
    node = ir.node(op_type, [data, weight], outputs=[ir.val("y", dtype)])
    graph = ir.Graph(
        [data], node.outputs, nodes=[node], initializers=[weight], opset_imports={"": 20}, name="g"
    )
    return load_model(ir.to_proto(ir.Model(graph, ir_version=10)))


def products() -> Iterator[tuple[str, str, np.ndarray, np.ndarray]]:
    rng = np.random.default_rng(0)
    shapes = [("fp16", "MatMul", (256, k), (k, 256)) for k in (16, 64, 256, 1024, 4096)]
    shapes += [("fp16", "Conv", (4, c, 16, 16), (64, c, 3, 3)) for c in (16, 64, 256)]
    for name in ("bf16", "tf32"):
        shapes += [(name, "MatMul", (256, 1024), (1024, 256))]
        shapes += [(name, "Conv", (4, 64, 16, 16), (64, 64, 3, 3))]
    for name, op_type, *sizes in shapes:
        # TF32 is given fp32 values, to see how it rounds them.
        held = FORMATS["fp32" if name == "tf32" else name]
        yield name, op_type, *(held.round(rng.normal(size=size)) for size in sizes)


def as_matrices(x: np.ndarray, w: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A convolution as a matrix product, with the channels innermost."""
    if x.ndim == 4:
        windows = sliding_window_view(x, w.shape[2:], (2, 3)).transpose(0, 2, 3, 4, 5, 1)
        x, w = windows.reshape(-1, w[0].size), w.transpose(2, 3, 1, 0).reshape(-1, len(w))
    return x.astype(float), w.astype(float)


def candidates(name: str, x: np.ndarray, w: np.ndarray) -> dict[str, np.ndarray]:
    to_format = FORMATS[name].round
    if name == "tf32":
        cut = [(a.astype("f").view("I") >> 13 << 13).view("f").astype(float) for a in (x, w)]
        return {"rounded": to_format(x).astype(float) @ to_format(w), "truncated": cut[0] @ cut[1]}
    running = np.zeros((len(x), w.shape[1]))
    for start in range(0, len(w), _TERMS):
        running = to_format(running + x[:, start : start + _TERMS] @ w[start : start + _TERMS])
    return {"fp32 sum": to_format(x @ w), f"{name} sum": running}


def layers(backend: str) -> dict[str, np.ndarray]:
    raw = {}
    for name, op_type, x, w in products():
        variant = parse_variant(f"{backend}:{name}")
        model = single_layer(name, op_type, x, w)
        with build_engine(model, variant, calibration=None, profiles=()) as engine:
            y = engine.run({"x": x.astype(model.inputs[0].dtype)})["y"].astype("f")
        left, right = as_matrices(x, w)
        y, exact = np.moveaxis(y, 1, -1).reshape(len(left), -1), left @ right
        label = f"{name} {op_type} of {len(right)} terms"
        raw[label] = y
        fits = (
            f"{kind}: {error(guess, exact):.2e}, "
            f"{np.isclose(guess, y, rtol=1e-5, atol=0).mean():.0%} equal"
            for kind, guess in candidates(name, left, right).items()
        )
        print(f"{label:26} error {error(y, exact):.2e} | {' | '.join(fits)}", flush=True)
    return raw


def force_fp32_sums(graph: ir.Model) -> ir.Model:
    editor = Editor(graph)
    for node in [node for node in graph.graph if node.op_type in PRODUCTS]:
        editor.write_before(node)
        for index, value in enumerate(node.inputs):
            if value is not None and value.const_value is not None:
                widened = editor.constant(value.const_value.numpy().astype("f"), "widened")
            else:
                widened = value and editor.cast(value, _FLOAT, "widened")
            node.replace_input_with(index, widened)
        result = node.outputs[0]
        readers, result.dtype = list(result.uses()), _FLOAT
        editor.write_after(node)
        narrowed = editor.cast(result, ir.DataType.FLOAT16, "narrowed")
        for reader, index in readers:
            reader.replace_input_with(index, narrowed)
    return graph


def whole_model(name: str, backend: str) -> None:
    from benchmarks import assets

    if name == "resnet18":
        feeds = {"pixel_values": assets.photographs(32)}
        model, real = load_model(assets.resnet18(), feeds["pixel_values"][:2]), slice(None)
    else:
        feeds = assets.tokens(assets.MINILM, 32)
        model = load_model(assets.minilm(), {key: array[:2] for key, array in feeds.items()})
        real = feeds["attention_mask"] == 1
    plan, output = make_plan(model, Recipe("fp16")), model.outputs[0].name
    reference = open_graph(model.graph())(feeds)[output][real].astype(float)
    results = {"simulated": open_graph(lower_simulated(model, plan))(feeds)}
    graphs = {
        "as exported": lower_typed(model, plan),
        "with fp32 sums": force_fp32_sums(lower_typed(model, plan)),
    }
    profiles = [derive_profile(model, [feeds])]
    for label, graph in graphs.items():
        with build_from_graph(graph, parse_variant(f"{backend}:fp16"), profiles) as engine:
            results[f"{backend} {label}"] = engine.run(feeds)
    errors = (f"{label} {error(y[output][real], reference):.2e}" for label, y in results.items())
    print(f"{name} in fp16: {', '.join(errors)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["layers", "resnet18", "minilm"])
    parser.add_argument("--backend", default="trt")
    parser.add_argument("--save", help="where to keep the raw outputs of the single layers")
    options = parser.parse_args()
    for part in options.parts:
        if part != "layers":
            whole_model(part, options.backend)
        elif (raw := layers(options.backend)) and options.save:
            np.savez_compressed(options.save, **raw)


if __name__ == "__main__":
    main()
