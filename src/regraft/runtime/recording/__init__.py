"""Record a live `torch.nn.Module` op by op, as the same kind of trace that a graph gives.

This is the only package that imports PyTorch, so import it only when there is a live module.
"""
