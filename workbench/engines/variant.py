"""One way to run a model: a back end, a precision and their options."""

import dataclasses
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from workbench import cache
from workbench.data import Profile
from workbench.errors import VariantError, did_you_mean
from workbench.files import PathLike, user_path
from workbench.models import Model
from workbench.precision import SCHEMES, Recipe, parse_precision
from workbench.precision.recipe import VERSION

from .backend import BACKENDS, find_backend
from .other_model import OtherModel
from .tensorrt.plugins import Plugin, as_plugins

MODES = ("eager", "graph", "compile")
#: What may follow a "+", and the option that it sets.
_SUFFIXES = dict.fromkeys(MODES, "mode") | {
	"fallback": "fallback",
	"awq": "weights",
	"gptq": "weights",
}
_COMMON_OPTIONS = ("device", "keep", "profiles", "model", "name")
_HIGHEST_LEVEL = 5
_DEVICE_TEXT = re.compile(r"cpu|(?:cuda|gpu)(?::(\d{1,3}))?")


@dataclass(frozen=True, repr=False)
class Variant:
	"""A back end, a precision and their options. docs/reference/engines.md lists them.

	>>> Variant("tensorrt", "half", keep="*.norm")
	wb.Variant('trt', 'fp16', keep=['*.norm'])
	"""

	backend: str
	precision: str
	_: KW_ONLY
	device: str | None = None
	keep: Sequence[str] | Mapping[str, str] = dataclasses.field(default=(), hash=False)
	rest: str | None = None
	calibrator: str | None = None
	smooth: float | None = None
	accumulate: str | None = None
	weights: str | None = None
	block: int | None = None
	symmetric: bool = False
	version: int | None = None
	profiles: Sequence[Profile] | None = dataclasses.field(default=None, hash=False)
	mode: str | None = None
	fallback: bool = False
	workspace: int | None = None
	optimization_level: int | None = None
	cache_file: PathLike | None = None
	on_network: Callable[[Any], object] | None = None
	plugins: Any = ()
	model: Any = None
	name: str = ""

	def __post_init__(self) -> None:
		object.__setattr__(self, "backend", find_backend(self.backend).name)
		recipe = self.recipe
		tidy = {
			"precision": recipe.precision,
			"device": None if self.device is None else parse_device(self.device),
			"keep": recipe.keep,
			"rest": None if self.rest is None else recipe.rest,
			"calibrator": recipe.calibrator,
			"smooth": recipe.smooth if recipe.smooth or self._has_defaults else None,
			"accumulate": recipe.accumulate,
			"weights": recipe.weights,
			"block": recipe.block,
			"symmetric": bool(self.symmetric),
			"version": recipe.version if self._has_defaults and recipe.version < VERSION else None,
			"profiles": _tidy_profiles(self.profiles),
			"model": None if self.model is None else OtherModel.of(self.model),
			"plugins": as_plugins(self.plugins),
			"mode": None if self.mode is None else _parse_mode(self.mode),
			"cache_file": self.cache_file and os.fspath(user_path(self.cache_file).absolute()),
		}
		for field, value in tidy.items():
			object.__setattr__(self, field, value)
		self._check()
		object.__setattr__(self, "name", str(self.name or self._derived_name()))

	@property
	def recipe(self) -> Recipe:
		scheme = SCHEMES.get(parse_precision(self.precision))
		return Recipe(
			self.precision,
			keep=self.keep,
			rest=self.rest or (scheme and scheme.rest) or BACKENDS[self.backend].rest,
			calibrator=self.calibrator,
			smooth=self.smooth,
			accumulate=self.accumulate,
			weights=self.weights,
			block=self.block,
			symmetric=self.symmetric,
			open_rest=self.rest is None,
			version=VERSION if self.version is None else self.version,
		)

	@property
	def _has_defaults(self) -> bool:
		"""Whether the version of its recipe bears on it."""
		quantizes = not self.recipe.formats.isdisjoint(SCHEMES)
		return quantizes and "version" in BACKENDS[self.backend].options

	@property
	def as_it_is(self) -> bool:
		"""Whether it runs another model in that one's own precisions."""
		return self.model is not None and self.precision == "fp32" and not self.keep

	def runs(self, model: Model) -> Model:
		"""Its own model if it has loaded one, and otherwise the study's."""
		held = self.model and self.model.held
		return held if isinstance(held, Model) else model

	def replace(self, **changes: Any) -> "Variant":
		"""Return a changed copy. It is named after its settings, unless `name` is given."""
		return dataclasses.replace(self, **{"name": "", **changes})

	def to_dict(self) -> dict[str, Any]:
		"""Return the settings as JSON data. Of a hook or a plugin, no code or path is kept."""
		settings = {"backend": self.backend, "precision": self.precision, **self._options()}
		if self.profiles:
			settings["profiles"] = [profile.to_dict() for profile in self.profiles]
		if self.on_network:
			settings["on_network"] = _hook_name(self.on_network)
		if self.plugins:
			settings["plugins"] = [[one.name, one.digest] for one in self.plugins]
		if self.model:
			settings["model"] = self.model.to_dict()
		if self._has_defaults:
			settings["version"] = self.recipe.version
		return {**settings, "name": self.name}

	@classmethod
	def from_dict(cls, settings: Mapping[str, Any]) -> "Variant":
		settings = {"version": 1, **settings}  # the first release saved none
		if "profiles" in settings:
			settings["profiles"] = [Profile.from_dict(one) for one in settings["profiles"]]
		if "on_network" in settings:
			settings["on_network"] = _LostHook(settings["on_network"])
		if "model" in settings:
			settings["model"] = OtherModel(**settings["model"])
		settings["plugins"] = [Plugin(name, digest) for name, digest in settings.get("plugins", ())]
		return cls(**settings)

	@property
	def own_code(self) -> dict[str, Any]:
		"""The options that `to_dict` only names."""
		return {"on_network": self.on_network, "plugins": self.plugins}

	def __repr__(self) -> str:
		options = {option: repr(value) for option, value in self._options().items()}
		if self.on_network:
			options["on_network"] = _hook_name(self.on_network)
		if self.name != self._derived_name():
			options["name"] = repr(self.name)
		keywords = "".join(f", {option}={code}" for option, code in options.items())
		return f"wb.Variant({self.backend!r}, {self.precision!r}{keywords})"

	def __str__(self) -> str:
		return self.name

	def _options(self) -> dict[str, Any]:
		"""The options that are not at their default, other than the name."""
		chosen = {}
		for field in dataclasses.fields(self):
			value = getattr(self, field.name)
			if field.kw_only and field.name != "name" and value != field.default:
				chosen[field.name] = list(value) if isinstance(value, tuple) else value
		return chosen

	def _derived_name(self) -> str:
		text = f"{self.backend}:{self.precision}"
		details = []
		for option, value in self._options().items():
			if option == "keep":
				few = len(value) <= 2 and isinstance(value, list)
				many = f"{len(value)} patterns #{cache.fingerprint(value)[:4]}"
				details.append(f"keep {' '.join(value) if few else many}")
			elif option == "profiles":
				details.append(" ".join(map(_profile_name, value)))
			elif option == "on_network":
				details.append(_hook_name(value))
			elif option == "plugins":
				details += [f"{one.name} #{one.digest[:4]}" for one in value]
			elif option in ("weights", "symmetric"):
				details.append(value if option == "weights" else option)
			elif option not in ("device", "mode", "fallback", "cache_file") and (value or option != "smooth"):
				details.append(f"{option} {value}")
		text += f"+{self.mode}" * bool(self.mode) + "+fallback" * bool(self.fallback)
		text += f"@{self.device}" * bool(self.device)
		return f"{text} ({', '.join(details)})" if details else text

	def _check(self) -> None:
		for option in self._options():
			if option not in (*_COMMON_OPTIONS, *BACKENDS[self.backend].options):
				owners = [name for name, backend in BACKENDS.items() if option in backend.options]
				raise VariantError(
					f"The {self.backend} back end has no option {option!r}. Leave it out, or use {' or '.join(owners)}."
				)
		if self.workspace is not None and not _is_whole(self.workspace, 0, 2**50):
			raise VariantError(f"workspace is {self.workspace!r}, but must be a number of bytes, such as 2**30.")
		level = self.optimization_level
		if level is not None and not _is_whole(level, 0, _HIGHEST_LEVEL):
			raise VariantError(f"optimization_level is {level!r}, but must be from 0 to {_HIGHEST_LEVEL}.")
		if self.on_network is not None and not callable(self.on_network):
			raise VariantError("on_network must be a function that takes the parsed network.")


def split_text(text: str) -> tuple[str | None, str, dict[str, Any]]:
	"""Read `backend:precision[+option][@device]` as (back end or None, precision, options)."""
	head, *tail = re.split(r"([+@])", text)
	backend, colon, precision = (part.strip() for part in head.rpartition(":"))
	if not colon and any(precision.lower() in (b.name, *b.aliases) for b in BACKENDS.values()):
		raise VariantError(f"{text!r} names no precision. Write, for example, '{precision}:fp16'.")
	options: dict[str, Any] = {}
	for sign, word in zip(tail[::2], (word.strip().lower() for word in tail[1::2]), strict=True):
		if sign == "+" and word not in _SUFFIXES:
			raise VariantError(
				f"{text!r} has an unknown option '+{word}'.{did_you_mean(word, _SUFFIXES)} "
				f"The options are +{', +'.join(_SUFFIXES)}."
			)
		option = "device" if sign == "@" else _SUFFIXES[word]
		if option in options:
			raise VariantError(f"{text!r} gives the {option} twice.")
		options[option] = True if option == "fallback" else word
	return (find_backend(backend).name if colon else None), parse_precision(precision), options


class _LostHook:
	"""Stands for a hook in a file that was reopened: code is never saved."""

	def __init__(self, name: str) -> None:
		self.__name__ = name

	def __call__(self, network: object) -> None:
		raise VariantError(
			f"The hook {self.__name__!r} was not saved with this variant. "
			f"Give it again: variant.replace(on_network={self.__name__})."
		)


def _hook_name(hook: object) -> str:
	return getattr(hook, "__name__", type(hook).__name__)


def _profile_name(profile: Profile) -> str:
	ranges = profile.ranges.values()
	typed = ("/".join("x".join(map(str, shape)) for shape in shapes) for shapes in ranges)
	return profile.name or " ".join(typed)


def _is_whole(value: object, low: int, high: int) -> bool:
	return isinstance(value, int) and not isinstance(value, bool) and low <= value <= high


def parse_device(device: object) -> str:
	text = str(device).strip().lower()
	match = _DEVICE_TEXT.fullmatch(text)
	if match is None:
		raise VariantError(
			f"There is no device {text!r}.{did_you_mean(text, ['cpu', 'cuda'])} Use cpu, cuda or cuda:N."
		)
	return text.replace("gpu", "cuda") if match[1] is None else f"cuda:{int(match[1])}"


def _parse_mode(mode: str) -> str:
	text = str(mode).strip().lower()
	if text not in MODES:
		raise VariantError(f"There is no mode {mode!r}.{did_you_mean(text, MODES)} The modes are {', '.join(MODES)}.")
	return text


def _tidy_profiles(profiles: Any) -> tuple[Profile, ...] | None:
	listed = profiles if isinstance(profiles, list | tuple) else [profiles]
	tidy = (one if isinstance(one, Profile) else Profile(one) for one in listed if one is not None)
	return tuple(tidy) or None
