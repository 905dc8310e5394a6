"""Back ends behind one contract: variants name them, and engines run them."""

from workbench.engines.backend import BACKENDS, register
from workbench.engines.building import (
	build_engine,
	build_from_graph,
	build_simulation,
	load_engine,
	plan_for,
)
from workbench.engines.choosing import (
	default_variants,
	describe_machine,
	parse_variant,
	reference_variant,
	runtime_identity,
	why_unavailable,
	worker_environment,
)
from workbench.engines.engine import Engine, EngineInfo, Timer
from workbench.engines.onnx_runtime import OnnxRuntime
from workbench.engines.pytorch.backend import PyTorch
from workbench.engines.rows import why_graph_mixes_rows
from workbench.engines.session import open_graph
from workbench.engines.simulated import Simulation
from workbench.engines.tensorrt.backend import TensorRT
from workbench.engines.variant import Variant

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
