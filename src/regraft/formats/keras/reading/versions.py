"""Tell which Keras wrote a config and its weights."""

import re

from regraft.core.errors import RegraftError
from regraft.formats.keras.reading.network import Version
from regraft.formats.keras.reading.stored import Stored

# For a config that states no version: keys that only some versions write, and the latest of those versions.
_TELLTALES = (
    (("batch_shape", "optional"), "3.16"),
    (("quantization_config",), "3.16"),
    (("batch_shape", "ragged"), "3.12"),
    (("batch_shape",), "3.8"),
    (("DTypePolicy",), "3.8"),
    (("registered_name",), "2.15"),
    (("ragged",), "2.4"),
    (("kernel_initializer",), "2.2.4"),
    (("data_format",), "2.2.4"),
)
_OLDEST = "1.0.3"  # the last to write no version into its JSON


def version_of(stated: str, config: bytes, stored: Stored) -> Version:
    """`stated` is the version in the config itself."""
    text = stated or stored.version or _told(config)
    if not (match := re.match(r"(\d{1,4})\.(\d{1,4})(?:\.(\d{1,4}))?", text)):
        raise RegraftError(f"it states the Keras version {text!r}, which is none")
    number = tuple(int(part or 0) for part in match.groups())
    if not stated and not stored.version:
        text = f"{number[0]}, which states no version: taken as {text}"
    old_weights = stored.groups is not None and (stored.version or "1").startswith("1")
    # TensorFlow's variables all have names like `kernel:0`. Keras 1 does not say which backend it had.
    names = [name for group in (stored.groups or {}).values() for name in group]
    unlike_tensorflow = bool(names) and not any(name.endswith(":0") for name in names)
    flips = stored.backend == "theano" or (old_weights and not stored.backend and unlike_tensorflow)
    is_tf = text.endswith("-tf") or number >= (2, 4)
    return Version(number, text, is_tf, old_weights, flips, flips and unlike_tensorflow)


def _told(config: bytes) -> str:
    found = (text for keys, text in _TELLTALES if all(f'"{key}"'.encode() in config for key in keys))
    return next(found, _OLDEST)
