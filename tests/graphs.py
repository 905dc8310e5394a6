"""Small ONNX models for tests."""

import numpy as np
import onnx
import onnx.parser


def model_from_text(graph, opset=20, **weights):
	"""Build a model from ONNX's text syntax, with arrays as its weights.

	Each node is named after its first output.

	    model_from_text("g (float[N,4] x) => (float[N,4] y) { y = Mul(x, w) }", w=np.ones(4, "f"))
	"""
	model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> {graph}')
	for name, array in weights.items():
		model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
	for node in model.graph.node:
		node.name = node.name or node.output[0]
	return model


def mlp(seed=0, width=16, classes=10):
	"""Two dense layers with a dynamic batch: x (N, width) -> logits (N, classes)."""
	rng = np.random.default_rng(seed)
	return model_from_text(
		f"""mlp (float[N,{width}] x) => (float[N,{classes}] logits) {{
            hidden = Gemm(x, w1, b1)
            active = Relu(hidden)
            logits = MatMul(active, w2)
        }}""",
		w1=rng.normal(0, 0.3, (width, 64)).astype("f"),
		b1=rng.normal(0, 0.1, 64).astype("f"),
		w2=rng.normal(0, 0.3, (64, classes)).astype("f"),
	)


def root_of_square():
	"""sqrt(x * x), whose square overflows fp16 from 256 up."""
	return model_from_text("g (float[N,4] x) => (float[N,4] y) { square = Mul(x, x)\n y = Sqrt(square) }")
