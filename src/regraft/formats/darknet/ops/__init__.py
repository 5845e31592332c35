"""One function for each type of section: `function(g, layer, *inputs)`. Every tensor is NCHW."""

from regraft.formats.darknet.ops import activations, detection, joining, recurrent, spatial, weighted

__all__ = ["activations", "detection", "joining", "recurrent", "spatial", "weighted"]
