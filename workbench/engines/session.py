"""ONNX Runtime sessions on graphs of any size."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
import onnxruntime

from workbench.errors import BuildError, EngineError
from workbench.files import Scratch

Arrays = dict[str, np.ndarray]

# Protobuf ends at 2 GiB, and well before that a file costs less memory than three copies do.
_INLINE_LIMIT_BYTES = 2**26
_FATAL_ONLY = 4


def open_graph(graph: ir.Model) -> Callable[[Arrays], Arrays]:
    """Return a function that runs `graph` on the CPU exactly as written, with no optimiser."""
    session = Session(graph, session_options(optimise=False))
    return session.run


def session_options(*, optimise: bool) -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    if optimise:
        # Idle threads may spin during a run, but not after it, where they would slow a rival.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        # Without this, int8 kernels saturate on x86 processors that lack VNNI.
        options.add_session_config_entry("session.x64quantprecision", "1")
    else:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return options


def weight_bytes(graph: ir.Model) -> int:
    values = (value for part in graph.graphs() for value in part.initializers.values())
    return sum(value.const_value.nbytes for value in values if value.const_value is not None)


class Session:
    def __init__(
        self,
        graph: ir.Model,
        options: onnxruntime.SessionOptions,
        providers: Sequence[Any] = ("CPUExecutionProvider",),
    ) -> None:
        self._folder = Scratch()
        path = self._folder.path / "graph.onnx"
        write_graph(graph, path)
        try:
            self.native = onnxruntime.InferenceSession(path, options, providers)
        except Exception as error:  # its errors share no base class
            raise BuildError(f"ONNX Runtime cannot load the graph: {error}") from error
        self.native.disable_fallback()
        self._inputs = [spec.name for spec in self.native.get_inputs()]
        self._outputs = [spec.name for spec in self.native.get_outputs()]

    def run(self, feeds: Arrays) -> Arrays:
        needed = {name: np.asarray(feeds[name]) for name in self._inputs if name in feeds}
        try:
            results = self.native.run(None, needed)
        except Exception as error:
            raise EngineError(f"ONNX Runtime cannot run the graph: {error}") from error
        return dict(zip(self._outputs, results, strict=True))


def write_graph(graph: ir.Model, path: Path) -> None:
    """Write the graph to `path`, with its weights in a file beside it if they are large."""
    if weight_bytes(graph) > _INLINE_LIMIT_BYTES:
        ir.save(graph, path, external_data=f"{path.name}.data", size_threshold_bytes=1024)
        return
    inline = graph.clone()
    ir.external_data.load_to_model(inline)
    ir.save(inline, path)
