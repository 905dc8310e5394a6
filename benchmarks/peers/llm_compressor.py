"""llm-compressor's int4 weights: symmetric, in groups, with the head and embeddings left alone."""

import torch

from benchmarks.peers.figures import Arrays


def quantize(model: torch.nn.Module, weights: str, block: int, calibration: Arrays) -> None:
	"""In place, by "round" or "gptq". All but the format is left at the package's defaults."""
	try:
		from llmcompressor import oneshot
		from llmcompressor.modifiers.gptq import GPTQModifier
		from llmcompressor.modifiers.quantization import QuantizationModifier
	except ImportError as error:
		raise SystemExit(
			f"The peer cannot be imported ({error}). Run with --peers FILE --peers-only after "
			"`pip install llmcompressor`, and then here with --peers FILE."
		) from None
	grid = {"num_bits": 4, "type": "int", "symmetric": True, "strategy": "group"}
	group = {"targets": ["Linear"], "weights": grid | {"group_size": block}}
	options = {"config_groups": {"int4": group}, "ignore": ["lm_head"]}
	if weights == "round":
		oneshot(model=model, recipe=QuantizationModifier(**options))
		return
	passages = torch.utils.data.DataLoader(torch.utils.data.StackDataset(**calibration))
	oneshot(model=model, recipe=GPTQModifier(**options), dataset=passages)
