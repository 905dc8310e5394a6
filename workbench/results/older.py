"""A study that was saved without a layout, brought up to today's record."""

from workbench.data.batch import unpadded

from .record import Record


def with_padding(record: Record) -> Record:
	"""It holds one mask for all outputs, which goes with the axes of its length."""
	masks = record.data.mask
	if masks is None or record.data.layout:
		return record
	declared = {port.name: port.shape for port in record.model.outputs}
	for row in record.rows.values():
		for name, tensor in row.outputs.items():
			shape, dynamic = declared.get(name), None
			if shape is not None and record.data.dynamic_tokens:
				dynamic = [axis for axis, size in enumerate(shape) if isinstance(size, str)]
			tensor.complete &= masks.complete
			tensor.real = [
				unpadded(mask[: len(array)], array.shape, dynamic)
				if array.size and array.ndim and (tensor.batched or len(array) % len(mask) == 0)
				else None
				for array, mask in zip(tensor.batches, masks.batches, strict=False)
				if not tensor.batched or len(mask) >= len(array)
			]
	return record
