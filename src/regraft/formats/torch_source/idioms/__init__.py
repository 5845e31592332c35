"""Runs of ops that PyTorch says in one word, or better with no tensors at all. See `translator.idiom`."""
