"""Loading runs a module several times. A few rows of a large example serve for that."""

from . import axes, trees
from .flat import FlatModule

_MOST_ROWS = 8
#: With fewer weights, the runs cost little beside the export.
_COSTLY_WEIGHTS = 10_000_000


def is_costly(flat: FlatModule, inputs: axes.Tensors) -> bool:
	batch, _ = axes.default_axes(inputs)
	many_rows = any(len(inputs[name]) > _MOST_ROWS for name in batch)
	return many_rows and sum(weight.numel() for weight in flat.parameters()) >= _COSTLY_WEIGHTS


def few_rows(spare: FlatModule, inputs: axes.Tensors) -> axes.Tensors:
	"""All rows, unless two and three give results of one form. It may change `spare`'s state."""
	batch, _ = axes.default_axes(inputs)
	forms = []
	for rows in (3, 2):
		few = {name: one[:rows].clone() if name in batch else one for name, one in inputs.items()}
		describer = trees.Describer()
		try:
			tree = describer.describe(spare.call(*(one.clone() for one in few.values())), "output")
		except Exception:  # the module wants the whole example
			return inputs
		forms.append((tree, [tensor.ndim for tensor in describer.tensors.values()]))
	return few if forms[0] == forms[1] else inputs
