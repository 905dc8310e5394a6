"""What a file is, from its first bytes. Its name is not trusted, and none of it is run."""

import os
import zipfile
from pathlib import Path
from typing import Literal

from workbench.errors import ModelError, did_you_mean

FileKind = Literal["onnx", "script", "program", "pickle"]

WEIGHTS_ADVICE = (
	"Weights alone are not a model: the code is missing. Build the module, call "
	"`net.load_state_dict(...)`, and then `wb.load(net, example=x)`."
)
_CONVERT = "Convert it to ONNX first, with tf2onnx for instance."
#: What is found at which offset, in files that are taken for models.
_NOT_MODELS = (
	(0, b"version https://git-lfs", "a Git LFS pointer, not the model. Run `git lfs pull`."),
	(0, b"\x1f\x8b", "a gzip archive. Unpack it first."),
	(257, b"ustar", "a tar archive. Unpack it first."),
	(0, b"\x89HDF", f"a Keras (HDF5) file. {_CONVERT}"),
	(4, b"TFL3", f"a TensorFlow Lite model. {_CONVERT}"),
	(4, b"ORTM", "in ONNX Runtime's own format. Load the .onnx file that it was made from."),
	(0, b"GGUF", f"a GGUF file of weights. {WEIGHTS_ADVICE}"),
	(0, b"ftrt", "a built TensorRT engine. Open it with `wb.load_engine`."),
	(0, b"\x93NUMPY", "a NumPy array. Pass it as `data=`."),
)
_PICKLE_SCAN_BYTES = 2**24


def identify(file: Path, allow_pickle: bool) -> FileKind:
	"""Raise a ModelError that says what the file is, unless it may be a model."""
	_check_exists(file)
	try:
		with file.open("rb") as content:
			start = content.read(512)
			if start.startswith(b"PK"):
				return _archive_kind(file, allow_pickle)
			if start[8:10] == b'{"' and not any(start[4:8]):
				raise ModelError(
					f"'{file}' is a .safetensors file. {WEIGHTS_ADVICE} If transformers saved it, name its folder."
				)
			if start[:1] == b"\x80" and start[1:2] in (b"\x02", b"\x03", b"\x04", b"\x05"):
				return _pickle_kind(file, start + content.read(_PICKLE_SCAN_BYTES), allow_pickle)
	except OSError as error:
		raise ModelError(f"Cannot read '{file}': {error.strerror or error}.") from error
	check_start(start, f"'{file}'")
	return "onnx"


def check_start(start: bytes, what: str) -> None:
	if not start:
		raise ModelError(f"{what} is empty. Download or export it again.")
	for offset, mark, meaning in _NOT_MODELS:
		if start.startswith(mark, offset):
			raise ModelError(f"{what} is {meaning}")
	text = start[:512].lstrip(b"\xef\xbb\xbf \t\r\n").lower()
	if text.startswith((b"<!doctype", b"<html", b"<head", b"<?xml", b"<!--", b"<body")):
		raise ModelError(
			f"{what} is an HTML or XML page, not a model. Download the file itself, by its 'raw' or 'download' link."
		)


def _check_exists(file: Path) -> None:
	# Unlike Path's, these tests do not raise on a name that is too long.
	if os.path.isfile(file):  # noqa: PTH113
		return
	if os.path.isdir(file):  # noqa: PTH112
		models = sorted(found.name for found in file.glob("[!.]*.[oO][nN][nN][xX]"))
		advice = f"Name the model in it: {', '.join(models[:5]) or 'it has no .onnx file'}."
		raise ModelError(f"'{file}' is a folder. {advice}")
	if str(file).startswith(("http:", "https:")):
		raise ModelError("Models are read from files, not addresses. Download it, or write 'hf:owner/name'.")
	hint = ""
	if os.path.isdir(file.parent):  # noqa: PTH112
		hint = did_you_mean(file.name, [found.name for found in file.parent.glob("*")])
	elif len(file.parts) == 2 and not file.anchor and file.suffix.lower() not in (".onnx", ".pt", ".pt2"):
		hint = f" If it is on the Hugging Face Hub, write 'hf:{file.as_posix()[:200]}'."
	raise ModelError(f"There is no file '{str(file)[:300]}'.{hint}")


def _archive_kind(file: Path, allow_pickle: bool) -> FileKind:
	try:
		with zipfile.ZipFile(file) as archive:
			members = {name.rpartition("/")[2]: name for name in archive.namelist()}
			if {"archive_format", "serialized_exported_program.json"} & set(members):
				return "program"
			if "constants.pkl" in members:
				return "script"
			if "data.pkl" in members:
				with archive.open(members["data.pkl"]) as pickled:
					return _pickle_kind(file, pickled.read(_PICKLE_SCAN_BYTES), allow_pickle)
	except zipfile.BadZipFile as error:
		raise ModelError(
			f"'{file}' is a PyTorch file or zip archive that is cut off or damaged. Download or save it again."
		) from error
	if "model.weights.h5" in members:
		raise ModelError(f"'{file}' is a Keras model. {_CONVERT}")
	raise ModelError(
		f"'{file}' is a zip archive, not a model. Unpack it; or open a saved study with "
		"`wb.load_study`, and a saved engine with `wb.load_engine`."
	)


def _pickle_kind(file: Path, pickled: bytes, allow_pickle: bool) -> FileKind:
	if b"_forward_hooks" not in pickled:  # every nn.Module has this attribute
		raise ModelError(f"'{file}' is a state_dict, checkpoint or other pickle. {WEIGHTS_ADVICE}")
	if not allow_pickle:
		raise ModelError(
			f"'{file}' is a pickled module, and opening it runs whatever code is in it. If you "
			"trust it, call `wb.load(path, example=x, allow_pickle=True)`."
		)
	return "pickle"
