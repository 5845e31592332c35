"""The layers that turn numbers or words into classes, and classes into codes."""

import numpy as np

from regraft.core.dtypes import STRING, Array, DType
from regraft.core.errors import RegraftError
from regraft.formats.keras import keras_layer
from regraft.formats.keras.lowering.layer_call import LayerCall
from regraft.formats.keras.reading.network import Json
from regraft.formats.keras.reading.values import FLOAT, INT, dtype_of
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, where
from regraft.ops.checks import in_range, require
from regraft.ops.indexing import hot
from regraft.ops.lookup import find
from regraft.ops.ordering import bucketise

_LONG = np.dtype(np.int64)


def _mode(layer: LayerCall, *modes: str) -> str:
    layer.choice("sparse", False)
    return str(layer.choice("output_mode", *modes, "one_hot", "multi_hot", "binary", "count"))


def _encoded(
    g: Builder, layer: LayerCall, ids: Value, mode: str, depth: int, dtype: DType, weights: Value | None = None
) -> Value:
    """A class that is out of range is left out."""
    if mode == "int":
        return g.cast(ids, dtype)
    if mode == "one_hot":
        is_column = g.shape(ids)[-1:] == (1,) and (g.rank(ids) > 1 or not layer.version.since(3))
        return g.cast(hot(g, g.op("Squeeze", ids, [-1]) if is_column else ids, depth), dtype)
    codes = Term(g, hot(g, ids, depth)).cast(dtype)
    codes = codes if weights is None else codes * Term(g, weights).cast(dtype).op("Unsqueeze", [-1])
    op = "ReduceSum" if mode in ("count", "tf_idf") else "ReduceMax"
    return codes.op(op, [min(g.rank(ids) - 1, 1)], keepdims=0).value


@keras_layer("CategoryEncoding")
def category_encoding(g: Builder, layer: LayerCall, x: Value, count_weights: Value | None = None) -> Value:
    depth = layer.attr("num_tokens", None) or layer.attr("max_tokens")
    ids = g.cast(x, _LONG) if layer.version.since(3) else in_range(g, g.cast(x, _LONG), depth, "a class")
    return _encoded(g, layer, ids, _mode(layer), depth, dtype_of(layer.config.get("dtype")), count_weights)


def _adapted_bounds(summary: Array, count: int) -> list[float]:
    """tf.keras stores a row of values and a row of their weights. The boundaries are quantiles of those."""
    values, share = summary[0], 1 / count
    if len(values) * share >= 1:
        totals = summary[1].cumsum()
        values = np.interp(share + np.arange(0, 1, share), totals / totals[-1], values)
    return [float(value) for value in values[:-1]]


@keras_layer("Discretization")
def discretization(g: Builder, layer: LayerCall, x: Value) -> Value:
    layer.ignore("num_bins", "epsilon")
    mode, bounds = _mode(layer, "int"), layer.attr("bin_boundaries", None) or layer.attr("bins", None)
    if bounds is None and layer.weights and not layer.version.since(3):
        bounds = _adapted_bounds(g.require(layer.weight(0, (2, None)), "its summary"), *layer.sizes("num_bins", 1))
    if not isinstance(bounds, list | tuple | np.ndarray):
        raise RegraftError("its boundaries were adapted, and this Keras did not write them into the config")
    declared = dtype_of(layer.config.get("dtype"))
    if mode == "int" and (layer.version.since(3, 12) or not layer.version.since(2, 7)):
        declared = INT if layer.version.since(3) else _LONG
    return _encoded(g, layer, bucketise(g, x, list(bounds)), mode, len(bounds) + 1, declared)


def _tokens(layer: LayerCall, special: list[Json]) -> tuple[list[Json], bool]:
    """The vocabulary without its special tokens, and whether it listed those."""
    given = layer.attr("vocabulary", None)
    if not isinstance(given, list | tuple | np.ndarray):
        raise RegraftError(
            "its vocabulary is not in the file", "make the layer with `vocabulary=layer.get_vocabulary()`"
        )
    tokens = np.asarray(given).tolist()
    return (tokens[len(special) :], True) if tokens[: len(special)] == special else (tokens, False)


def _idf_weights(layer: LayerCall, first: int, depth: int, lists_special: bool) -> Array:
    """Unless they are given, the special tokens have the mean weight."""
    if layer.attr("idf_weights", None) is None:
        raise RegraftError("its IDF weights were adapted, which is not supported", "make the layer with `idf_weights`")
    given = np.asarray(layer.attr("idf_weights"), FLOAT)
    before = 0 if lists_special else first
    return np.pad(given, (before, depth - before - len(given)), constant_values=(given.mean(), 0))


@keras_layer("IntegerLookup", "StringLookup")
def lookup(g: Builder, layer: LayerCall, x: Value) -> Value:
    """The mask comes first, then the classes for unknown tokens, and then the vocabulary."""
    layer.ignore("vocabulary_size", "vocabulary_dtype", "idf_weights", "has_input_vocabulary", "salt")
    layer.choice("encoding", "utf-8", None)
    mode, is_text = _mode(layer, "int", "tf_idf"), layer.op == "StringLookup"
    mask, unknown = layer.attr("mask_token"), layer.attr("oov_token")
    (buckets,) = layer.sizes("num_oov_indices", 1, lowest=0)
    masks = int(mask is not None and mode == "int")
    first, (tokens, lists_special) = masks + buckets, _tokens(layer, [mask] * masks + [unknown] * buckets)
    most, is_padded = layer.attr("max_tokens"), layer.attr("pad_to_max_tokens", False)

    def constant(values: list[Json]) -> Value:
        return g.constant(np.array([word.encode() for word in values], STRING) if is_text else np.array(values, _LONG))

    if layer.attr("invert", False):
        layer.ignore("oov_method")
        table = constant([*[mask] * masks, *[unknown] * buckets, *tokens, unknown])
        ids, last = Term(g, g.cast(x, _LONG)), first + len(tokens)
        return g.op("Gather", table, where((ids >= 0) & (ids < last), ids, last).value)
    x = x if is_text else g.cast(x, _LONG)
    missing = Term(g, g.constant(-1 if not buckets else masks))
    if buckets > 1 and (is_text or layer.attr("oov_method", "floormod") != "floormod"):
        raise RegraftError("it hashes unknown tokens into several classes, which is not supported")
    layer.ignore("oov_method")
    missing = missing + Term(g, x) % buckets if buckets > 1 else missing
    classes = dict(zip(tokens, range(first, first + len(tokens)), strict=True))
    if mask is not None:  # In a code, the mask sets no class: it gets one that is out of range.
        classes[mask] = 0 if masks else 1 << 62
    found = find(g, constant(list(classes)), g.constant(list(classes.values())), x, missing.value)
    found = found if buckets else require(g, found, "a token is not in the vocabulary", Term(g, found) >= 0)
    depth = most if is_padded else first + len(tokens)
    is_long = mode == "int" or (layer.version.since(3) and mode != "tf_idf")
    y = _encoded(g, layer, found, mode, depth, _LONG if is_long else FLOAT)
    return g.op("Mul", y, _idf_weights(layer, first, depth, lists_special)) if mode == "tf_idf" else y
