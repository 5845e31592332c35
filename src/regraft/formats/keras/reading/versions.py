"""Tell which Keras wrote a config and its weights."""

import re

from regraft.core.errors import RegraftError
from regraft.formats.keras.reading.network import Version
from regraft.formats.keras.reading.stored import Stored

# Keras 3's JSON states no version. These are keys that only some write, and the first and last such minor version.
_KERAS_3 = (
    (("batch_shape", "optional"), 13, 16),
    (("quantization_config",), 13, 16),
    (("batch_shape", "ragged"), 9, 12),
    (("batch_shape", "DTypePolicy"), 4, 8),
    (("batch_shape",), 0, 8),
    (("DTypePolicy",), 4, 16),
)
# For an older config that states none: such keys, and the latest of those versions.
_TELLTALES = (
    (("registered_name",), "2.15"),
    (("ragged",), "2.4"),
    (("kernel_initializer",), "2.2.4"),
    (("data_format",), "2.2.4"),
)
_OLDEST = "1.0.3"  # the last to write no version into its JSON


def version_of(stated: str, config: bytes, stored: Stored) -> Version:
    """`stated` is the version in the config itself."""
    if not stated and not stored.version:
        for keys, first, last in _KERAS_3:
            if _has(config, keys):
                text = f"3.{first} to 3.{last} (it states no version)"
                return Version((3, last, 0), text, is_tf=True, earliest=(3, first, 0))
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
    return next((text for keys, text in _TELLTALES if _has(config, keys)), _OLDEST)


def _has(config: bytes, keys: tuple[str, ...]) -> bool:
    return all(f'"{key}"'.encode() in config for key in keys)
