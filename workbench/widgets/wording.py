"""Advice for someone who clicks, in place of the library's, which speaks of arguments."""

from workbench.data import Profile
from workbench.plots import summary
from workbench.plots.markup import prose
from workbench.results.record import Record

NEEDS_MODEL = (
	"A saved study holds no model, so it cannot do new work. To measure again, choose the model "
	"on the Model tab and press Run."
)
_IN_CODE = "only code can say so: copy Show code into a cell, and add `layout=`"

#: The library's exact words, and the widget's. A test holds each against the library's source.
FOR_CLICKS = {
	# Data
	"formats: pass `data=`.": "formats: choose real ones on the Data tab.",
	"the answers hold: pass data=.": "the answers hold: choose real data on the Data tab.",
	"may need others: pass data=.": "may need others: choose real data on the Data tab.",
	"Pass more of them.": "Choose more of them on the Data tab.",
	"Give `compare` a `calibration=`, or at least ": (
		"Choose samples to calibrate on, on the Variants tab, or data with at least "
	),
	"Pass compare more data, apart from": "Choose more data on the Data tab, apart from",
	"pictures, pass `wb.ImageFolder(path, mean=, std=)`.": (
		"pictures, set Pixels, or Mean and Deviation, on the Data tab."
	),
	"To study one part, pass its folder.": "To study one part, choose its folder.",
	"Pass arrays by input name.": "Choose an .npz file or a dict, with an array for each input.",
	": pass a dict of arrays by name.": ": choose an .npz file or a dict, with an array for each.",
	"Give class numbers, or the names as wb.Task('classification', class_names=...).": (
		"Choose labels that are class numbers."
	),
	"a NumPy array. Pass it as `data=`.": "a NumPy array. Choose it on the Data tab.",
	# The model
	"A PyTorch model needs an example input to be exported: `wb.load(model, example=x)`.": (
		"A PyTorch model needs an example input to be exported: choose a variable as Example input."
	),
	"and then `wb.load(net, example=x)`.": "and then choose it under Notebook variable.",
	# The task and the layout
	"Say which with task=.": "Say which on the Task tab.",
	"or name the task with task=.": "or name the task on the Task tab.",
	"If that is wrong, name the task.": "If that is wrong, name it on the Task tab.",
	"Name another task, or pass a function as the task.": "Choose another on the Task tab.",
	"needs a budget: task=wb.Task(my_function, budget=0.02).": ("needs a budget: type one on the Task tab."),
	"or a lower threshold: task=": "or set a lower threshold in a copy of Show code: task=",
	"If that is wrong, say so with layout=.": f"If that is wrong, {_IN_CODE}.",
	"If that is wrong, pass layout=": ("If that is wrong, copy Show code into a cell and add layout="),
	"along another axis, say so with layout=.": f"along another axis, {_IN_CODE}.",
	"Pass layout= to say which axis counts samples.": f"If another axis counts them, {_IN_CODE}.",
	"What each axis counts, in the words that layout= takes.": "What each axis counts.",
	# Variants and shapes
	"Try rest='bf16' or rest='fp32'.": ("On the Variants tab, set “Layers that are not quantized” to bf16 or fp32."),
	"which smooth= can even out.": ("which “Move outliers into the weights”, on the Variants tab, can even out."),
	"rest='fp16' puts them in fp16 too.": (
		"“Layers that are not quantized”, on the Variants tab, can put them in fp16 too."
	),
	"smooth=False turns it off.": "The Variants tab can turn it off.",
	"symmetric=True leaves them out.": "The Variants tab can leave them out.",
	"To quantize it, pass keep=": "To quantize it, copy Show code into a cell and add keep=",
	"With accumulate='fp32',": "With “Add up fp16 products in fp32”, on the Variants tab,",
	"Give whole shapes with `shapes=`.": "Type whole shapes into Other shapes.",
	"Build with a wider profile: profiles=[wb.Profile(...)].": "Widen it on the Shapes tab.",
	"and latency=False skips the timing. Add a variant": ("and the Shapes tab can switch timing off. Tick a variant"),
	# Generating
	"Pass tokenizer=, or prompts that are token ids.": "Name one under Tokenizer, or type ids.",
	"are token ids. Pass tokenizer=.": "are token ids. To read them, name one under Tokenizer.",
	"Pass its processor as tokenizer=, or prompts that are features.": (
		"Leave the prompts empty, to take them from the data."
	),
	# Results
	"max_harm is confirmed on samples": "A budget on harm is confirmed on samples",
	"its best plan; study.add(variant) measures it.": "its best plan; the Tune tab can measure it.",
	"led so far; study.add(variant) measures it.": "led so far; the Optimize tab can measure it.",
	"Run wb.compare again, with latency.": (
		"Choose the model on the Model tab, tick “Measure latency”, and press Run."
	),
	" study.changes() has more.": "",
	"Run wb.compare again, or see study.worst_samples().": "See the Worst samples tab.",
	"See study.worst_samples().": "See the Worst samples tab.",
	"Open it with wb.load_study(path, model=..., data=...).": (
		"To measure again, choose the model on the Model tab and press Run."
	),
}
_AS_HTML = {prose(said): prose(better) for said, better in FOR_CLICKS.items()}


def for_clicks(text: str) -> str:
	return _replaced(text, FOR_CLICKS)


def html_for_clicks(content: str) -> str:
	return _replaced(content, _AS_HTML)


def notes_html(record: Record) -> str:
	"""A study's notes, with each profile in the terms of the Shapes tab."""
	profiles = map(Profile.from_dict, record.profiles)
	in_words = {prose(repr(profile)): prose(_ranges(profile)) for profile in profiles}
	return _replaced(summary.notes_html(record), in_words)


def _ranges(profile: Profile) -> str:
	return ", ".join(
		f"`{name}` from {'x'.join(map(str, low))} to {'x'.join(map(str, high))}"
		for name, (low, _, high) in profile.ranges.items()
	)


def _replaced(text: str, table: dict[str, str]) -> str:
	for said, better in table.items():
		text = text.replace(said, better)
	return text
