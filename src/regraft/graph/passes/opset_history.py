"""What ONNX's opsets after the builder's changed, as far as they have been studied."""

LAST_STUDIED = 29  # an op that was defined anew after this may have changed its meaning

# The opset in which each of these changed its meaning. Other ops only gained types, attributes and modes.
MEANING_CHANGED = {
    "DFT": 20,
    "GridSample": 20,
    "GroupNormalization": 21,
    "HammingWindow": 29,
    "MeanVarianceNormalization": 29,
}
