"""PyTorch sources. Importing this package imports torch."""
