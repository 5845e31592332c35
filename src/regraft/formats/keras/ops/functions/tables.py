"""Register plain functions, `function(g, *args, **kwargs)`, under the names that configs give them.

Their parameters have the names that the framework gives its own, but for the first, which is always positional. Any
argument may be a tensor, a constant, or a list of both: see `arguments`.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from regraft.formats.keras import keras_layer
from regraft.formats.keras.lowering.layer_call import LayerCall, check_arguments
from regraft.formats.keras.reading.network import Json
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, plain

Result = Value | Term | Sequence[Value | Term]
Function = Callable[..., Result]
F = TypeVar("F", bound=Function)

# A config names the innermost function that met the tensor, which is often the one of TensorFlow 1. These take the same
# arguments in both versions, once they are renamed.
_ALSO_IN_V1 = frozenset(
    """boolean_mask expand_dims gather gather_nd norm ones_like pad shape size squeeze transpose zeros_like
    image.crop_and_resize math.argmax math.argmin math.count_nonzero math.reduce_all math.reduce_any
    math.reduce_logsumexp math.reduce_max math.reduce_mean math.reduce_min math.reduce_prod math.reduce_sum
    math.scalar_mul nn.avg_pool nn.conv1d nn.conv2d nn.conv2d_transpose nn.conv3d nn.conv3d_transpose nn.convolution
    nn.crelu nn.depth_to_space nn.depthwise_conv2d nn.embedding_lookup nn.log_softmax nn.max_pool nn.moments nn.pool
    nn.separable_conv2d nn.softmax nn.space_to_depth nn.sigmoid_cross_entropy_with_logits
    nn.sparse_softmax_cross_entropy_with_logits""".split()
)
_RENAMED = {
    **dict.fromkeys(["dim", "dimension", "reduction_indices", "squeeze_dims"], "axis"),
    **dict.fromkeys(["dilation_rate", "rate"], "dilations"),
    "box_ind": "box_indices",
    "filter": "filters",
    "keep_dims": "keepdims",
    "stride": "strides",
}
# These only guide the executor, the gradient or a random generator.
_IDLE = frozenset(
    """a_is_sparse b_is_sparse grad_a grad_b name optimize partition_strategy seed use_cudnn_on_gpu
    validate_indices""".split()
)


def _call(function: Function, g: Builder, args: Sequence[Json], kwargs: Mapping[str, Json]) -> list[Value]:
    check_arguments(function, g, *args, **kwargs)
    made = function(g, *args, **kwargs)
    return [plain(y) for y in (made if isinstance(made, Sequence) else [made])]


def tf_function(*names: str) -> Callable[[F], F]:
    """For a TFOpLambda. An argument of None is left to its default."""

    def register(function: F) -> F:
        def lowering(g: Builder, layer: LayerCall, /, *args: Json, **kwargs: Json) -> list[Value]:
            layer.ignore("function")
            own = inspect.signature(function).parameters
            given = {key: value for key, value in kwargs.items() if value is not None and key not in _IDLE}
            return _call(function, g, args, {k if k in own else _RENAMED.get(k, k): v for k, v in given.items()})

        older = [f"compat.v1.{name}" for name in names if name in _ALSO_IN_V1]
        keras_layer(*(f"tf.{name}" for name in [*names, *older]))(lowering)
        return function

    return register


def keras_op(*names: str) -> Callable[[F], F]:
    """For an operation of Keras 3, whose config holds more keyword arguments. `version` is given if it is asked for."""

    def register(function: F) -> F:
        def lowering(g: Builder, layer: LayerCall, /, *args: Json, **kwargs: Json) -> list[Value]:
            own = inspect.signature(function).parameters
            given = {key: layer.attr(key) for key in layer.config if key != "name"} | kwargs
            given = {key: value for key, value in given.items() if value is not None or key in own}
            return _call(function, g, args, given | ({"version": layer.version} if "version" in own else {}))

        keras_layer(*(name if "." in name else f"keras.ops.{name}" for name in names))(lowering)
        return function

    return register


def tf_functions(table: Mapping[str, Function]) -> None:
    """A key may list several names."""
    for names, function in table.items():
        tf_function(*names.split())(function)


def keras_ops(table: Mapping[str, Function]) -> None:
    for names, function in table.items():
        keras_op(*names.split())(function)
