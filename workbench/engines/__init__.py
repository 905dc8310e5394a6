"""Back ends behind one contract: variants name them, and engines run them."""

from .backend import BACKENDS, register
from .building import (
	build_engine,
	build_from_graph,
	build_simulation,
	load_engine,
	plan_for,
)
from .choosing import (
	default_variants,
	describe_machine,
	parse_variant,
	reference_variant,
	runtime_identity,
	why_unavailable,
	worker_environment,
)
from .engine import Engine, EngineInfo, Timer
from .onnx_runtime import OnnxRuntime
from .pytorch.backend import PyTorch
from .rows import why_graph_mixes_rows
from .session import open_graph
from .simulated import Simulation
from .tensorrt.backend import TensorRT
from .variant import Variant

register(TensorRT())
register(OnnxRuntime())
register(PyTorch())
register(Simulation())

__all__ = [
	"BACKENDS",
	"Engine",
	"EngineInfo",
	"Timer",
	"Variant",
	"build_engine",
	"build_from_graph",
	"build_simulation",
	"default_variants",
	"describe_machine",
	"load_engine",
	"open_graph",
	"parse_variant",
	"plan_for",
	"reference_variant",
	"runtime_identity",
	"why_graph_mixes_rows",
	"why_unavailable",
	"worker_environment",
]
