"""ONNX Runtime, as it would be deployed: the typed graph, with the optimisers on."""

import json
import re
import statistics
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx_ir as ir
import onnxruntime

from workbench.data import Profile
from workbench.engines import effective, machine
from workbench.engines.backend import Backend, Destination, Layer, Request, Route, Runner, Values
from workbench.engines.onnx_target import IntegerKernels, has_integer_kernels
from workbench.engines.session import Session, session_options, stored_graph
from workbench.engines.values import as_array, deliver
from workbench.engines.variant import Variant
from workbench.errors import BuildError, UnavailableError
from workbench.files import Scratch
from workbench.models import Model
from workbench.precision import Target, lower_typed

_CUDA = "CUDAExecutionProvider"
_PROFILED_CALLS = 5
#: A normalisation, a sum and an activation.
_MOST_FUSED = 3
_KERNEL_EVENT = "_kernel_time"
_FUSION_MARKS = re.compile(r"^fused |/MatMulAdd.*|/\w+Fusion/$|(_nhwc)?(_token_\d+)+$|_nhwc$")


class OnnxRuntime(Backend):
    name = "ort"
    aliases = ("onnxruntime", "onnx-runtime", "onnx")
    options = ("rest", "calibrator", "smooth")
    rest = "fp32"

    def library(self) -> str:
        return f"onnxruntime {onnxruntime.__version__}"

    def why_unavailable(self, variant: Variant, model: Model | None) -> str | None:
        if self.device(variant) != "cpu":
            return _why_no_cuda(self.device(variant), variant.precision)
        for precision in {variant.precision, variant.rest} & {"tf32", "bf16"}:
            return (
                f"ONNX Runtime has no {precision} on the CPU. "
                f"Use sim:{variant.precision} to see the error that it would give."
            )
        return None

    def target(self, variant: Variant) -> Target:
        return IntegerKernels() if has_integer_kernels(variant.recipe) else Target()

    def build(self, request: Request) -> Runner:
        plan = request.plan()
        request.progress("converting", None)
        graph = lower_typed(request.model, plan)
        request.progress("building", None)
        return self._open(graph, request.variant, effective.of_plan(request.model, plan))

    def build_graph(self, graph: ir.Model, variant: Variant, profiles: Sequence[Profile]) -> Runner:
        return self._open(graph, variant, effective.of_graph(graph))

    def read(self, files: Scratch, settings: dict[str, Any], device: str) -> Runner:
        if device != "cpu" and (reason := _why_no_cuda(device, "fp32")):
            raise UnavailableError(reason)
        arithmetic = effective.Arithmetic.from_json(settings["arithmetic"])
        return OptimisedRunner(files, arithmetic, device)

    def _open(self, graph: ir.Model, variant: Variant, arithmetic: effective.Arithmetic) -> Runner:
        graph = graph.clone()
        _unshare_int8_constants(graph)
        return OptimisedRunner(stored_graph(graph), arithmetic, self.device(variant))


class SessionRunner(Runner):
    """Runs the graph in `files`, and saves itself as those files."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._last_ms: float | None = None
        self.size_bytes = sum(file.stat().st_size for file in session.files.path.iterdir())

    def run(self, feeds: Values, route: Route, destination: Destination) -> Values:
        arrays = {name: as_array(value) for name, value in feeds.items()}
        start = time.perf_counter()
        outputs = self._session.run(arrays)
        self._last_ms = (time.perf_counter() - start) * 1e3
        return {name: deliver(value, destination) for name, value in outputs.items()}

    @property
    def last_ms(self) -> float | None:
        return self._last_ms

    def files(self) -> dict[str, Path]:
        return {file.name: file for file in self._session.files.path.iterdir()}

    def close(self) -> None:
        del self._session


class OptimisedRunner(SessionRunner):
    def __init__(self, files: Scratch, arithmetic: effective.Arithmetic, device: str) -> None:
        self.device = device
        self.settings = {"arithmetic": arithmetic}
        self._has_fp8 = "fp8" in arithmetic.formats
        self._providers = providers_for(device, use_tf32=int("tf32" in arithmetic.formats))
        super().__init__(Session(files, self._options(), self._providers))
        if device != "cpu" and _CUDA not in self._session.native.get_providers():
            raise BuildError(
                "ONNX Runtime could not start CUDA, and would have run on the CPU. "
                "Install the CUDA and cuDNN versions that this onnxruntime-gpu needs."
            )
        self.effective, self.notes = _what_really_runs(arithmetic, device)

    def layers(self, feeds: Values, route: Route) -> list[Layer]:
        log = Scratch()
        options = self._options()
        options.enable_profiling = True
        options.profile_file_prefix = str(log.path / "profile")
        session = Session(self._session.files, options, self._providers)
        for _ in range(_PROFILED_CALLS):
            session.run({name: as_array(value) for name, value in feeds.items()})
        times = defaultdict(list)
        for event in json.loads(Path(session.native.end_profiling()).read_bytes()):
            if event["cat"] == "Node" and event["name"].endswith(_KERNEL_EVENT):
                layer = event["name"].removesuffix(_KERNEL_EVENT), event["args"]["op_name"]
                times[layer].append(event["dur"] / 1e3)
        # A fused layer is named after one of its nodes, or after that node's output.
        nodes = list(ir.load(session.path).graph.all_nodes())
        named = {f"{value.name}_nchwc": node for node in nodes for value in node.outputs}
        named |= {str(node.name): node for node in nodes}
        layers = []
        for (name, operator), calls in times.items():
            inside = _fused_up_to(named.get(name, named.get(_FUSION_MARKS.sub("", name))), operator)
            layers.append(Layer(name, operator, statistics.median(calls), inside))
        return layers

    def _options(self) -> onnxruntime.SessionOptions:
        options = session_options(optimise=True)
        if self._has_fp8:
            # Its optimisers take fp8 for an integer type, and drop the Relu before a quantizer.
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        return options


def _fused_up_to(node: ir.Node | None, operator: str) -> tuple[str, ...]:
    """A convolution's kernel may bear the name of the sum or the activation that it took in."""
    paths = [] if node is None else [[node]]
    for path in paths if "Conv" in operator else ():
        if path[0].op_type.startswith("Conv"):
            return tuple(str(one.name) for one in path)
        if len(path) <= _MOST_FUSED:
            paths += [[earlier, *path] for earlier in path[0].predecessors()]
    return () if node is None else (str(node.name),)


def providers_for(device: str, **options: int) -> list[Any]:
    if device == "cpu":
        return ["CPUExecutionProvider"]
    return [(_CUDA, {"device_id": machine.gpu_index(device), **options}), "CPUExecutionProvider"]


def _unshare_int8_constants(graph: ir.Model) -> None:
    """ONNX Runtime's guard against int8 saturation cannot convert a constant twice."""
    for part in graph.graphs():
        for value in list(part.initializers.values()):
            uses = [use for use in value.uses() if use.node.op_type == "DequantizeLinear"]
            if value.dtype != ir.DataType.INT8 or value.const_value is None:
                continue
            for number, (node, slot) in enumerate(uses[1:]):
                name = f"{value.name}/copy_{number}"
                copy = ir.val(name, const_value=ir.tensor(value.const_value.numpy(), name=name))
                part.register_initializer(copy)
                node.replace_input_with(slot, copy)


def _what_really_runs(arithmetic: effective.Arithmetic, device: str) -> tuple[str, tuple[str, ...]]:
    summary, notes = arithmetic.summary, arithmetic.notes
    if device != "cpu":
        return summary, (
            *notes,
            "On CUDA, ONNX Runtime's time includes copies to and from the host.",
        )
    if "fp16" in arithmetic.formats:
        note = (
            "On the CPU, ONNX Runtime stores fp16 but computes most operators in fp32, which hides "
            "overflow. Use sim:fp16 to see the error of true fp16."
        )
        return f"{summary}, {effective.WIDENED}", (*notes, note)
    if "fp8" in arithmetic.formats:
        note = (
            "On the CPU, ONNX Runtime rounds to fp8 and then computes in fp32, so it is no faster."
        )
        return f"{summary}, {effective.WIDENED}", (*notes, note)
    return summary, notes


def _why_no_cuda(device: str, precision: str) -> str | None:
    if reason := machine.why_no_gpu(device, precision):
        return reason
    if _CUDA not in onnxruntime.get_available_providers():
        return "This ONNX Runtime has no CUDA. Install onnxruntime-gpu in place of onnxruntime."
    return None
