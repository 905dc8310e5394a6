"""Train the bundled image examples on Fashion-MNIST, on a CPU.

    python -m scripts.train_images fashion
    python -m scripts.train_images denoise

The images come from Debian's `dataset-fashion-mnist`, or from the folder given as `--data`.
"""

import argparse
import gzip
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from scripts.bundling import bundle
from workbench.examples.noise import DEVIATION
from workbench.models import load_model

CREDIT = (
	"Images and labels: Fashion-MNIST, by Han Xiao, Kashif Rasul and Roland Vollgraf. "
	"Copyright 2017 Zalando SE, MIT licence."
)
CLASSES = [
	"T-shirt/top",
	"Trouser",
	"Pullover",
	"Dress",
	"Coat",
	"Sandal",
	"Shirt",
	"Sneaker",
	"Bag",
	"Ankle boot",
]
BATCH = 64


def convolution(inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1) -> nn.Module:
	conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
	return nn.Sequential(OrderedDict(conv=conv, norm=nn.BatchNorm2d(outputs), relu=nn.ReLU()))


def separable(inputs: int, outputs: int, stride: int) -> nn.Module:
	depthwise = convolution(inputs, inputs, 3, stride, groups=inputs)
	return nn.Sequential(OrderedDict(depthwise=depthwise, pointwise=convolution(inputs, outputs, 1)))


class Classifier(nn.Module):
	def __init__(self) -> None:
		super().__init__()
		self.stem = convolution(1, 32, 3, stride=2)
		self.block1 = separable(32, 48, stride=1)
		self.block2 = separable(48, 64, stride=2)
		self.block3 = separable(64, 64, stride=2)
		self.head = nn.Linear(64 * 4 * 4, len(CLASSES))

	def forward(self, image: torch.Tensor) -> dict[str, torch.Tensor]:
		features = self.block3(self.block2(self.block1(self.stem(image))))
		return {"logits": self.head(features.flatten(1))}


class Denoiser(nn.Module):
	"""A small U-Net that predicts the noise, and subtracts it."""

	def __init__(self) -> None:
		super().__init__()
		self.encode = convolution(1, 16, 3)
		self.down = convolution(16, 32, 3, stride=2)
		self.middle = convolution(32, 16, 3)
		self.decode = convolution(16, 16, 3)
		self.noise = nn.Conv2d(16, 1, 3, padding=1)

	def forward(self, noisy: torch.Tensor) -> dict[str, torch.Tensor]:
		fine = self.encode(noisy)
		coarse = functional.interpolate(self.middle(self.down(fine)), scale_factor=2.0)
		return {"clean": noisy - self.noise(self.decode(fine + coarse))}


def read_split(folder: Path, split: str) -> tuple[torch.Tensor, torch.Tensor]:
	def read(name: str, header: int) -> torch.Tensor:
		content = gzip.decompress((folder / f"{split}-{name}-ubyte.gz").read_bytes())
		return torch.from_numpy(np.frombuffer(content, np.uint8, offset=header).copy())

	return read("images-idx3", 16).reshape(-1, 1, 28, 28) / 255, read("labels-idx1", 8).long()


def add_noise(images: torch.Tensor) -> torch.Tensor:
	"""Noisy 8-bit pictures, as a camera would give them."""
	return ((images + DEVIATION * torch.randn_like(images)).clamp(0, 1) * 255).round() / 255


def fit(net: nn.Module, loss: Callable[[torch.Tensor], torch.Tensor], count: int, steps: int) -> None:
	"""Minimise `loss`, which is given the positions of a batch among `count` samples."""
	net.to(memory_format=torch.channels_last)
	optimiser = torch.optim.AdamW(net.parameters(), weight_decay=0.02)
	schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 8e-3, total_steps=steps)
	order = torch.cat([torch.randperm(count) for _ in range(steps * BATCH // count + 1)])
	for positions in order.split(BATCH)[:steps]:
		optimiser.zero_grad()
		loss(positions).backward()
		optimiser.step()
		schedule.step()
	net.to(memory_format=torch.contiguous_format).eval().requires_grad_(False)


def save(name: str, net: nn.Module, samples: dict[str, torch.Tensor], **about: object) -> None:
	graph = load_model(net, torch.zeros(2, 1, 28, 28)).graph()
	bundle(name, graph, {k: v.numpy() for k, v in samples.items()}, **about, credit=CREDIT)


def train_fashion(folder: Path) -> None:
	images, labels = read_split(folder, "train")
	net = Classifier()
	fit(
		net,
		lambda at: functional.cross_entropy(net(images[at])["logits"], labels[at]),
		len(images),
		steps=2800,
	)
	images, labels = read_split(folder, "t10k")
	right = torch.cat([net(part)["logits"].argmax(1) for part in images.split(500)]) == labels
	print(f"accuracy: {right.float().mean():.2%} of all, {right[:400].float().mean():.2%} bundled")
	save(
		"fashion",
		net,
		{"image": images[:400], "labels": labels[:400]},
		description="A small depthwise CNN that names clothes, with 400 labelled test images.",
		class_names=CLASSES,
	)


def train_denoise(folder: Path) -> None:
	images, _ = read_split(folder, "train")
	net = Denoiser()
	fit(
		net,
		lambda at: functional.mse_loss(net(add_noise(images[at]))["clean"], images[at]),
		len(images),
		steps=500,
	)
	clean = read_split(folder, "t10k")[0][:128]
	noisy = add_noise(clean)
	for name, pictures in {"noisy": noisy, "denoised": net(noisy)["clean"]}.items():
		print(f"{name}: {-10 * functional.mse_loss(pictures, clean).log10():.1f} dB")
	save(
		"denoise",
		net,
		{},
		description="A small U-Net that removes noise from pictures, with 128 noisy test images.",
	)


if __name__ == "__main__":
	trainers = {"fashion": train_fashion, "denoise": train_denoise}
	parser = argparse.ArgumentParser(description="Train a bundled image example.")
	parser.add_argument("example", choices=trainers)
	parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
	options = parser.parse_args()
	torch.manual_seed(0)
	torch.set_num_threads(1)
	trainers[options.example](options.data)
