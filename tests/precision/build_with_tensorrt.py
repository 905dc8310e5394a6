"""Parse and build each ONNX file with TensorRT-RTX, which needs no GPU, and note what happened."""

import sys
from pathlib import Path

import tensorrt_rtx as trt


class Logger(trt.ILogger):
	def __init__(self):
		super().__init__()
		self.errors = []

	def log(self, severity, message):
		if severity in (self.Severity.ERROR, self.Severity.INTERNAL_ERROR):
			self.errors.append(message)


def verdict(path, logger):
	"""A file such as `a.SM120.onnx` is built for that compute capability alone."""
	builder = trt.Builder(logger)
	network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
	parser = trt.OnnxParser(network, logger)
	if not parser.parse(path.read_bytes()):
		return "not parsed"
	config, profile = builder.create_builder_config(), builder.create_optimization_profile()
	for tensor in map(network.get_input, range(network.num_inputs)):
		profile.set_shape(tensor.name, *([[4 if size < 0 else size for size in tensor.shape]] * 3))
	config.add_optimization_profile(profile)
	for capability in path.suffixes[:-1]:
		config.num_compute_capabilities = 1
		config.set_compute_capability(getattr(trt.ComputeCapability, capability[1:]), 0)
	built = builder.build_serialized_network(network, config)
	return "parsed, refused" if built is None else "parsed, built"


if __name__ == "__main__":
	log = Logger()
	for file in map(Path, sys.argv[1:]):
		log.errors.clear()
		file.with_suffix(".txt").write_text(f"{trt.__version__} {verdict(file, log)} {log.errors}")
