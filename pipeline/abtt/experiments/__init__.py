"""Do the vectors help inside a neural network? The only package that imports PyTorch."""
