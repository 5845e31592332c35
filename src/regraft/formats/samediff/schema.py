"""The tables and codes of a SameDiff file, as its reader and its writer share them.

A file is one FlatBuffer with no magic number. ND4J has two kinds of op: *custom* ones, known by a hash of their name,
and older *numbered* ones, known by a family and a number in it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cache
from typing import Any

from regraft.core.dtypes import DType
from regraft.core.request import Shape
from regraft.core.tensor import Tensor


class GraphSlot:
    VARIABLES, NODES, OUTPUTS, PLACEHOLDERS, LOSSES, TRAINING_CONFIG, UPDATER_STATE = 1, 2, 3, 5, 6, 7, 8


class UpdaterSlot:
    VARIABLE, KEYS, VALUES = range(3)


class VariableSlot:
    ID, NAME, DTYPE, SHAPE, ARRAY, DEVICE, KIND, CONTROL = range(8)


class NodeSlot:
    ID, NAME, FAMILY, NUMBER, PROPERTIES = range(5)
    INPUTS, OUTPUTS, FLOATS, INTS, BOOLS, DIMENSIONS, DEVICE = range(6, 13)
    OUTPUT_NAMES, OP, OUTPUT_TYPES, SCALAR, CONTROL, VARIABLE_CONTROL, CONTROL_FOR, TYPES, STRINGS = range(15, 24)


class ArraySlot:
    SHAPE_INFO, BYTES, DTYPE, BIG_ENDIAN = range(4)


class PropertySlot:
    NAME, INTS, LONGS, FLOATS, ARRAYS, BOOLS, STRINGS, SHAPE = range(8)


class Kind(IntEnum):
    TRAINABLE = 0
    CONSTANT = 1
    RESULT = 2
    PLACEHOLDER = 3


@dataclass(frozen=True, slots=True, eq=False)
class Variable:
    """Only a placeholder has a `shape`. Importers write () for a scalar and, at times, for an unknown rank."""

    name: str
    kind: Kind
    dtype: DType
    shape: Shape | None = None
    tensor: Tensor | None = None
    control: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True, eq=False)
class Op:
    """Inputs and outputs are variables' names. ND4J's native code sees the arguments, and never the `properties`."""

    name: str
    type: str
    family: int
    number: int
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    ints: tuple[int, ...] = ()
    floats: tuple[float, ...] = ()
    bools: tuple[bool, ...] = ()
    dimensions: tuple[int, ...] = ()
    scalar: Tensor | None = None
    properties: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)
    control: tuple[str, ...] = ()


@dataclass(frozen=True)
class SameDiffNetwork:
    """Java leaves `outputs` empty, and ignores them. `training` has the losses, settings and updater's state."""

    variables: Mapping[str, Variable]
    ops: tuple[Op, ...]
    outputs: tuple[str, ...]
    training: Mapping[str, str | Tensor]


# Each type's code, and its flag in an array's shape-info.
_UNSIGNED = 1 << 23
DTYPES = {
    "bool": (1, 1 << 19),
    "float16": (3, 1 << 12),
    "float32": (5, 1 << 13),
    "float64": (6, 1 << 14),
    "int8": (7, 1 << 15),
    "int16": (8, 1 << 16),
    "int32": (9, 1 << 17),
    "int64": (10, 1 << 18),
    "uint8": (11, 1 << 15 | _UNSIGNED),
    "uint16": (12, 1 << 16 | _UNSIGNED),
    "uint32": (13, 1 << 17 | _UNSIGNED),
    "uint64": (14, 1 << 18 | _UNSIGNED),
    "bfloat16": (17, 1 << 11),
    "string": (50, 1 << 20),
}
DTYPE_NAMES = {code: name for name, (code, _) in DTYPES.items()}
EMPTY_FLAG = 8
C_ORDER = 99
ALL_AXES = 2**31 - 1

CUSTOM, LOGIC = 21, 119
LOGIC_OPS = {"switch": 30, "merge": 60, "loop_cond": 70, "next_iteration": 80, "exit": 90, "enter": 100}

# Family -> number:name. The names are ND4J's, but for those that it gives to two ops.
_NUMBERED = {
    0: "1:sqrt 3:rsqrt",
    1: "0:abs 1:sign 3:neg 4:round 5:timesoneminus 6:cube 7:oneminus 11:reciprocal 12:square 17:ceil 18:floor",
    2: "1:isinf 2:isnan 3:isfinite 5:match_condition_transform 7:bool_not",
    3: "22:cos 23:exp 24:log 26:sigmoid 27:sin 28:softplus 29:tanh 30:acos 31:asin 32:atan 33:hardtanh 34:softsign "
    "35:elu 36:hard_sigmoid 37:rational_tanh 38:rectified_tanh 39:sinh 40:cosh 41:tan 42:selu 43:swish 44:log1p 45:erf "
    "46:acosh 47:asinh 48:rint 49:logsigmoid 50:erfc 51:expm1 52:atanh 53:gelu 55:precise_gelu 57:mish",
    5: "0:reduce_mean 1:amean 2:reduce_norm1 3:reduce_norm2 4:reduce_normmax 7:reduce_sqnorm 8:entropy 9:logentropy "
    "10:shannonentropy",
    6: "0:reduce_sum 1:reduce_max 2:reduce_min 3:reduce_prod 4:asum 5:amax 6:amin",
    7: "0:countNonZero 1:countZero",
    8: "0:any 1:all",
    9: "0:imax 1:imin",
    10: "0:add_scalar 1:sub_scalar 2:mul_scalar 3:div_scalar 4:rdiv_scalar 5:rsub_scalar 6:max_scalar 13:scalar_min "
    "14:set_scalar 18:fmod_scalar 31:pow 35:leakyrelu 37:replace_nans 38:log_x 39:relu 40:relu6 41:step",
    11: "0:equals_scalar 1:greaterthan_scalar 2:lessthan_scalar 4:greaterthanorequal_scalar 6:notequals_scalar "
    "11:lessthanorequal_scalar",
    15: "7:and 8:or 9:xor",
    16: "0:manhattan 1:euclidean 2:cosinesimilarity 3:dot 5:cosinedistance 6:jaccarddistance 7:hammingdistance",
    17: "0:var 1:std",
    20: "4:linspace_random",
}
NUMBERED = {
    name: (family, int(number))
    for family, entries in _NUMBERED.items()
    for number, name in (entry.split(":") for entry in entries.split())
}

_MASK = 2**64 - 1


@cache
def _hash_table() -> list[int]:
    table, x = [], 0x544B2FBACAAF1684
    for _ in range(256):
        for _ in range(31):
            x ^= x >> 7
            x ^= x << 11 & _MASK
            x ^= x >> 10
        table.append(x)
    return table


@cache
def op_hash(name: str) -> int:
    """The number of the custom op whose main name this is."""
    table, value = _hash_table(), 0xBB40E64DA205B064
    for byte in name.encode():
        for entry in (table[byte], table[0]):  # ND4J hashes 16-bit characters, a byte at a time
            value = value * 7664345821815920749 & _MASK ^ entry
    return value - (value >> 63 << 64)
