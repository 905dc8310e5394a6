"""PyTorch: the source module itself, eagerly, as a CUDA graph or through `torch.compile`."""
