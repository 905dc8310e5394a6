"""What users hold, as a `Model`: ONNX in any form, and PyTorch."""

from workbench.models.loading import is_pretrained, load_model, needs_example
from workbench.models.memory import available_memory, release_memory
from workbench.models.model import Arrays, Model, TensorSpec
from workbench.models.module_paths import module_path
from workbench.models.pretrained import is_transformer
from workbench.models.signature import CallSignature
from workbench.models.storage import save_onnx
from workbench.models.torch_source import TorchSource

__all__ = [
	"Arrays",
	"CallSignature",
	"Model",
	"TensorSpec",
	"TorchSource",
	"available_memory",
	"is_pretrained",
	"is_transformer",
	"load_model",
	"module_path",
	"needs_example",
	"release_memory",
	"save_onnx",
]
