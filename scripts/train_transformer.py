"""Train `example:transformer`, which names the most frequent digit in a list.

    python -m scripts.train_transformer

Large trained transformers grow very large activations, and one this small does not. So the fault
is planted: a few layers train with a fixed gain, which is then folded into their weights. That
gives three overflows in fp16, of the kinds that GPT-2 and T5 have:

1. Block 0's GELU cubes values above 40. Its tanh discards the infinity, so this is harmless.
2. Block 1 writes values above 256, whose squares overflow in every later norm. Those norms then
   return zeros, so the answers are wrong and hold no NaN.
3. Block 2 writes values above 65,504, but only once the norm before it has been repaired.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn

from scripts.bundling import bundle
from workbench.models import load_model

DIGITS, PADDING = 10, 10
SHORTEST, LONGEST = 6, 20
WIDTH, HEADS, HIDDEN = 48, 4, 96
STEPS, BATCH, SAMPLES = 900, 64, 256
GAINS = {
	"blocks.0.mlp.up": 32.0,
	"blocks.0.mlp.down": 1 / 32,
	"blocks.1.mlp.down": 800.0,
	"blocks.2.attention.out": 800.0,
	"blocks.2.mlp.down": 150_000.0,
}


class Norm(nn.Module):
	"""T5's root-mean-square norm."""

	def __init__(self) -> None:
		super().__init__()
		self.weight = nn.Parameter(torch.ones(WIDTH))

	def forward(self, x: Tensor) -> Tensor:
		return x / torch.sqrt(x.pow(2).mean(-1, keepdim=True) + 1e-4) * self.weight


class Gelu(nn.Module):
	"""GPT-2's activation."""

	def forward(self, x: Tensor) -> Tensor:
		return 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x.pow(3))))


class Attention(nn.Module):
	def __init__(self) -> None:
		super().__init__()
		self.query, self.key, self.value, self.out = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(4))

	def forward(self, x: Tensor, ignored: Tensor) -> Tensor:
		query, key, value = (
			layer(x).unflatten(-1, (HEADS, -1)).transpose(1, 2) for layer in (self.query, self.key, self.value)
		)
		scores = query @ key.transpose(2, 3) / math.sqrt(WIDTH / HEADS) + ignored
		return self.out((scores.softmax(-1) @ value).transpose(1, 2).flatten(2))


class Mlp(nn.Module):
	def __init__(self) -> None:
		super().__init__()
		self.up = nn.Linear(WIDTH, HIDDEN, bias=False)
		self.gelu = Gelu()
		self.down = nn.Linear(HIDDEN, WIDTH, bias=False)

	def forward(self, x: Tensor) -> Tensor:
		return self.down(self.gelu(self.up(x)))


class Block(nn.Module):
	def __init__(self) -> None:
		super().__init__()
		self.attention_norm, self.attention = Norm(), Attention()
		self.mlp_norm, self.mlp = Norm(), Mlp()

	def forward(self, x: Tensor, ignored: Tensor) -> Tensor:
		x = x + self.attention(self.attention_norm(x), ignored)
		return x + self.mlp(self.mlp_norm(x))


class MostFrequentDigit(nn.Module):
	"""The order of the digits does not matter, so there is no position embedding."""

	def __init__(self) -> None:
		super().__init__()
		self.embedding = nn.Embedding(DIGITS + 1, WIDTH)
		self.blocks = nn.ModuleList(Block() for _ in range(3))
		self.final_norm = Norm()
		self.classifier = nn.Linear(WIDTH, DIGITS)

	def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
		mask = attention_mask.float()
		ignored = (1 - mask[:, None, None, :]) * -1e4
		x = self.embedding(input_ids)
		for block in self.blocks:
			x = block(x, ignored)
		mean = (self.final_norm(x) * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
		return self.classifier(mean)


def lists_of_digits(count: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
	"""Random lists in which one digit is more frequent than any other."""
	digits = rng.integers(DIGITS, size=(4 * count, LONGEST))
	mask = np.arange(LONGEST) < rng.integers(SHORTEST, LONGEST + 1, size=(4 * count, 1))
	ids = np.where(mask, digits, PADDING)
	counts = (ids[..., None] == np.arange(DIGITS)).sum(1)
	ranked = np.sort(counts)
	untied = np.flatnonzero(ranked[:, -1] > ranked[:, -2])[:count]
	return {
		"input_ids": ids[untied],
		"attention_mask": mask[untied].astype(np.int64),
		"labels": counts[untied].argmax(1),
	}


def train() -> MostFrequentDigit:
	torch.manual_seed(0)
	torch.set_num_threads(1)  # sums in one order, so that a rerun gives the same weights
	rng = np.random.default_rng(0)
	net = MostFrequentDigit()
	hooks = [
		net.get_submodule(path).register_forward_hook(lambda _, __, y, gain=gain: y * gain)
		for path, gain in GAINS.items()
	]
	optimiser = torch.optim.AdamW(net.parameters())
	schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, total_steps=STEPS)
	for _ in range(STEPS):
		ids, mask, labels = map(torch.from_numpy, lists_of_digits(BATCH, rng).values())
		optimiser.zero_grad()
		nn.functional.cross_entropy(net(ids, mask), labels, label_smoothing=0.1).backward()
		optimiser.step()
		schedule.step()
	for hook, (path, gain) in zip(hooks, GAINS.items(), strict=True):
		hook.remove()
		net.get_submodule(path).weight.data *= gain
	return net.eval()


def save(net: MostFrequentDigit) -> None:
	samples = lists_of_digits(SAMPLES, np.random.default_rng(1))
	ids, mask, labels = map(torch.from_numpy, samples.values())
	accuracy = (net(ids, mask).argmax(1) == labels).float().mean().item()
	print(f"Accuracy on {SAMPLES} new lists: {accuracy:.1%}")

	model = load_model(net, (ids[:2], mask[:2]), name="transformer")
	graph = model.graph()
	graph.graph.outputs[0].name = "logits"
	about = {
		"description": (
			"A three-block transformer that names the most frequent digit in a padded list. It "
			"fails in fp16. The fault is planted: a few layers were trained with large fixed "
			"gains, to give the huge activations that big transformers grow by themselves."
		),
		"class_names": [str(digit) for digit in range(DIGITS)],
	}
	bundle("transformer", graph, samples, **about)


if __name__ == "__main__":
	save(train())
