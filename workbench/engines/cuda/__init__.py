"""What the back ends that we drive on CUDA share. Importing its modules loads PyTorch."""
