"""Runs of ops that PyTorch says in one word, or better with no tensors at all. See `translator.idiom`."""

from regraft.formats.torch_source.idioms import activations, affine, conv1d, dropout, norms, sizes  # noqa: F401
