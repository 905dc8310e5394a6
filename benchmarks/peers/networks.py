"""Well-known image networks with seeded random weights, so that nothing is downloaded."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from onnx import numpy_helper

_LIGHT_GRAPHS = Path(onnx.__file__).parent / "backend/test/data/light"
# VGG-16 is VGG-19 without the fourth convolution of its last three stages.
_ONLY_IN_VGG19 = (7, 11, 15)


def images(count: int, seed: int = 0) -> np.ndarray:
	"""Noise with a colour and a contrast of its own, so that pooling leaves the images apart."""
	rng = np.random.default_rng(seed)
	contrast, colour = rng.uniform(0.2, 1.5, (count, 3, 1, 1)), rng.normal(size=(count, 3, 1, 1))
	return (rng.normal(size=(count, 3, 224, 224)) * contrast + colour).astype(np.float32)


def timm_module(name: str) -> torch.nn.Module:
	"""Scaled as training would leave it: batch norms fit their inputs, and no branch is zero."""
	import timm

	torch.manual_seed(0)
	module = timm.create_model(name)
	for path, layer in module.named_modules():
		if isinstance(layer, torch.nn.BatchNorm2d):
			layer.momentum = None
			torch.nn.init.constant_(layer.weight, 0.1 if path.endswith("bn3") else 1.0)
	with torch.no_grad():
		module.train()(torch.from_numpy(images(8, seed=1)))
	return module.eval()


def light_graph(name: str) -> onnx.ModelProto:
	"""One of the onnx package's opset 9 graphs, whose constant weights are drawn anew."""
	model = onnx.load(_LIGHT_GRAPHS / f"light_{name.replace('vgg16', 'vgg19')}.onnx")
	graph = model.graph
	if name == "vgg16":
		convolutions = [node for node in graph.node if node.op_type == "Conv"]
		for position in _ONLY_IN_VGG19:
			source, output = convolutions[position].input[0], convolutions[position].output
			convolutions[position].CopyFrom(onnx.helper.make_node("Identity", [source], output))
	constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
	uses = {value: (node.op_type, at) for node in graph.node for at, value in enumerate(node.input)}
	uses |= {
		node.input[0]: uses[node.output[0]]
		for node in graph.node
		if node.op_type in ("Unsqueeze", "Reshape") and node.output[0] in uses
	}
	rng = np.random.default_rng(0)
	for node in [node for node in graph.node if node.op_type == "ConstantOfShape"]:
		graph.node.remove(node)
		if node.output[0] in uses:
			weights = _draw(rng, tuple(constants[node.input[0]]), *uses[node.output[0]])
			graph.initializer.append(numpy_helper.from_array(weights, node.output[0]))
	model.ir_version = 4  # from which weights need not be listed as inputs
	if graph.node[-1].op_type != "Softmax":  # DenseNet; a relative tolerance suits no logit near 0
		logits, graph.output[0].name = graph.output[0].name, "probabilities"
		graph.node.append(onnx.helper.make_node("Softmax", [logits], ["probabilities"]))
	_scale_logits(model)
	return model


def with_dynamic_batch(model: onnx.ModelProto) -> onnx.ModelProto:
	"""For a graph whose only Reshape flattens the features."""
	graph = model.graph
	weights = {tensor.name: tensor for tensor in graph.initializer}
	for value in [*graph.input, *graph.output]:
		if value.name not in weights:
			value.type.tensor_type.shape.dim[0].dim_param = "batch"
	(target,) = (weights[node.input[1]] for node in graph.node if node.op_type == "Reshape")
	target.CopyFrom(numpy_helper.from_array(np.array([0, -1]), target.name))
	del graph.value_info[:]
	return model


def _scale_logits(model: onnx.ModelProto) -> None:
	"""Bring their deviation to about 1: a saturated softmax would hide any error."""
	graph = model.graph
	last = [node for node in graph.node if node.op_type in ("Conv", "Gemm")][-1]
	graph.output.add(name=last.output[0])
	onnxruntime.set_default_logger_severity(3)
	session = onnxruntime.InferenceSession(model.SerializeToString())
	(logits,) = session.run(last.output, {session.get_inputs()[0].name: images(1)})
	graph.output.pop()
	name = next((node.input[0] for node in graph.node if last.input[1] in node.output), last.input[1])
	weights = next(tensor for tensor in graph.initializer if tensor.name == name)
	weights.raw_data = (numpy_helper.to_array(weights) / logits.std()).tobytes()


def _draw(rng: np.random.Generator, shape: tuple[int, ...], user: str, operand: int) -> np.ndarray:
	if user in ("Conv", "Gemm") and operand == 1:
		fan_in = np.prod(shape[1:]) if user == "Conv" else shape[-1]
		return rng.standard_normal(shape, np.float32) * np.float32(np.sqrt(2 / fan_in))
	if user == "Mul" or (user == "BatchNormalization" and operand in (1, 4)):
		low, high = (1.0, 2.0) if operand == 4 else (0.7, 1.2)  # a variance, or a scale
		return rng.uniform(low, high, shape).astype(np.float32)
	return rng.normal(0, 0.05, shape).astype(np.float32)
