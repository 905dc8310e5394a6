"""Train `example:language`, which writes little stories a character at a time.

    python -m scripts.train_language

The stories come from the grammar below. Their endings follow from their beginnings: a name or a
capital must be recalled, or a sum worked out, so harm to the model shows in what it writes.

Large language models grow a few channels with far larger activations than the rest. One this small
does not, and rounding to four bits barely harms it. So such channels are planted after training.
"""

import math
import random
import string

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from scripts.bundling import bundle
from workbench.models import load_model

PEOPLE = dict.fromkeys(["Ada", "Eva", "Mia", "Nora", "Ruth", "Zoe"], ("She", "her"))
PEOPLE |= dict.fromkeys(["Ben", "Hugo", "Ivan", "Leo", "Sam", "Tom"], ("He", "him"))
WORDS = {
	"colour": ["red", "blue", "green", "pink", "black", "white", "grey", "brown"],
	"thing": ["hat", "cup", "pen", "book", "kite", "sock", "ball", "coin", "key", "drum"],
	"pet": ["cat", "dog", "hen", "fox", "goat", "duck", "pig", "frog"],
	"place": ["park", "barn", "shop", "lake", "mill", "farm", "pond", "school"],
}
CAPITALS = """Austria:Vienna Belgium:Brussels Canada:Ottawa Chile:Santiago China:Beijing Cuba:Havana
Denmark:Copenhagen Egypt:Cairo Finland:Helsinki France:Paris Germany:Berlin Ghana:Accra
Greece:Athens Hungary:Budapest Iceland:Reykjavik Iran:Tehran Iraq:Baghdad Ireland:Dublin Italy:Rome
Japan:Tokyo Kenya:Nairobi Latvia:Riga Mali:Bamako Malta:Valletta Morocco:Rabat Nepal:Kathmandu
Norway:Oslo Peru:Lima Poland:Warsaw Portugal:Lisbon Senegal:Dakar Serbia:Belgrade Spain:Madrid
Sweden:Stockholm Thailand:Bangkok Uganda:Kampala Vietnam:Hanoi Zambia:Lusaka"""
STORIES = [
	"{a} has {n} {colour} {thing}s. {b} gives {her} {m} more. Now {a} has {sum} {colour} {thing}s.",
	"{a} sees {n} {pet}s at the {place}. Then {m} more come. Now the {place} has {sum} {pet}s.",
	"{a} buys {n} bags with {m} {thing}s in each. So {a} has {product} {thing}s in all.",
	"{a} lost a {colour} {pet}. {b} found it at the {place}. {she} thanked {b} for the {pet}.",
	"{a} flies to {country} with a {pet}. The capital is {capital}, and the {pet} likes it.",
]
#: The first character pads, and the model learns to keep writing it once a story is over.
VOCABULARY = list(" .," + string.digits + string.ascii_letters)
LENGTH, WIDTH, HEADS, HIDDEN = 84, 64, 4, 128
STEPS, BATCH, SAMPLES = 5500, 24, 256
OUTLIERS, GAIN = 4, 16


class Norm(nn.Module):
	def __init__(self) -> None:
		super().__init__()
		self.weight = nn.Parameter(torch.ones(WIDTH))

	def forward(self, x: Tensor) -> Tensor:
		return x / torch.sqrt(x.pow(2).mean(-1, keepdim=True) + 1e-4) * self.weight


class Attention(nn.Module):
	def __init__(self) -> None:
		super().__init__()
		self.query, self.key, self.value, self.out = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(4))

	def forward(self, x: Tensor, ignored: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
		query, key, value = (
			layer(x).unflatten(-1, (HEADS, -1)).transpose(1, 2) for layer in (self.query, self.key, self.value)
		)
		query, key = (one * cos + torch.cat(one.chunk(2, -1)[::-1], -1) * sin for one in (query, key))
		scores = query / math.sqrt(WIDTH / HEADS) @ key.transpose(2, 3) + ignored
		return self.out((scores.softmax(-1) @ value).transpose(1, 2).flatten(2))


class Mlp(nn.Module):
	def __init__(self) -> None:
		super().__init__()
		self.up = nn.Linear(WIDTH, HIDDEN, bias=False)
		self.down = nn.Linear(HIDDEN, WIDTH, bias=False)

	def forward(self, x: Tensor) -> Tensor:
		return self.down(self.up(x).relu())


class Block(nn.Module):
	def __init__(self) -> None:
		super().__init__()
		self.attention_norm, self.attention = Norm(), Attention()
		self.mlp_norm, self.mlp = Norm(), Mlp()

	def forward(self, x: Tensor, *positions: Tensor) -> Tensor:
		x = x + self.attention(self.attention_norm(x), *positions)
		return x + self.mlp(self.mlp_norm(x))


class Storyteller(nn.Module):
	"""Positions are rotary, as in Llama, so they take no weights and no length is too long."""

	def __init__(self) -> None:
		super().__init__()
		self.embedding = nn.Embedding(len(VOCABULARY), WIDTH)
		self.blocks = nn.ModuleList(Block() for _ in range(2))
		self.final_norm = Norm()
		self.head = nn.Linear(WIDTH, len(VOCABULARY), bias=False)
		speeds = 0.4 ** torch.arange(WIDTH // HEADS // 2)
		self.register_buffer("speeds", torch.cat([-speeds, speeds]))

	def forward(self, input_ids: Tensor, attention_mask: Tensor) -> dict[str, Tensor]:
		at = torch.arange(input_ids.shape[1])
		seen = (at <= at[:, None]) & (attention_mask[:, None, None, :] > 0)
		ignored, angles = torch.where(seen, 0.0, -1e4), at[:, None].float() * self.speeds
		x, cos, sin = self.embedding(input_ids), angles.cos(), angles.sin()
		for block in self.blocks:
			x = block(x, ignored, cos, sin)
		return {"logits": self.head(self.final_norm(x))}


def story(rng: random.Random) -> str:
	(a, b), n, m = rng.sample(list(PEOPLE), 2), rng.randint(2, 12), rng.randint(2, 12)
	words = {kind: rng.choice(choices) for kind, choices in WORDS.items()}
	words["she"], words["her"] = PEOPLE[a]
	words["country"], words["capital"] = rng.choice(CAPITALS.split()).split(":")
	return rng.choice(STORIES).format(a=a, b=b, n=n, m=m, sum=n + m, product=n * m, **words)


def tokens(stories: list[str]) -> np.ndarray:
	assert max(map(len, stories)) <= LENGTH
	return np.array([[VOCABULARY.index(c) for c in text.ljust(LENGTH)] for text in stories])


def train(held_out: set[str]) -> Storyteller:
	torch.manual_seed(0)
	torch.set_num_threads(1)  # sums in one order, so that a rerun gives the same weights
	rng, net = random.Random(0), Storyteller()
	optimiser = torch.optim.AdamW(net.parameters(), betas=(0.9, 0.98), weight_decay=0.1)
	schedule = torch.optim.lr_scheduler.OneCycleLR(
		optimiser, 6e-3, total_steps=STEPS, pct_start=0.1, cycle_momentum=False
	)
	for step in range(STEPS):
		drawn = [story(rng) for _ in range(BATCH)]
		ids = torch.from_numpy(tokens([text for text in drawn if text not in held_out]))
		logits = net(ids, torch.ones_like(ids))["logits"]
		loss = functional.cross_entropy(logits[:, :-1].flatten(0, 1), ids[:, 1:].flatten())
		optimiser.zero_grad()
		loss.backward()
		nn.utils.clip_grad_norm_(net.parameters(), 1.0)
		optimiser.step()
		schedule.step()
		if step % 500 == 0:
			print(f"step {step}: loss {loss.item():.3f}", flush=True)
	return net.eval()


def plant_outliers(net: Storyteller) -> None:
	"""Enlarge a few channels of each block's norms, and shrink the weights that read them.

	The gain is a power of two, so in fp32 the answers stay exactly the same.
	"""
	for block in net.blocks:
		for norm in (block.attention_norm, block.mlp_norm):
			norm.weight.data[:OUTLIERS] *= GAIN
		attention = block.attention
		for reader in (attention.query, attention.key, attention.value, block.mlp.up):
			reader.weight.data[:, :OUTLIERS] /= GAIN


def shorten_weights(net: Storyteller) -> None:
	"""Keep four significant bits, so that the file packs to a quarter of its size."""
	for weight in net.parameters():
		fraction, exponent = weight.data.frexp()
		weight.data = torch.ldexp((fraction * 2**4).round(), exponent - 4)


def main() -> None:
	rng = random.Random(1)
	stories = [story(rng) for _ in range(SAMPLES)]
	net, ids = train(set(stories)), tokens(stories)
	plant_outliers(net)
	shorten_weights(net)
	mask = (np.arange(LENGTH) < np.array([[len(text)] for text in stories])).astype(np.int64)
	bundle(
		"language",
		load_model(net, (torch.from_numpy(ids[:2]), torch.from_numpy(mask[:2]))).graph(),
		{"input_ids": ids, "attention_mask": mask},
		description=(
			"A two-block language model that writes little stories a character at a time, with "
			f"{SAMPLES} stories that it has not seen. Plain rounding to four bits harms it. "
			"The cause is planted: a few channels were scaled up, to give the large activations "
			"that big language models grow by themselves."
		),
		vocabulary=VOCABULARY,
	)


if __name__ == "__main__":
	main()
