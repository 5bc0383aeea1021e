"""Dense operations with PyTorch's behaviour, each beside its gradient rules."""
