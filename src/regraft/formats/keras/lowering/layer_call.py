"""What a lowering is told about the call that it builds: `function(g, layer, *args, **kwargs)`.

The arguments are those of the call in Keras, with a value for each tensor. `mask` and `training` are not among them.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from regraft.core.dataflow import Node
from regraft.core.dtypes import DType, is_float
from regraft.core.errors import RegraftError
from regraft.core.request import Shape
from regraft.core.text import shape_text
from regraft.core.weights import Weights
from regraft.formats.keras import keras_layer
from regraft.formats.keras.reading.network import Json, Layer, Version, leaves, mapped
from regraft.formats.keras.reading.op_names import is_keras_module
from regraft.formats.keras.reading.values import FLOAT, dtype_of
from regraft.formats.keras.reading.weight_roles import BELONG_TOGETHER, STATISTICS
from regraft.graph.builder import Builder
from regraft.graph.common import Role, Value
from regraft.lower.registry import Lowering, call, is_built_in
from regraft.ops.layout import CHANNELS_FIRST, CHANNELS_LAST, Layout


@dataclass
class Shared:
    """What the layers of one build have in common. `values` lets all calls of a layer hold the same weights."""

    weights: Weights
    version: Version
    lowerings: Mapping[str, Lowering]
    values: dict[tuple[str, DType], Value] = field(default_factory=dict)
    state_names: dict[Layer, str] = field(default_factory=dict)


def activation_op(setting: Json) -> str:
    """The name under which an activation is registered. A function that Keras 3 did not know keeps its module's."""
    if isinstance(setting, dict):
        name = setting.get("config")
        return f"activations.{name}" if is_keras_module(setting.get("module")) else f"activations.custom.{name}"
    return f"activations.{setting or 'linear'}"


def check_arguments(function: Callable[..., object], /, *args: object, **kwargs: object) -> None:
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError as error:
        raise RegraftError(f"it cannot be called with these arguments: {error}") from None


class LayerCall:
    """One call of a layer, with its settings and its weights.

    mask      the mask of the first argument, or a list with one for each tensor in it. None stands for no mask.
    training  the config calls it with `training=True`.
    dtype     the type in which it computes. A layer of 16 bits computes in float32, and rounds its results.
    """

    def __init__(
        self, g: Builder, node: Node, layer: Layer, shared: Shared, inputs: Sequence[Value], mask: Json, training: bool
    ) -> None:
        self.name, self.op, self.config, self.version = node.name, layer.op, layer.config, shared.version
        self.attr, self.choice, self.ignore = node.attr, node.choice, node.ignore
        # A `compute_mask` that finds no mask gives a scalar.
        found = mapped(mask, Value, lambda x: None if x.shape == () else x)
        self.mask: Json = found if leaves(found, Value) else None
        self.training = training
        self._g, self._layer, self._shared, self._inputs = g, layer, shared, inputs
        self._parts: list[Node] = []
        self._result_dtype = self._declared_dtype()
        self.dtype = self._result_dtype if self._result_dtype.itemsize > 2 else FLOAT

    def _declared_dtype(self) -> DType:
        """If the config names no float, tf.keras takes that of the input."""
        policy = None if self._layer.is_function else self.config.get("dtype")
        if policy and is_float(declared := dtype_of(policy)):
            return declared
        fed = next(filter(is_float, map(self._g.dtype, self._inputs)), FLOAT)
        return fed if fed != FLOAT and self.version.is_tf else FLOAT

    def cast(self, x: Value) -> Value:
        return self._g.cast(x, self.dtype)

    def rounded(self, y: Value) -> Value:
        """A result, in the dtype that the layer gives."""
        return self._g.cast(y, self._result_dtype) if self._g.dtype(y) == self.dtype else y

    # Settings

    @property
    def layout(self) -> Layout:
        given = self.choice("data_format", "channels_last", "channels_first", None)
        if given is None and not self.version.since(2, 1):
            remedy = 'add "data_format": "channels_last" or "channels_first" to its config'
            raise RegraftError("Keras did not save where its channels are, and no other layer shows it", remedy)
        return CHANNELS_FIRST if given == "channels_first" else CHANNELS_LAST

    def sizes(self, key: str, count: int, default: int | None = None, lowest: int = 1) -> tuple[int, ...]:
        """A setting with one integer for each of `count` axes, or one for all."""
        given = self.attr(key) if default is None else self.attr(key, None) or default
        listed = tuple(given) if isinstance(given, list | tuple) else (given,) * count
        if len(listed) != count or not all(isinstance(size, int) and lowest <= size < 1 << 31 for size in listed):
            raise RegraftError(f"{key}={given} is not valid")
        return listed

    def refuse_training(self, *rates: str) -> None:
        """For a layer that is random in training, unless each of these settings is 0."""
        self.ignore(*rates)
        if self.training and any(self.config.get(rate) for rate in rates):
            raise RegraftError("it is called with training=True, which makes it random in a way that is not supported")

    def activation_name(self, key: str = "activation", default: str = "linear") -> str | None:
        """None if it is a layer, or comes from a plugin."""
        op = activation_op(self.attr(key, default))
        is_own = key not in self._layer.parts and is_built_in(self._shared.lowerings[op])
        return op.partition(".")[2] if is_own else None

    def activate(self, x: Value, key: str = "activation", default: str = "linear") -> Value:
        if key in self._layer.parts:
            y = self.part(key).call(x)
        else:
            y = call(self._shared.lowerings[activation_op(self.attr(key, default))], self._g, self, x)
        if not isinstance(y, Value):
            raise RegraftError(f"its {key} must give one tensor")
        return y

    # Weights

    def weight(self, role: str | int, shape: Shape | None = None) -> Value:
        """A weight by its role, such as "kernel", or by its position. None in `shape` stands for any size."""
        roles = list(self._layer.weights)
        if role not in (range(len(roles)) if isinstance(role, int) else roles):
            raise RegraftError(f"it has no weight {role}", f"it has: {', '.join(roles) or 'none'}")
        role = roles[role] if isinstance(role, int) else role
        name = self._layer.weights[role]
        if (tensor := self._shared.weights.get(name)) is None:
            raise RegraftError(f"its weight {name} is listed, but not stored")
        if shape is not None and not _fits(tensor.shape, shape):
            found = f"{name} has the shape {shape_text(tensor.shape)}, where {shape_text(shape)} is needed"
            raise RegraftError(found, BELONG_TOGETHER)
        dtype = self.dtype if is_float(tensor.dtype) else tensor.dtype
        if (name, dtype) not in self._shared.values:
            kind: Role = "statistic" if role in STATISTICS else "parameter"
            self._shared.values[name, dtype] = self._g.weight(tensor.astype(dtype), name, kind)
        return self._shared.values[name, dtype]

    def has(self, role: str) -> bool:
        return role in self._layer.weights

    def optional(self, role: str, shape: Shape | None = None) -> Value | None:
        return self.weight(role, shape) if self.has(role) else None

    def bias(self, shape: Shape | None = None) -> Value | None:
        self.ignore("use_bias")
        return self.optional("bias", shape)

    @property
    def weights(self) -> list[Value]:
        """All of them, in the order in which they are stored."""
        return [self.weight(role) for role in self._layer.weights]

    @property
    def state_name(self) -> str:
        """What its state is named after. All calls of a layer have one state."""
        return self._shared.state_names.setdefault(self._layer, self.name)

    # The layers that it wraps

    @property
    def part_keys(self) -> list[str]:
        return list(self._layer.parts)

    def part(self, key: str, name: str = "") -> "LayerCall":
        """It has this call's mask."""
        layer = self._layer.parts[key]
        node = Node(f"{self.name}/{name or key}", layer.op, attrs=layer.config)
        inner = LayerCall(self._g, node, layer, self._shared, self._inputs, self.mask, self.training)
        inner._parts = self._parts
        self._parts += [] if inner.is_plugin else [node]
        return inner

    @property
    def is_plugin(self) -> bool:
        return not is_built_in(self._lowering)

    @property
    def _lowering(self) -> Lowering:
        return self._shared.lowerings[self.op]

    def call(self, *args: object, **kwargs: object) -> Any:
        """Build a wrapped layer."""
        return call(self._lowering, self._g, self, *args, **kwargs)

    def refuse_unread_parts(self) -> None:
        for node in self._parts:
            keras_layer.refuse_unread(node, node.attrs)


def _fits(shape: Sequence[int], wanted: Shape) -> bool:
    return len(shape) == len(wanted) and all(b in (None, a) for a, b in zip(shape, wanted, strict=True))
