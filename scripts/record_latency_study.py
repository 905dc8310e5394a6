"""Record the study that the latency lesson opens where there is no GPU.

python -m scripts.record_latency_study notebooks/resnet50_on_a_gpu.study     (GPU, timm)
"""

import sys

import workbench as wb
from benchmarks.peers.networks import images, timm_module


def slim(study: wb.Study) -> None:
	"""The lesson is about latency, and the tensors would take megabytes."""
	study.record.data.inputs = {}
	for row in study.record.rows.values():
		row.worst = []
		for tensor in row.outputs.values():
			tensor.batches, tensor.complete = [tensor.batches[0][:1]], False
		# Intervals come from the rounds, which stay exact. A call's time needs only 11 bits.
		for timing in row.timings:
			timing.device_ms = timing.device_ms.astype("f2").astype(float)
			timing.end_to_end_ms = timing.end_to_end_ms.astype("f2").astype(float)


def main(path: str) -> None:
	model = wb.load(timm_module("resnet50"), images(2), name="ResNet-50, seeded random weights")
	shapes = [(batch, 3, 224, 224) for batch in (1, 32, 32)]
	wide = wb.Profile({model.inputs[0].name: shapes})
	variants = [
		"torch:fp16",
		"torch:fp16+graph",
		"trt:fp16",
		wb.Variant("trt", "fp16", name="trt:fp16, a copy"),
		wb.Variant("trt", "fp16", profiles=[wide], name="trt:fp16, one profile"),
	]
	study = wb.compare(model, variants, batch_sizes=[1, 8, 32], warmup=20, runs=160)
	slim(study)
	study.save(path)
	print(study, study.latency().to_string(), sep="\n")


if __name__ == "__main__":
	main(sys.argv[1])
