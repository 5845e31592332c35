"""Give each layer its stored tensors. A layer whose tensors cannot be told gets a `problem`, and only it is stopped."""

from regraft.core.weights import Weights
from regraft.formats.keras.reading import archive_weights, h5_weights
from regraft.formats.keras.reading.network import Layer, Version
from regraft.formats.keras.reading.stored import Stored
from regraft.formats.keras.reading.weight_roles import roles

_NO_FILE = ("it has no weights", "name the file of weights beside the JSON")


def assign_weights(model: Layer, stored: Stored, weights: Weights, version: Version) -> tuple[str, ...]:
    """Returns the stored layers that the model does not have."""
    if stored.groups is not None:
        return h5_weights.assign(model, stored.groups, version)
    if weights or stored.vocabularies:
        return archive_weights.assign(model, weights, stored.vocabularies, version)
    for layer in model.walk():
        layer.problem = _NO_FILE if roles(layer, version) else ()
    return ()
