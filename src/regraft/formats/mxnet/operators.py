"""What must be known of operators before they are built: their other names, their outputs' names, and their weights."""

import re

from regraft.core.dataflow import Node

MOST_NAMED = 256  # of a node's results that nothing reads

_OTHER_NAMES = {
    "BatchNorm": "BatchNorm_v1 CuDNNBatchNorm SyncBatchNorm",
    "BlockGrad": "stop_gradient",
    "Cast": "cast amp_cast",
    "Concat": "concat _rnn_param_concat",
    "Convolution": "Convolution_v1",
    "Embedding": "SparseEmbedding",
    "Flatten": "flatten",
    "Pad": "pad",
    "Reshape": "reshape",
    "SliceChannel": "split",
    "SoftmaxOutput": "Softmax",
    "SwapAxis": "swapaxes",
    "_copy": "identity _copyto _CrossDeviceCopy _np_copy",
    "add_n": "ElementWiseSum",
    "box_nms": "box_non_maximum_suppression",
    "broadcast_add": "broadcast_plus",
    "broadcast_axis": "broadcast_axes",
    "broadcast_sub": "broadcast_minus",
    "elemwise_add": "_add _plus _grad_add",
    "elemwise_div": "_div",
    "elemwise_mul": "_mul",
    "elemwise_sub": "_minus _sub",
    "max": "max_axis",
    "min": "min_axis",
    "pick": "choose_element_0index batch_take",
    "reverse": "flip",
    "slice": "crop",
    "sum": "sum_axis",
}
_ALIASES = {other: name for name, others in _OTHER_NAMES.items() for other in others.split()}
_OLD_ARITHMETIC = re.compile(
    r"_R?(Plus|Minus|Mul|Div|Mod|Power|Maximum|Minimum|Hypot|Greater|Lesser|Not|Equal|Logical)_?([A-Z][a-z]+)*"
)

# These give their first input, or a function of it. The others, such as the label, matter only in training.
LOSSES = frozenset(
    "SoftmaxOutput SVMOutput LinearRegressionOutput LogisticRegressionOutput MAERegressionOutput "
    "IdentityAttachKLSparseReg".split()
)

# The positions of the inputs that are learnt.
WEIGHTS = {
    **dict.fromkeys(
        ["Convolution", "Deconvolution", "FullyConnected", "GroupNorm", "InstanceNorm", "LayerNorm"], (1, 2)
    ),
    **dict.fromkeys(["BatchNorm", "BatchNormWithReLU"], (1, 2, 3, 4)),
    **dict.fromkeys(["Embedding", "LeakyReLU", "RNN"], (1,)),
    "DeformableConvolution": (2, 3),
    "ModulatedDeformableConvolution": (3, 4),
}


def current_name(op: str) -> str:
    """`_RMinusScalar` is `_rminus_scalar`. An operator is the same with and without `_contrib_`."""
    if _OLD_ARITHMETIC.fullmatch(op):
        op = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", op).lower()
    op = op.removeprefix("_contrib_")
    return _ALIASES.get(op, op)


def output_name(node: Node, slot: int) -> str:
    """As `list_outputs()` has it. Results are numbered wherever there are several, even if MXNet hides the others."""
    named = _named_outputs(node)
    numbered = (
        output_count(node) > 1
        or node.op in ("SliceChannel", "box_nms", "sort")
        or (node.op == "topk" and node.attrs.get("ret_typ") == "value")
    )
    suffix = named[slot] if slot < len(named) else f"output{slot if slot or numbered else ''}"
    return f"{node.name.rstrip('#')}_{suffix}"


def output_count(node: Node) -> int:
    attrs = node.attrs
    if node.op == "_split_v2":
        count = attrs.get("sections") or (len(attrs["indices"]) if isinstance(attrs.get("indices"), tuple) else 1)
    else:
        count = 2 if node.op == "moments" or attrs.get("ret_typ") == "both" else attrs.get("num_outputs")
    return min(count, MOST_NAMED) if isinstance(count, int) else max(len(_named_outputs(node)), 1)


def _named_outputs(node: Node) -> tuple[str, ...]:
    if node.attrs.get("state_outputs"):
        return ("output", "state_output", "statecell_output")[: 3 if node.attrs.get("mode") == "lstm" else 2]
    if node.attrs.get("output_mean_var"):
        return ("output", "mean", "var" if node.op == "BatchNorm" else "std")
    if node.attrs.get("output_score"):
        return ("output", "score")
    return {"make_loss": ("loss",), "_npi_concatenate": ("out",), "_npi_matmul": ("out",)}.get(node.op, ())
