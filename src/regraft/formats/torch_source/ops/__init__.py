"""One function for each ONNX op, in a file for its family. See `translator.translates`."""

from regraft.formats.torch_source.ops import (  # noqa: F401
    activations,
    arithmetic,
    control,
    convolution,
    creation,
    indexing,
    linear,
    normalisation,
    pooling,
    recurrent,
    reduction,
    shaping,
    vision,
)
