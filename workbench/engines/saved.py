"""The saved form of an engine: a zip of `engine.json` and the back end's own files."""

import json
import shutil
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from workbench.data import Profile
from workbench.errors import EngineError, WorkbenchError
from workbench.files import PathLike, Scratch, atomic_write
from workbench.models import CallSignature, TensorSpec

from .backend import BACKENDS, Runner
from .machine import hardware

FORMAT = "precision-workbench engine"
VERSION = 1
_MANIFEST = "engine.json"
_PLAN_MAGIC = b"trt"  # after one letter, which tells the kinds of plan apart


class Header(NamedTuple):
	backend: str
	device: str
	inputs: Sequence[TensorSpec]
	outputs: Sequence[TensorSpec]
	profiles: Sequence[Profile]
	signature: CallSignature
	shape_inputs: frozenset[str]
	batch_inputs: Sequence[str]
	why_not_sliced: str | None


def write(path: PathLike, header: Header, runner: Runner, origin: Any) -> None:
	with atomic_write(path) as partial:
		manifest = {
			"format": FORMAT,
			"version": VERSION,
			"backend": header.backend,
			"device": header.device,
			"built_with": _setting(header.backend, header.device),
			"inputs": [spec_to_json(spec) for spec in header.inputs],
			"outputs": [spec_to_json(spec) for spec in header.outputs],
			"profiles": [profile.to_dict() for profile in header.profiles],
			"signature": header.signature.to_dict(),
			"shape_inputs": sorted(header.shape_inputs),
			"batch_inputs": header.batch_inputs,
			"why_not_sliced": header.why_not_sliced,
			"settings": runner.settings,
			"origin": origin,
		}
		with zipfile.ZipFile(partial, "w") as archive:
			archive.writestr(_MANIFEST, json.dumps(manifest, indent=1))
			for name, file in runner.files().items():
				archive.write(file, name)


def is_bare_plan(path: Path) -> bool:
	"""False for a zip, which may be a saved engine. Any other file is refused."""
	try:
		with path.open("rb") as opened:
			magic = opened.read(1 + len(_PLAN_MAGIC))
	except OSError as error:
		raise EngineError(f"Cannot read '{path}': {error.strerror}.") from error
	if not magic.startswith(b"PK") and magic[1:] != _PLAN_MAGIC:
		what = "is neither a saved engine nor a TensorRT plan" if magic else "is empty"
		raise EngineError(f"'{path}' {what}. To make an engine from a model, use wb.build.")
	return magic[1:] == _PLAN_MAGIC


def runtime_of(path: Path) -> tuple[str, str]:
	"""The back end and the kind of device that an engine's file needs. Nothing is loaded."""
	if is_bare_plan(path):
		return "trt", "cuda"
	with _as_damage(path), zipfile.ZipFile(path) as archive:
		manifest = _manifest(path, archive)
		return BACKENDS[manifest["backend"]].name, manifest["device"].partition(":")[0]


def read(path: Path, device: str | None) -> tuple[Header, Runner]:
	files = Scratch()
	with _as_damage(path):
		manifest = _unpack(path, files.path)
		# The number of the GPU that built it means nothing on another machine.
		device = device or ("cpu" if manifest["device"] == "cpu" else "cuda:0")
		header = Header(
			backend=BACKENDS[manifest["backend"]].name,
			device=device,
			inputs=[spec_from_json(spec) for spec in manifest["inputs"]],
			outputs=[spec_from_json(spec) for spec in manifest["outputs"]],
			profiles=[Profile.from_dict(profile) for profile in manifest["profiles"]],
			signature=CallSignature.from_dict(manifest["signature"]),
			shape_inputs=frozenset(manifest["shape_inputs"]),
			batch_inputs=tuple(manifest["batch_inputs"]),
			why_not_sliced=manifest["why_not_sliced"],
		)
		try:
			return header, BACKENDS[header.backend].read(files, manifest["settings"], device)
		except WorkbenchError as error:
			raise EngineError(
				f"Cannot load '{path}'. It was built with {manifest['built_with']}, and this "
				f"machine has {_setting(header.backend, device)}. {error}"
			) from error


@contextmanager
def _as_damage(path: Path) -> Iterator[None]:
	try:
		yield
	except (zipfile.BadZipFile, EOFError, KeyError, TypeError, ValueError) as error:
		raise EngineError(f"'{path}' is cut off or damaged ({error}). Copy it again, or rebuild the engine.") from error


def _manifest(path: Path, archive: zipfile.ZipFile) -> dict[str, Any]:
	# We store each file once and uncompressed, so nothing unpacks to more than it took.
	members = archive.infolist()
	stored = all(m.compress_type == zipfile.ZIP_STORED and not m.flag_bits & 1 for m in members)
	ours = stored and _MANIFEST in archive.namelist()
	manifest = json.loads(archive.read(_MANIFEST)) if ours else {}
	if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
		raise EngineError(f"'{path}' is not a saved engine. Open a model with wb.load, and a study with wb.load_study.")
	if manifest["version"] > VERSION:
		raise EngineError(
			f"'{path}' has format version {manifest['version']}, and this workbench reads up "
			f"to {VERSION}. Upgrade precision-workbench."
		)
	return manifest


def _unpack(path: Path, folder: Path) -> dict[str, Any]:
	with zipfile.ZipFile(path) as archive:
		manifest, members = _manifest(path, archive), archive.infolist()
		if sum(member.file_size for member in members) > path.stat().st_size:
			raise ValueError("its parts are larger than the whole")
		for member in (member for member in members if member.filename != _MANIFEST):
			target = folder / Path(member.filename).name
			with archive.open(member) as packed, target.open("wb") as unpacked:
				shutil.copyfileobj(packed, unpacked)
	return manifest


def _setting(backend: str, device: str) -> str:
	return f"{BACKENDS[backend].library()} on {hardware(device)}"


def spec_to_json(spec: TensorSpec) -> dict[str, Any]:
	return {"name": spec.name, "dtype": spec.dtype.name, "shape": spec.shape}


def spec_from_json(spec: dict[str, Any]) -> TensorSpec:
	shape = None if spec["shape"] is None else tuple(spec["shape"])
	return TensorSpec(spec["name"], np.dtype(spec["dtype"]), shape)
