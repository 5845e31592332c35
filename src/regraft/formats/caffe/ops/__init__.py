"""One function for each type of layer: `function(g, layer, *bottoms)`, which returns the top or a list of them."""

from regraft.formats.caffe.ops import (  # noqa: F401 (importing them registers their functions)
    activations,
    arithmetic,
    convolution,
    detection,
    ignored,
    losses,
    normalisation,
    pooling,
    recurrent,
    regions,
    resizing,
    shaping,
)
