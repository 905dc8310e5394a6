"""What an output's name, last node and values suggest that it holds."""

import re

from workbench.evaluation.look import Look

from .class_scores import sum_to_one
from .judge import GUESS, LIKELY, SURE, Clue

_FEATURES = "embed|feature|pool|hidden|latent|represent|encoding"
_SCORES = r"logit|prob|class|softmax|\btags?\b"
_PICTURE_CLASSES = (10, 100, 1000, 1001, 21841, 21843)


def named_as_features(output: str) -> bool:
	return bool(re.search(_FEATURES, output.lower())) and not re.search(_SCORES, output.lower())


def holds_probabilities(look: Look, output: str) -> bool:
	"""Of scores that each stand for a yes or a no."""
	if look.last_op(output) in ("Sigmoid", "HardSigmoid", "Softmax"):
		return True
	values = look.outputs[output]
	dense = look.last_op(output) in ("Gemm", "MatMul", "Conv", "ConvTranspose", "Add")
	return not dense and not look.named(output, "logit") and 0 <= values.min() <= values.max() <= 1


def shaped_like_an_input(look: Look, output: str) -> bool:
	shape = look.first[output].shape
	return any(a.shape == shape and a.dtype.kind == "f" for a in look.batch.inputs.values())


def number_clue(fits_labels: bool) -> Clue:
	"""For an output of integers."""
	if fits_labels:
		return Clue(LIKELY + 0.7, "it holds whole numbers that line up with the labels")
	return Clue(GUESS + 0.1, "it holds whole numbers")


def class_clue(look: Look, output: str, axis: int, classes: int, fits_labels: bool) -> Clue | None:
	values = look.outputs[output]
	rank = 2 if values.shape[2:] == (1, 1) else values.ndim
	if rank > 3 or named_as_features(output) or look.named(output, "atten|attn|box"):
		return None
	if len(look.vocabulary.class_names) == max(classes, 2):
		return Clue(SURE, f"the model names its {max(classes, 2):,} classes")
	if classes > 1 and look.built_as("Classification") and look.named(output, "logit"):
		return Clue(SURE, f"the model is a {look.model.architecture.split()[0]}")
	if fits_labels:
		return Clue(SURE - 0.25, "the labels are class numbers that fit it")
	if classes > 1 and rank == values.ndim and sum_to_one(values, axis):
		return Clue(LIKELY + 0.6, "each of its rows sums to 1")
	last = look.last_op(output)
	if last in ("Softmax", "LogSoftmax", "Sigmoid") and not shaped_like_an_input(look, output):
		strength = LIKELY if classes > 1 else GUESS  # one score may as well rank as decide
		return Clue(strength, f"it comes from a {last}") if rank < 3 or last != "Sigmoid" else None
	if look.named(output, _SCORES):
		return Clue(LIKELY + 0.5 if classes > 1 else GUESS, "its name says so")
	if rank == 2 and look.picture_input and classes in _PICTURE_CLASSES:
		return Clue(LIKELY, f"it gives {classes:,} scores for a picture")
	if rank == 2 and classes > 1:
		return Clue(GUESS, f"it is a row of {classes:,} values for each sample")
	return None
