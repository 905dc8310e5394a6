"""scikit-learn's exporter ends a classifier in ZipMap, which turns each row into a dictionary."""

import onnx

NOTE = "ZipMap is left out, so {name!r} is a table with a column for each class, also in exports."


def without_zipmap(proto: onnx.ModelProto) -> tuple[onnx.ModelProto, tuple[str, ...]]:
	"""A copy in which such outputs are the tensors that ZipMap reads, and a note for each."""
	if not any(node.op_type == "ZipMap" for node in proto.graph.node):
		return proto, ()
	copy, notes = onnx.ModelProto(), []
	copy.CopyFrom(proto)
	outputs = {output.name: output for output in copy.graph.output}
	for node in copy.graph.node:
		if node.op_type == "ZipMap" and (output := outputs.get(node.output[0])):
			classes = sum(len(one.ints) + len(one.strings) for one in node.attribute)
			node.CopyFrom(onnx.helper.make_node("Identity", node.input, node.output, node.name))
			table = onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, [None, classes])
			output.type.CopyFrom(table)
			notes.append(NOTE.format(name=output.name))
	if not any(not one.domain for one in copy.opset_import):
		copy.opset_import.append(onnx.helper.make_opsetid("", 13))
	return copy, tuple(notes)
