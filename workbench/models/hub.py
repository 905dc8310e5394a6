"""`hf:owner/name@revision/file`: which files of a repository are the model, and fetching them."""

import io
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from workbench.errors import Cancelled, ModelError, did_you_mean
from workbench.progress import Progress, ignore

from . import storage
from .onnx_source import check_weights
from .pretrained import refusal, require_transformers

_NAME = re.compile(r"(?:hf:/*)([\w.-]+(?:/[\w.-]+)?)(?:@(refs/\w+/\w+|[^/]+))?(?:/(.*))?", re.I)
#: In order of preference. transformers reads only tensors from the second kind.
_WEIGHTS = (r"model(-\d+-of-\d+)?\.safetensors", r"pytorch_model(-\d+-of-\d+)?\.bin")
_BESIDE = (
	r"(\w*config|tokenizer|vocab|\w*tokens\w*|modules|.*\.index)\.json|(vocab|merges)\.txt"
	r"|[\w.]+\.(model|spm)|\d+_Pooling/config\.json"
)


def is_hub_name(source: Any) -> bool:
	return isinstance(source, str) and source.strip().lower().startswith("hf:")


def model_files(files: Collection[str], what: str) -> list[str]:
	"""The weights for transformers if there are any, or else the one plain ONNX file."""
	for pattern in _WEIGHTS if "config.json" in files else ():
		if weights := [name for name in files if re.fullmatch(pattern, name)]:
			return weights
	graphs = sorted(name for name in files if name.endswith(".onnx"))
	plain = [name for name in graphs if name in ("model.onnx", "onnx/model.onnx")]
	if plain or len(graphs) == 1:
		return (plain or graphs)[:1]
	if graphs:
		raise ModelError(f"'{what}' has several ONNX files. Name one, as in '{what}/{graphs[0]}'.")
	raise ModelError(
		f"'{what}' has neither a config.json with its weights, nor an ONNX file. Load it with its "
		"own library, and pass the module."
	)


def fetch(source: str, with_code: bool, progress: Progress) -> tuple[Path, str]:
	"""The repository's folder in the cache, and the name in it of the ONNX file or of weights."""
	if not (parts := _NAME.fullmatch(source := source.strip().rstrip("/"))):
		raise ModelError(f"{source!r:.200} is no name on the Hub. Write it as 'hf:owner/name'.")
	try:
		import huggingface_hub
	except ModuleNotFoundError as error:
		raise refusal(f"'{source}'", error) from error
	progress(f"Looking up {parts[1]}", None)
	repository = _Repository(huggingface_hub, parts[1], parts[2], progress)
	files, named = repository.sizes, parts[3]
	graphs = [name for name in files if name.endswith(".onnx")]
	if named and named not in graphs:
		raise ModelError(f"'{parts[1]}' has no ONNX file {named!r}.{did_you_mean(named, graphs)}")
	chosen = [named] if named else model_files(files, source)
	if chosen[0] not in graphs:
		require_transformers(source)
	here = re.escape(chosen[0].removesuffix(Path(chosen[0]).name))
	beside = f"({here})?({_BESIDE})" + r"|\w+\.py" * with_code
	folder = repository.download([*chosen, *(one for one in files if re.fullmatch(beside, one))])
	if chosen[0] in graphs:
		stored = storage.weight_files_at(folder / chosen[0])
		wanted = {(Path(chosen[0]).parent / name).as_posix() for name in stored}
		repository.download(sorted(wanted & files.keys()))
	return folder, chosen[0]


class _Repository:
	def __init__(self, hub: Any, name: str, revision: str | None, progress: Progress) -> None:
		self._hub, self._name, self._revision, self._progress = hub, name, revision, progress
		self._folder, self._offline = Path(), False
		try:
			api = hub.HfApi()
			# The listing itself has no time limit.
			api.model_info(name, revision=revision, timeout=hub.constants.HF_HUB_ETAG_TIMEOUT)
			listed = api.list_repo_tree(name, revision=revision, recursive=True)
			self.sizes = {one.path: one.size for one in listed if hasattr(one, "size")}
		except Exception as error:  # those of its HTTP client share no base class with its own
			kept = not isinstance(error, ValueError) and _status(error) not in (401, 403, 404)
			cached = kept and hub.try_to_load_from_cache(name, "config.json", revision=revision)
			if not isinstance(cached, str):
				raise self._refusal(error) from error
			self._folder, self._offline = Path(cached).parent, True
			self.sizes = dict.fromkeys(files_in(self._folder), 0)

	def download(self, names: list[str]) -> Path:
		check_weights(sum(self.sizes[name] for name in names), f"'{self._name}'")
		for name in () if self._offline else names:
			try:
				file = self._hub.hf_hub_download(self._name, name, revision=self._revision, tqdm_class=self._bar(name))
			except Cancelled:
				raise
			except Exception as error:
				raise self._refusal(error) from error
			self._folder = Path(file).parents[name.count("/")]
			self._revision = self._folder.name  # the commit, so that all files are of one
		return self._folder

	def _bar(self, name: str) -> type | None:
		from tqdm import tqdm

		progress, size = self._progress, self.sizes[name]

		class Bar(tqdm):
			def __init__(self, **options: Any) -> None:
				super().__init__(initial=options.get("initial", 0), file=io.StringIO())

			def update(self, n: float = 1) -> None:
				self.n += n
				progress(f"Downloading {name}, {size / 1e6:,.0f} MB", self.n / max(size, 1))

		return None if progress is ignore else Bar

	def _refusal(self, error: Exception) -> ModelError:
		name, errors = self._name, self._hub.errors
		cause = " ".join(str(error).split())[:300].rstrip(".")
		if isinstance(error, errors.GatedRepoError):
			why = f"is gated. Accept its terms at huggingface.co/{name}, then run `hf auth login`."
		elif isinstance(error, errors.RevisionNotFoundError):
			why = f"has no revision {self._revision!r}. Name a branch, a tag or a commit."
		elif isinstance(error, ValueError) or _status(error) in (401, 403, 404):
			why = "is not on the Hub, or not open to you. Check the name, or run `hf auth login`."
		else:
			why = f"cannot be downloaded ({cause}). Check the network, or name a local copy."
		return ModelError(f"The model '{name}' {why}")


def files_in(folder: Path) -> list[str]:
	found = (*folder.glob("[!.]*"), *folder.glob("[!.]*/[!.]*"))  # macOS leaves ._model.onnx
	return [file.relative_to(folder).as_posix() for file in found if file.is_file()]


def _status(error: Exception) -> int | None:
	return getattr(getattr(error, "response", None), "status_code", None)
