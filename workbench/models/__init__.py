"""What users hold, as a `Model`: ONNX in any form, and PyTorch."""

from .loading import is_pretrained, load_model, needs_example
from .memory import available_memory, release_memory
from .model import Arrays, Model, TensorSpec
from .module_paths import module_path
from .pretrained import is_transformer
from .signature import CallSignature
from .storage import save_onnx
from .torch_source import TorchSource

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
