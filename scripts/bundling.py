"""Write an example's folder, in the form that `workbench.examples` reads."""

import io
import json
import lzma
from pathlib import Path

import numpy as np
import onnx_ir as ir

EXAMPLES = Path(__file__).parent.parent / "workbench" / "examples"
#: Tells the packer that the content comes in groups of four bytes, as fp32 weights do.
_FLOATS = [{"id": lzma.FILTER_LZMA2, "lc": 0, "lp": 2, "pb": 2}]


def bundle(name: str, graph: ir.Model, samples: dict[str, np.ndarray], **about: object) -> None:
	folder, arrays = EXAMPLES / name, io.BytesIO()
	folder.mkdir(exist_ok=True)
	model = ir.to_proto(graph).SerializeToString()
	(folder / "model.onnx.xz").write_bytes(lzma.compress(model, filters=_FLOATS))
	if samples:
		np.savez(arrays, **{key: _stored(values) for key, values in samples.items()})
		(folder / "samples.npz.xz").write_bytes(lzma.compress(arrays.getvalue()))
	(folder / "about.json").write_text(json.dumps(about, indent=2) + "\n")


def _stored(values: np.ndarray) -> np.ndarray:
	"""Pictures go back to their 8 bits."""
	if values.dtype != np.float32:
		return values
	pixels = np.round(values * 255).astype(np.uint8)
	assert np.array_equal(pixels / np.float32(255), values)
	return pixels
