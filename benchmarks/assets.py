"""Pretrained models, photographs and sentences for the benchmarks.

Models come from the Hugging Face hub. On a host with no network, point `WORKBENCH_WEIGHTS` at a
folder that holds each model under its short name, as this command writes them:

    python -m benchmarks.assets FOLDER microsoft/resnet-18

The photographs ship with scikit-image and scikit-learn, and the sentences with Python and
scikit-learn, so neither is downloaded.
"""

import importlib.util
import itertools
import os
import re
import sys
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import torch
import transformers
from PIL import Image

RESNET18 = "microsoft/resnet-18"
RESNET50 = "microsoft/resnet-50"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
DINOV2 = "facebook/dinov2-small"
FLAN_T5 = "google/flan-t5-small"
DISTILGPT2 = "distilbert/distilgpt2"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
WHISPER = "openai/whisper-tiny"

# No photograph is in both splits.
_PHOTOGRAPHS = {
	"calibration": [
		"skimage/data/astronaut.png",
		"skimage/data/coffee.png",
		"skimage/data/camera.png",
		"skimage/data/ihc.png",
		"sklearn/datasets/images/china.jpg",
	],
	"held_out": [
		"skimage/data/chelsea.png",
		"skimage/data/motorcycle_left.png",
		"skimage/data/rocket.jpg",
		"skimage/data/coins.png",
		"sklearn/datasets/images/flower.jpg",
	],
}
_SPLITS = tuple(_PHOTOGRAPHS)
_SHORT_SENTENCE = r"[A-Z][\w,;'()-]*(?: [A-Za-z0-9,;'()-]+){4,28}[.?]"
_SENTENCE = r"[A-Z][\w,;'()-]*(?: [A-Za-z0-9,;:'\"()-]+){4,60}[.?]"
_ASPECTS = ("plot", "acting", "script", "music", "ending", "cast", "dialogue", "pace")
_PRAISE = ("fine", "clever", "decent", "warm", "lively", "honest", "pleasant", "bold")
_BLAME = ("slow", "thin", "odd", "familiar", "uneven", "silly", "noisy", "plain")
_VERDICTS = (
	"The {0} is {good} and the {1} is {bad}.",
	"The {0} is {bad}, the {1} {good}.",
	"A film whose {0} is {good}, if {bad}.",
	"Its {0} felt {bad} at times, and {good} at others.",
	"I found the {0} {good}, though the {1} is a little {bad}.",
	"Expect {bad} {0} and fairly {good} {1}.",
)
_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], "f")
_IMAGENET_STD = np.array([0.229, 0.224, 0.225], "f")


def location(name: str) -> str:
	"""The local folder that stands in for a hub name, or else the name."""
	folder = os.environ.get("WORKBENCH_WEIGHTS")
	local = Path(folder, Path(name).name) if folder else None
	return str(local) if local and local.is_dir() else name


def resnet18() -> torch.nn.Module:
	"""pixel_values -> logits"""
	return _Classifier(_pretrained(transformers.ResNetForImageClassification, RESNET18)).eval()


def resnet50() -> torch.nn.Module:
	"""pixel_values -> logits"""
	return _Classifier(_pretrained(transformers.ResNetForImageClassification, RESNET50)).eval()


def sst2() -> torch.nn.Module:
	"""input_ids, attention_mask -> the logits of negative and positive"""
	return _Text(transformer(transformers.DistilBertForSequenceClassification, SST2)).eval()


def minilm() -> torch.nn.Module:
	"""input_ids, attention_mask -> the last hidden state"""
	return _Text(transformer(transformers.BertModel, MINILM, add_pooling_layer=False)).eval()


def dinov2() -> torch.nn.Module:
	"""pixel_values -> the last hidden state"""
	return _Classifier(_pretrained(transformers.Dinov2Model, DINOV2)).eval()


def flan_t5_encoder() -> torch.nn.Module:
	"""input_ids, attention_mask -> the last hidden state"""
	return _Text(transformer(transformers.T5EncoderModel, FLAN_T5).encoder).eval()


def distilgpt2() -> torch.nn.Module:
	"""input_ids, attention_mask -> the logits of the next token"""
	return _Text(transformer(transformers.GPT2LMHeadModel, DISTILGPT2, use_cache=False)).eval()


def transformer(architecture: type, name: str, **options: object) -> torch.nn.Module:
	"""The model as transformers gives it, in fp32."""
	return _pretrained(architecture, name, attn_implementation="eager", **options)


def photographs(count: int, split: str = "held_out", size: int = 224) -> np.ndarray:
	"""Seeded square crops, normalised for ImageNet models: (count, 3, size, size) float32.

	`split` is "calibration" or "held_out". A smaller count gives a prefix of a larger one.
	"""
	rng = np.random.default_rng(_SPLITS.index(split))
	images = [Image.open(_installed(path)).convert("RGB") for path in _PHOTOGRAPHS[split]]
	crops = np.empty((count, 3, size, size), "f")
	for index in range(count):
		image = images[index % len(images)]
		side = int(min(image.size) * rng.uniform(0.4, 1))
		left, top = (int(rng.integers(extent - side + 1)) for extent in image.size)
		crop = image.resize((size, size), box=(left, top, left + side, top + side))
		pixels = (np.asarray(crop, "f") / 255 - _IMAGENET_MEAN) / _IMAGENET_STD
		crops[index] = pixels[:, :: rng.choice([-1, 1])].transpose(2, 0, 1)
	return crops


def sentences(count: int, split: str = "held_out") -> list[str]:
	"""English prose from Python's manual and licence, and scikit-learn's data set descriptions."""
	return _share(_prose(_SHORT_SENTENCE), count, split)


def reviews(count: int, split: str = "held_out") -> list[str]:
	"""One-line film reviews from templates. Each has praise and blame, so many are hard to call."""
	found = {
		verdict.format(*aspects, good=good, bad=bad)
		for aspects in itertools.permutations(_ASPECTS, 2)
		for verdict, good, bad in itertools.product(_VERDICTS, _PRAISE, _BLAME)
	}
	return _share(found, count, split)


def tokens(name: str, count: int, split: str = "held_out", length: int = 32) -> dict[str, np.ndarray]:
	"""`sentences` as the named model's input_ids and attention_mask, padded to `length`."""
	return padded(name, sentences(count, split), length)


def padded(name: str, texts: list[str], length: int) -> dict[str, np.ndarray]:
	tokenizer = transformers.AutoTokenizer.from_pretrained(location(name))
	tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
	encoded = tokenizer(texts, padding="max_length", truncation=True, max_length=length)
	return {key: np.array(encoded[key], np.int64) for key in ("input_ids", "attention_mask")}


def passages(name: str, count: int, split: str = "held_out", length: int = 128) -> dict[str, np.ndarray]:
	"""As `tokens`, with sentences of more kinds, run together and cut into rows with no padding."""
	tokenizer = transformers.AutoTokenizer.from_pretrained(location(name))
	text = " ".join(_share(_prose(_SENTENCE), None, split))
	ids = tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]
	if count * length > len(ids):
		raise ValueError(f"There are {len(ids):,} tokens in a split, not {count * length:,}.")
	rows = np.array(ids[: count * length], np.int64).reshape(count, length)
	return {"input_ids": rows, "attention_mask": np.ones_like(rows)}


def save_for_offline_use(folder: Path, name: str) -> None:
	from huggingface_hub import snapshot_download

	patterns = ["*.json", "*.txt", "*.model", "model.safetensors"]
	snapshot_download(name, local_dir=folder / Path(name).name, allow_patterns=patterns)


class _Classifier(torch.nn.Module):
	def __init__(self, model: torch.nn.Module) -> None:
		super().__init__()
		self.model = model

	def forward(self, pixel_values: torch.Tensor) -> torch.Tensor:
		return self.model(pixel_values)[0]


class _Text(torch.nn.Module):
	def __init__(self, model: torch.nn.Module) -> None:
		super().__init__()
		self.model = model

	def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
		return self.model(input_ids=input_ids, attention_mask=attention_mask)[0]


def _prose(pattern: str) -> set[str]:
	texts = [topics[name] for name in sorted(topics)]
	descriptions = sorted(_installed("sklearn/datasets/descr").glob("*.rst"))
	texts += [path.read_text(encoding="utf-8") for path in descriptions]
	texts.append(Path(os.__file__).with_name("LICENSE.txt").read_text(encoding="utf-8"))
	return {
		sentence
		for text in texts
		for paragraph in re.split(r"\n\s*\n", text)
		for sentence in re.split(r"(?<=[.?]) ", " ".join(paragraph.split()))
		if re.fullmatch(pattern, sentence)
	}


def _share(texts: set[str], count: int | None, split: str) -> list[str]:
	"""No text is in both splits. A count of None gives the whole split."""
	shuffled = np.random.default_rng(0).permutation(sorted(texts)).tolist()
	chosen = shuffled[_SPLITS.index(split) :: len(_SPLITS)]
	if count and count > len(chosen):
		raise ValueError(f"There are {len(chosen)} sentences in a split, not {count}.")
	return chosen[:count]


def _pretrained(architecture: type, name: str, **options: object) -> torch.nn.Module:
	transformers.logging.set_verbosity_error()
	transformers.logging.disable_progress_bar()
	return architecture.from_pretrained(location(name), dtype=torch.float32, **options)


def _installed(path: str) -> Path:
	package, _, inside = path.partition("/")
	spec = importlib.util.find_spec(package)
	if spec is None or spec.origin is None:
		raise SystemExit("The benchmarks' data needs: pip install scikit-image scikit-learn")
	return Path(spec.origin).parent / inside


if __name__ == "__main__":
	for hub_name in sys.argv[2:]:
		save_for_offline_use(Path(sys.argv[1]), hub_name)
