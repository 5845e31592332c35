"""An operator's options as plain values. A builtin's are a table, and a custom op's are usually a FlexBuffer."""

from typing import NamedTuple

from regraft.formats.tflite.reading.schema import TYPES
from regraft.wire import flexbuffer
from regraft.wire.flatbuffer import Malformed, Table
from regraft.wire.proto_message import Message
from regraft.wire.tf_attributes import AttributeDecoder

Options = dict[str, object]


class Field(NamedTuple):
    """`code` is `struct`'s for a number, `[i]` or `[f]` for a list, and `s` for a text. An enum has `names`."""

    name: str
    code: str = "i"
    default: float = 0
    names: tuple[str, ...] = ()


def _all(code: str, names: str, default: float = 0) -> tuple[Field, ...]:
    return tuple(Field(name, code, default) for name in names.split())


def _enum(name: str, names: str) -> Field:
    return Field(name, "b", 0, tuple(names.split()))


def _type(name: str) -> Field:
    return Field(name, "b", 0, tuple(TYPES))


_ACTIVATION = _enum("fused_activation_function", "NONE RELU RELU_N1_TO_1 RELU6 TANH SIGN_BIT")
_PADDING = _enum("padding", "SAME VALID")
_WINDOW = (_PADDING, *_all("i", "stride_w stride_h"))
_DILATIONS = _all("i", "dilation_w_factor dilation_h_factor", 1)
_BIAS_TYPE, _ASYMMETRIC = _type("quantized_bias_type"), Field("asymmetric_quantize_inputs", "?")
_LSTM = (_ACTIVATION, *_all("f", "cell_clip proj_clip"))
_TIME_MAJOR, _MERGED = _all("?", "time_major merge_outputs")
_CORNERS = _all("?", "align_corners half_pixel_centers")
_MASKS = _all("i", "begin_mask end_mask ellipsis_mask new_axis_mask shrink_axis_mask")
_SECOND_UNION = 256  # added to the type of a table that lies in an operator's second field of options

# For each type of table: the ops that take it, and its fields in the order of their slots.
_TABLES: dict[int, tuple[str, tuple[Field, ...]]] = {
    1: ("CONV_2D", (*_WINDOW, _ACTIVATION, *_DILATIONS, _BIAS_TYPE)),
    2: ("DEPTHWISE_CONV_2D", (*_WINDOW, Field("depth_multiplier"), _ACTIVATION, *_DILATIONS)),
    5: ("AVERAGE_POOL_2D L2_POOL_2D MAX_POOL_2D", (*_WINDOW, *_all("i", "filter_width filter_height"), _ACTIVATION)),
    6: ("SVDF", (Field("rank"), _ACTIVATION, _ASYMMETRIC)),
    7: ("RNN", (_ACTIVATION, _ASYMMETRIC)),
    8: (
        "FULLY_CONNECTED",
        (
            _ACTIVATION,
            _enum("weights_format", "DEFAULT SHUFFLED4x16INT8"),
            Field("keep_num_dims", "?"),
            _ASYMMETRIC,
            _BIAS_TYPE,
        ),
    ),
    9: ("SOFTMAX", (Field("beta", "f"),)),
    10: ("CONCATENATION", (Field("axis"), _ACTIVATION)),
    11: ("ADD", (_ACTIVATION, Field("pot_scale_int16", "?", True))),
    12: ("L2_NORMALIZATION", (_ACTIVATION,)),
    13: ("LOCAL_RESPONSE_NORMALIZATION", (Field("radius"), *_all("f", "bias alpha beta"))),
    14: ("LSTM", (*_LSTM, _enum("kernel_type", "FULL BASIC"), _ASYMMETRIC)),
    15: ("RESIZE_BILINEAR", (*_all("i", "new_height new_width"), *_CORNERS)),
    17: ("RESHAPE", (Field("new_shape", "[i]"),)),
    19: ("SPACE_TO_DEPTH", (Field("block_size"),)),
    21: ("MUL", (_ACTIVATION,)),
    23: ("GATHER", _all("i", "axis batch_dims")),
    27: ("MEAN REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD SUM", (Field("keep_dims", "?"),)),
    28: ("SUB", (_ACTIVATION, Field("pot_scale_int16", "?", True))),
    29: ("DIV", (_ACTIVATION,)),
    30: ("SQUEEZE", (Field("squeeze_dims", "[i]"),)),
    31: ("UNIDIRECTIONAL_SEQUENCE_RNN", (_TIME_MAJOR, _ACTIVATION, _ASYMMETRIC)),
    32: ("STRIDED_SLICE", (*_MASKS, Field("offset", "?"))),
    35: ("SPLIT", (Field("num_splits"),)),
    37: ("CAST", (_type("in_data_type"), _type("out_data_type"))),
    40: ("ARG_MAX", (_type("output_type"),)),
    49: ("TRANSPOSE_CONV", (*_WINDOW, _ACTIVATION, _BIAS_TYPE)),
    50: ("SPARSE_TO_DENSE", (Field("validate_indices", "?"),)),
    55: ("SHAPE", (_type("out_type"),)),
    57: ("ARG_MIN", (_type("output_type"),)),
    58: ("FAKE_QUANT", (*_all("f", "min max"), Field("num_bits"), Field("narrow_range", "?"))),
    59: ("PACK", _all("i", "values_count axis")),
    61: ("ONE_HOT", (Field("axis"),)),
    64: ("UNPACK", _all("i", "num axis")),
    69: ("BIDIRECTIONAL_SEQUENCE_LSTM", (*_LSTM, _MERGED, Field("time_major", "?", True), _ASYMMETRIC)),
    70: ("BIDIRECTIONAL_SEQUENCE_RNN", (_TIME_MAJOR, _ACTIVATION, _MERGED, _ASYMMETRIC)),
    71: ("UNIDIRECTIONAL_SEQUENCE_LSTM", (*_LSTM, _TIME_MAJOR, _ASYMMETRIC, Field("diagonal_recurrent_tensors", "?"))),
    74: ("RESIZE_NEAREST_NEIGHBOR", _CORNERS),
    75: ("LEAKY_RELU", (Field("alpha", "f"),)),
    77: ("MIRROR_PAD", (_enum("mode", "REFLECT SYMMETRIC"),)),
    79: ("SPLIT_V", (Field("num_splits"),)),
    80: ("UNIQUE", (Field("idx_out_type", "b", TYPES.index("int32"), tuple(TYPES)),)),
    87: ("REVERSE_SEQUENCE", _all("i", "seq_dim batch_dim")),
    92: ("IF", _all("i", "then_subgraph_index else_subgraph_index")),
    93: ("WHILE", _all("i", "cond_subgraph_index body_subgraph_index")),
    94: ("DEPTH_TO_SPACE", (Field("block_size"),)),
    101: ("BATCH_MATMUL", (*_all("?", "adj_x adj_y"), _ASYMMETRIC)),
    102: ("CUMSUM", _all("?", "exclusive reverse")),
    103: ("CALL_ONCE", (Field("init_subgraph_index"),)),
    106: (
        "CONV_3D CONV_3D_TRANSPOSE",
        (
            _PADDING,
            *_all("i", "stride_d stride_w stride_h"),
            _ACTIVATION,
            Field("dilation_d_factor", "i", 1),
            *_DILATIONS,
        ),
    ),
    107: ("HASHTABLE", (Field("table_id"), _type("key_dtype"), _type("value_dtype"))),
    111: ("VAR_HANDLE", _all("s", "container shared_name")),
    114: ("MULTINOMIAL RANDOM_STANDARD_NORMAL RANDOM_UNIFORM", _all("q", "seed seed2")),
    115: ("BUCKETIZE", (Field("boundaries", "[f]"),)),
    116: ("GELU", (Field("approximate", "?"),)),
    _SECOND_UNION + 21: (
        "STABLEHLO_COMPOSITE",
        (
            Field("name", "s"),
            Field("decomposition_subgraph_index"),
            Field("composite_attributes", "[B]"),
            Field("composite_attributes_format", "b"),
            Field("version"),
        ),
    ),
}
_BY_OP = {op: (number, fields) for number, (ops, fields) in _TABLES.items() for op in ops.split()}


def builtin_options(op: str, number: int, table: Table | None, *, second: bool) -> Options:
    """As in the interpreter, a table of another type than the op's counts as none.

    A field that is newer than this schema is given as its first byte, under a name that no lowering reads.
    """
    own, fields = _BY_OP.get(op, (None, ()))
    if own not in (None, number + _SECOND_UNION * second):
        table = None
    options = {field.name: _value(table, slot, field) for slot, field in enumerate(fields)}
    if table is None:
        return options
    return options | {f"field_{x}": table.number(x, "B") for x in range(len(fields), table.slots) if table.has(x)}


def _value(table: Table | None, slot: int, field: Field) -> object:
    if field.code == "s":
        return table.text(slot) if table else ""
    if field.code.startswith("["):
        return list(table.numbers(slot, field.code[1])) if table else []
    number = table.scalar(slot, field.code) if table and table.has(slot) else field.default
    if field.names:
        return field.names[int(number)] if 0 <= number < len(field.names) else number
    return bool(number) if field.code == "?" else number


def custom_options(data: bytes) -> Options:
    """The entries of a FlexBuffer's map. Any other bytes are the op's own business, and are kept as they are."""
    try:
        root = flexbuffer.decode(data)
    except Malformed:
        root = None
    if isinstance(root, dict):
        return dict(root)
    return {"custom_options": data} if data else {}


def flex_options(data: bytes) -> Options:
    """The attributes of a TensorFlow node. The FlexBuffer is a list of its op's name and its NodeDef."""
    match flexbuffer.decode(data):
        case [bytes(), bytes(node)]:
            return AttributeDecoder(None).of(Message(node))
    raise Malformed("a Flex op holds no TensorFlow node")
