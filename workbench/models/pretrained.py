"""The one place that asks transformers for a tokenizer, image processor or feature extractor."""

from importlib.util import find_spec
from typing import Any, Literal

from workbench.errors import ModelError

Part = Literal["tokenizer", "image processor", "feature extractor"]


def is_transformer(source: Any) -> bool:
	"""Such a module needs no example, as its processor can make one."""
	return any(base.__name__ == "PreTrainedModel" for base in type(source).__mro__)


def load_part(part: Part, name: str, trust_remote_code: bool = False) -> Any:
	"""`name` is a folder, or a name on the Hub."""
	# Pillow is always here, so a picture gives the same pixels with and without torchvision.
	options = {"backend": "pil"} if part == "image processor" else {}
	try:
		import transformers

		loader = getattr(transformers, f"Auto{part.title().replace(' ', '')}")
		found = loader.from_pretrained(name, trust_remote_code=trust_remote_code, **options)
	except Exception as error:  # no such files, no network: its errors share no base class
		raise refusal(f"The {part} of '{name}'", error) from error
	# For a folder with only a config, transformers makes up a tokenizer that has no words.
	if part == "tokenizer" and len(found) <= len(found.all_special_ids) + 2:
		raise ModelError(f"'{name}' has no tokenizer. Save one there with `save_pretrained`.")
	return found


def find_part(part: Part, name: str, trust_remote_code: bool = False) -> Any:
	"""None if it cannot be had."""
	try:
		return load_part(part, name, trust_remote_code) if name else None
	except ModelError:
		return None


def require_transformers(what: str) -> None:
	for package in ("transformers", "torch"):
		if find_spec(package) is None:
			raise refusal(f"'{what}'", ModuleNotFoundError(name=package))


def refusal(what: str, error: Exception) -> ModelError:
	"""Why transformers could not load `what`."""
	if isinstance(error, ModuleNotFoundError) and error.name:
		package = error.name.partition(".")[0]
		return ModelError(f"{what} needs the package {package!r}: `pip install {package}`.")
	if "trust_remote_code" in str(error):
		return ModelError(
			f"{what} needs Python code that comes with it, and none was run. Read that code. If "
			"you trust it, call `wb.load(..., trust_remote_code=True)`."
		)
	return ModelError(f"{what} cannot be loaded: {' '.join(str(error).split())[:400]}")
