"""Give each layer its stored tensors. A layer whose tensors cannot be told gets a `problem`, and only it is stopped."""

from collections.abc import Mapping

from regraft.core.weights import Weights
from regraft.formats.keras.reading import archive_weights, h5_weights
from regraft.formats.keras.reading.network import Layer, Version
from regraft.formats.keras.reading.weight_roles import roles

_NO_FILE = ("it has no weights", "name the file of weights beside the JSON")


def assign_weights(
    model: Layer, groups: Mapping[str, list[str]] | None, weights: Weights, version: Version
) -> tuple[str, ...]:
    """Returns the stored layers that the model does not have."""
    if groups is not None:
        return h5_weights.assign(model, groups, version)
    if weights:
        return archive_weights.assign(model, weights, version)
    for layer in model.walk():
        layer.problem = _NO_FILE if roles(layer, version) else ()
    return ()
