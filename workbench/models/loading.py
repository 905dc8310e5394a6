"""From whatever the user holds to a `Model`."""

from typing import Any

import onnx
import onnx_ir as ir

from workbench.files import user_path
from workbench.models import onnx_source
from workbench.models.model import Model, describe_snapshot


def load_model(
    source: Any,
    example: Any = None,
    *,
    dynamic: Any = None,
    name: str | None = None,
    allow_pickle: bool = False,
) -> Model:
    if isinstance(source, Model):
        return source
    file = None
    if isinstance(source, ir.Model):
        source = ir.to_proto(source)
    if isinstance(source, bytes):
        source = onnx_source.parse(source, "The model")
    if not isinstance(source, onnx.ModelProto):
        file = user_path(source)
        source = onnx_source.parse(file.read_bytes(), f"'{file}'")
    scratch = onnx_source.snapshot(onnx_source.read_graph(source, "The model", file))
    return describe_snapshot(scratch, name or (file.stem if file else source.graph.name))
