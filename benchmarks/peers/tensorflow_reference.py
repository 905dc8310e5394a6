"""A TensorFlow model as the reference, beside its ONNX conversion.

pip install tensorflow-cpu tf2onnx
python -m benchmarks.peers.tensorflow_reference     (CPU)
"""

import numpy as np
import tensorflow as tf
import tf2onnx

import workbench as wb


def main() -> None:
	tf.keras.utils.set_random_seed(0)
	layers = tf.keras.layers
	network = tf.keras.Sequential(
		[
			layers.Input((28, 28, 1)),
			layers.Conv2D(16, 3, activation="relu"),
			layers.MaxPool2D(),
			layers.Flatten(),
			layers.Dense(10),
		]
	)
	signature = [tf.TensorSpec((None, 28, 28, 1), name="image")]
	converted, _ = tf2onnx.convert.from_function(tf.function(network), signature)
	x = np.random.default_rng(0).random((64, 28, 28, 1), np.float32)

	study = wb.compare(converted, ["ort:fp32", "sim:fp16"], data=x, reference=network)
	study.assert_close("ort:fp32", rtol=1e-5, atol=1e-5)
	print(f"TensorFlow {tf.__version__}\n{study}")


if __name__ == "__main__":
	main()
