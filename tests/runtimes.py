"""Skips, for what some allowed version of a library lacks."""

import onnxruntime
import pytest
from packaging.version import Version

# The floor is the last release for Intel Macs. It has fewer kernels, and loads fewer graphs.
needs_recent_ort = pytest.mark.skipif(
	Version(onnxruntime.__version__) < Version("1.30"), reason="needs ONNX Runtime 1.30"
)


def torchscript():
	import torch

	return torch.jit if hasattr(torch.jit, "trace") else pytest.skip("this PyTorch has no TorchScript")
