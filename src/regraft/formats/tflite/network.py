"""A TFLite model as its file holds it: subgraphs of operators, which read and write tensors."""

from collections.abc import Mapping
from dataclasses import dataclass

from regraft.core.dtypes import DType
from regraft.core.grid import Grid
from regraft.core.request import Shape
from regraft.core.tensor import Tensor

FILL_LIMIT = 512 << 20  # a sparse tensor or a variable may hold few values or none, and declare any shape
FLEX = "Flex"  # begins the name of a custom op that is one of TensorFlow's
AUDIO_OPS = ("AudioSpectrogram", "Mfcc")  # these two of TensorFlow's keep their names


@dataclass(frozen=True, eq=False)
class TensorInfo:
    """One tensor of a subgraph.

    name        the file's, made unique where it is empty or repeated.
    dtype       None for a handle to a variable, a table or a list.
    shape       with None for each dynamic size. It is None where a scalar cannot be told from an unknown rank.
    allocated   the shape that the interpreter gives it until it is resized.
    values      those of a constant.
    is_variable an op keeps its state in it.
    problem     why it cannot be used.
    """

    name: str
    dtype: DType | None
    shape: Shape | None
    allocated: tuple[int, ...]
    grid: Grid | None = None
    values: Tensor | None = None
    is_variable: bool = False
    problem: str = ""


@dataclass(frozen=True, eq=False)
class Operator:
    """`type` is a builtin's name, such as CONV_2D, or a custom op's. An optional input that is absent is None."""

    type: str
    inputs: tuple[TensorInfo | None, ...]
    outputs: tuple[TensorInfo, ...]
    options: Mapping[str, object]
    is_custom: bool = False
    intermediates: tuple[TensorInfo, ...] = ()

    @property
    def tensorflow_type(self) -> str:
        """The TensorFlow op that it wraps, which TensorFlow's registry lowers. Empty for any other."""
        is_wrapped = self.is_custom and (self.type.startswith(FLEX) or self.type in AUDIO_OPS)
        return self.type.removeprefix(FLEX) if is_wrapped else ""


@dataclass(frozen=True, eq=False)
class Subgraph:
    name: str
    tensors: tuple[TensorInfo, ...]
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    operators: tuple[Operator, ...]


@dataclass(frozen=True)
class Signature:
    """A subgraph that can be run, and the names under which it is fed and fetched."""

    subgraph: Subgraph
    inputs: Mapping[str, TensorInfo]
    outputs: Mapping[str, TensorInfo]


@dataclass(frozen=True, eq=False)
class TfliteNetwork:
    """
    served    what runs. None if there are several signatures, and the user has yet to choose one.
    metadata  the buffers that the file lists by name.
    """

    subgraphs: tuple[Subgraph, ...]
    signatures: Mapping[str, Signature]
    served: Signature | None
    metadata: Mapping[str, Tensor]
