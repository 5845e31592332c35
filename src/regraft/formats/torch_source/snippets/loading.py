# mypy: ignore-errors
from torch import nn


def fit_head(net, name, state):
    """Give a last layer as many outputs as it has in `state`."""
    layer, weight = net.get_submodule(name), state[f"{name}.weight"]
    shape, dim = list(layer.weight.shape), int(getattr(layer, "transposed", False))
    shape[dim] = size = weight.shape[dim]
    setattr(layer, "out_features" if len(shape) == 2 else "out_channels", size)
    layer.weight = nn.Parameter(layer.weight.new_zeros(shape))
    if layer.bias is not None or f"{name}.bias" in state:
        layer.bias = nn.Parameter(layer.weight.new_zeros(size))


def copy_shared(net, state, prefix, metadata):
    """safetensors saves no tensor under two names, so `state_dict` gives copies."""
    firsts = dict(net.named_parameters())
    for name, parameter in net.named_parameters(remove_duplicate=False):
        if name not in firsts and state[prefix + name] is not parameter:
            state[prefix + name] = parameter.detach().clone()
