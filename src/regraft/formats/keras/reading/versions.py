"""Tell which Keras wrote a config and its weights.

Keras 3's JSON states no version, nor does that of Keras 1.0.3, or a config that a script has saved. And the tf.keras of
five TensorFlows states the same one. The config's keys then narrow down the releases that may have written it.
"""

import re
from dataclasses import replace

from regraft.core.errors import RegraftError
from regraft.formats.keras.reading.network import Release, Version
from regraft.formats.keras.reading.stored import Stored

_SHARED_NUMBER = (2, 2, 4)  # what tf.keras states from TensorFlow 1.13 to 2.1
# One for each stretch in which no layer changed, the latest first.
_RELEASES = (
    *(Release((3, minor, 0), (2, 16)) for minor in range(16, -1, -1)),
    *(Release((2, minor, 0), (2, minor)) for minor in range(15, 3, -1)),
    Release((2, 3, 0), (2, 2)),
    *(Release(_SHARED_NUMBER, tensorflow) for tensorflow in ((2, 1), (2, 0), (1, 15), (1, 14), (1, 13))),
    Release((2, 1, 6), (1, 12)),
    *map(Release, ((2, 3, 0), (2, 2, 5), (2, 2, 4), (2, 2, 0), (2, 1, 0), (2, 0, 0), (1, 0, 3))),
)
# Words that only some versions write, the first and the last such version, and whether all are tf.keras or Keras 3.
# The first row that fits counts.
_TELLTALES = (
    (("batch_shape", "optional"), (3, 13), (3, 99), True),
    (("quantization_config",), (3, 13), (3, 99), True),
    (("batch_shape", "ragged"), (3, 9), (3, 12), True),
    (("batch_shape", "DTypePolicy"), (3, 4), (3, 8), True),
    (("batch_shape",), (3, 0), (3, 8), True),
    (("DTypePolicy",), (3, 4), (3, 99), True),
    (("registered_name", "batch_input_shape"), (2, 12), (2, 99), True),
    (("registered_name",), (2, 12), (3, 3), True),
    (("Functional",), (2, 4), (2, 99), True),
    (("ragged",), (2, 2), (2, 99), True),
    (("GlorotUniform",), (2, 1), (2, 99), True),
    (("input_dtype",), (1, 0), (1, 99), False),
    ((), (2, 0), (2, 99), False),
)
_STATED = re.compile(r"(\d{1,4})\.(\d{1,4})(?:\.(\d{1,4}))?(-tf(?:(\d)\.(\d{1,2}))?)?")
_NAME_SINCE_KERAS_2 = re.compile(r"(^|/)(kernel|bias|gamma|embeddings)(_\d+)?(:\d+)?$")


def version_of(stated: str, config: bytes, stored: Stored) -> Version:
    """`stated` is the version in the config itself."""
    text = stated or stored.version
    releases = _stated_releases(text) if text else []
    if not stated and (not text or config != stored.config):  # weights in another file may be of another age
        releases = _fitting(releases, config)
    if not releases:
        text, releases = "", _fitting(list(_RELEASES), config)
    releases = [x for x in releases if _fits_tensorflow(x, config)] or releases
    return _with_weights(Version(tuple(releases), _described(text, releases)), stored)


def _with_weights(version: Version, stored: Stored) -> Version:
    """Add how the weights of an `.h5` are laid out, and which backend made them."""
    names = [name for group in (stored.groups or {}).values() for name in group]
    is_keras_1 = stored.version.startswith("1.") if stored.version else not any(map(_NAME_SINCE_KERAS_2.search, names))
    old_weights = stored.groups is not None and is_keras_1
    # TensorFlow's variables all have names like `kernel:0`. Keras 1 does not say which backend it had.
    unlike_tensorflow = bool(names) and not any(name.endswith(":0") for name in names)
    flips = stored.backend == "theano" or (old_weights and not stored.backend and unlike_tensorflow)
    return replace(version, old_weights=old_weights, flips=flips, on_theano=flips and unlike_tensorflow)


def _stated_releases(text: str) -> list[Release]:
    if not (match := _STATED.match(text)):
        raise RegraftError(f"it states the Keras version {text!r}, which is none")
    keras = tuple(int(part or 0) for part in match.groups()[:3])
    if match[5]:
        return [Release(keras, (int(match[5]), int(match[6])))]
    if keras >= (2, 4):
        return [Release(keras, keras[:2] if keras < (3,) else (2, 16))]
    if not match[4]:
        return [Release(keras)]
    known = [release for release in _RELEASES if release.keras == keras and release.tensorflow]
    return known or [Release(keras, (1,))]


def _fitting(releases: list[Release], config: bytes) -> list[Release]:
    _, first, last, only_tf = next(row for row in _TELLTALES if all(_has(config, word) for word in row[0]))
    return [x for x in releases if first <= x.keras[:2] <= last and (x.tensorflow or not only_tf)]


def _fits_tensorflow(release: Release, config: bytes) -> bool:
    """TensorFlow 1 gives each initialiser a dtype, and of the five only 1.15 and 2.1 say whether an input is ragged."""
    if release.keras != _SHARED_NUMBER or not release.tensorflow:
        return True
    ends = set(re.findall(rb'"Zeros",\s*"config":\s*\{\s*(\}|"dtype")', config))
    if ends and (b"}" in ends) != (release.tensorflow >= (2,)):
        return False
    return not _has(config, "InputLayer") or _has(config, "ragged") == (release.tensorflow in ((1, 15), (2, 1)))


def _has(config: bytes, word: str) -> bool:
    return f'"{word}"'.encode() in config


def _described(stated: str, releases: list[Release]) -> str:
    if not stated:
        return f"{_span([x.keras[:2] for x in releases])} (it states no version)"
    return f"{stated} (of TensorFlow {_span([x.tensorflow for x in releases])})" if len(releases) > 1 else stated


def _span(numbers: list[tuple[int, ...]]) -> str:
    return " to ".join(dict.fromkeys(".".join(map(str, end)) for end in (min(numbers), max(numbers))))
