"""Uses the widget as a person would, by the labels of its controls, with no browser."""

import html
import json
import re

import ipywidgets as ui
import pandas as pd

import workbench as wb
from tests.widgets.models import write_endless_in_bf16
from workbench.widgets.views import Markup, Plot


def _shown(widget):
	if widget.layout.display == "none":
		return
	yield widget
	for child in getattr(widget, "children", ()):
		yield from _shown(child)


class User:
	def __init__(self, bench):
		self.bench = bench

	def find(self, kind, label=None):
		found = [widget for widget in _shown(self.bench) if isinstance(widget, kind)]
		return [widget for widget in found if label is None or widget.description == label]

	def click(self, label, wait=True):
		button = self.find(ui.Button, label)[0]
		assert not button.disabled, f"{label} is disabled. {self.text}"
		button.click()
		assert not wait or self.bench.wait(240)

	def set(self, label, value):
		self.find(ui.ValueWidget, label)[0].value = value
		assert self.bench.wait(240)

	def choose(self, option):
		(group,) = [group for group in self.find(ui.ToggleButtons) if option in group.options]
		group.value = option
		assert self.bench.wait(240)

	def tick_only(self, *names, timed=False):
		self.click("Variants")
		for grid in self.find(ui.GridBox):
			for cell in grid.children:
				if isinstance(cell, ui.ToggleButton):
					cell.value = cell.description in names
		self.click("Shapes")
		self.set("Measure latency", timed)

	def pick(self, key):
		"""Click a row or a link."""
		(view,) = [view for view in self.find(Markup) if f'data-pick="{key}"' in view.value]
		tag = re.search(f'data-pick="{key}"[^>]*', view.value)[0]
		data = dict(re.findall(r'data-(\w+)="([^"]*)"', html.unescape(tag)))
		view._handle_custom_msg(data | {"picked": data["pick"]}, [])
		assert self.bench.wait(240)

	def click_layer(self, variant, node):
		self.find(Plot)[0]._handle_custom_msg({"clicked": [variant, node]}, [])
		assert self.bench.wait(240)

	@property
	def text(self):
		return html.unescape(re.sub("<[^>]*>", "", self._markup))

	@property
	def text_without_code(self):
		shown = re.sub("<pre>.*?</pre>|<[^>]*>", " ", self._markup, flags=re.DOTALL)
		return " ".join([html.unescape(shown), *(plot.message for plot in self.find(Plot))])

	@property
	def _markup(self):
		return " ".join(widget.value for widget in self.find(ui.HTML | Markup))

	@property
	def titles(self):
		figures = [json.loads(plot.figure) for plot in self.find(Plot) if plot.figure]
		return [figure["layout"]["title"]["text"] for figure in figures]

	@property
	def notice(self):
		"""What stands above results that the choices have moved on from."""
		marked = (words for words in self.find(ui.HTML) if 'role="note"' in words.value)
		return html.unescape(re.sub("<[^>]*>", "", " ".join(words.value for words in marked)))

	def assert_code_gives_the_table(self, **variables):
		before = set(variables)
		exec(self.bench.code, variables)
		(name,) = {name for name in variables.keys() - before - {"wb"} if name[0] != "_"}
		columns = ["status", "effective", "rel_error", "harm", "judgement"]
		ours, theirs = (study.table()[columns] for study in (self.bench.study, variables[name]))
		pd.testing.assert_frame_equal(ours, theirs)
		assert self.bench.study.task == variables[name].task


def stuck_on_the_second_row(folder):
	"""A user whose run has measured sim:fp16, and will never finish sim:bf16."""
	model, data = write_endless_in_bf16(folder)
	user = User(wb.Workbench(model, data=data))
	user.tick_only("sim:fp16", "sim:bf16")
	user.click("Run", wait=False)
	while "simulated fp16" not in user.text:
		assert not user.bench.wait(0.05), user.text
	return user
