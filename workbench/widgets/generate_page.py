"""What a variant writes, beside what the reference writes."""

from functools import partial

import ipywidgets as ui

import workbench as wb
from workbench.generation.roles import Roles
from workbench.plots.generations import generation_html
from workbench.study.generating import roles_in

from . import code
from .choices import typed
from .code import Arguments
from .controls import Words, field, hint, reveal, row, text_box
from .page import Page
from .results import Call
from .state import WidgetState
from .views import Markup
from .wording import NEEDS_MODEL

_HELP = "The reference and the variant each write a text, always taking their likeliest next token."
_PLACEHOLDER = "{}, one on each line. Leave this empty to start from the first samples of the data."


class GeneratePage(Page):
	title = "Generate"

	def __init__(self, state: WidgetState) -> None:
		super().__init__(state)
		self._variant = field(ui.Dropdown, "Variant")
		self._length = field(ui.BoundedIntText, "New tokens", 150, value=32, min=1, max=4096)
		self._tokenizer = text_box("Tokenizer", 260, placeholder="a name or a folder")
		self._prompts = field(ui.Textarea, "Prompts", rows=4, continuous_update=False)
		self._start = self.button("Write the texts", self._submit, button_style="primary")
		self._help, self._texts = Words(), Markup()
		self._roles: tuple[wb.Study, Roles | None] | None = None
		self.watch(self._variant)
		pickers = row(self._variant, self._length, self._tokenizer, self._start)
		self.children = [self._help, self._prompts, pickers, self._texts]

	@property
	def applies(self) -> bool:
		study = self.state.study
		return study is not None and bool(study.record.generations or self._roles_of(study))

	def draw(self) -> None:
		study, roles = self.study, self._roles_of(self.study)
		record = study.record
		self.offer_variants(self._variant, prefer=record.generations)
		name = self._variant.value
		self._start.disabled = not (roles and name) or self.state.activity.busy
		self._help.show(hint(_HELP if study.live else NEEDS_MODEL))
		reveal(self._prompts, bool(roles))
		reveal(self._tokenizer, bool(roles) and not self._has_tokenizer(study))
		kind = "Paths of .wav files" if roles and roles.takes_features else "Texts"
		self._prompts.placeholder = _PLACEHOLDER.format(kind)
		if name in record.generations:
			self._texts.show(generation_html(record, name))
		else:
			self._texts.show(hint(f"{name} has written nothing yet.") if name else "")

	def _roles_of(self, study: wb.Study) -> Roles | None:
		if not (study.live and study.record.measured):
			return None
		if self._roles is None or self._roles[0] is not study:
			try:
				self._roles = study, roles_in(study._state)
			except wb.WorkbenchError:
				self._roles = study, None
		return self._roles[1]

	def _has_tokenizer(self, study: wb.Study) -> bool:
		evaluation = study._state.live()[1]
		model = evaluation.model
		return bool(model.characters or model.tokenizer or evaluation.task.tokenizer)

	def _submit(self) -> None:
		study, name = self.study, self._variant.value
		options = {"max_new_tokens": code.literal(self._length.value)}
		if lines := [line for line in self._prompts.value.splitlines() if line.strip()]:
			roles = self._roles_of(study)
			prompts = list(map(typed.path, lines)) if roles and roles.takes_features else lines
			options = {"prompts": code.literal(prompts)} | options
		if self._tokenizer.value.strip() and not self._has_tokenizer(study):
			options["tokenizer"] = code.literal(typed.path(self._tokenizer.value))
		self.state.activity.submit_once("Writing", partial(self._generate, study, name, options))

	def _generate(self, study: wb.Study, name: str, options: Arguments) -> None:
		state = self.state
		state.activity.stoppable(study.cancel)
		study.generate(name, **code.values(options), progress=state.activity.report)
		state.note_down(study, Call("generate", (repr(name),), options, printed=True))
