"""TensorRT: one adapter for `tensorrt` and `tensorrt_rtx`, which tests for features."""
