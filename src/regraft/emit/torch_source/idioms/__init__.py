"""Runs of ops that PyTorch says in one word, or better with no tensors at all. See `translator.idiom`."""

from regraft.emit.torch_source.idioms import activations, affine, dropout, norms, sizes  # noqa: F401
