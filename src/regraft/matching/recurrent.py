"""LSTM, GRU and plain recurrent layers.

             LSTM's gates  GRU's gates  stored as
PyTorch      i f g o       r z n        (gates, in), (gates, hidden) and two biases
Keras        i f g o       z r n        transposed; one bias, or for a GRU two rows of one
TensorFlow 1 i g f o                    one kernel, (in + hidden, gates); the cell adds 1 to the forget gate
Caffe        i f o g                    as PyTorch, with one bias

TensorFlow 1's GRUCell resets before its matrix product, as no layer of PyTorch does. So it stays two dense layers,
which is what a port that writes the cell out has.
"""

from dataclasses import replace

from regraft.core.gates import PYTORCH_GATES, gate_order
from regraft.core.transforms import Add, Reorder, Reshape, Slice, Transpose
from regraft.matching.layers import BIAS, HIDDEN, HIDDEN_BIAS, RECURRENT, WEIGHT, Layer, StandardLayout
from regraft.matching.roles import Bundle

_RESET_BEFORE = "with one bias, a GRU resets before the matrix product, and with two after it: they compute differently"
_OWN_CELL = "this cell is not TensorFlow's own, and may have its gates in another order"
_LSTM, _GRU = PYTORCH_GATES["LSTM"], PYTORCH_GATES["GRU"]
_TRANSPOSE = Transpose((1, 0))
_FORGET_BIAS = "TensorFlow 1's cell adds forget_bias, 1 unless it was changed, when it runs; the file does not hold it"


def read(bundle: Bundle) -> Layer | None:
    kernel, hidden = bundle.shapes.get(WEIGHT, ()), bundle.shapes.get(HIDDEN, ())
    if len(kernel) != 2:
        return None
    if len(hidden) == 2:
        views = _keras(bundle) if bundle.spelling == "kernel" else _rows_are_gates(bundle)
    elif gates := _fused_gates(bundle):
        views = _tensorflow(bundle, gates)
    else:
        return None
    return Layer(bundle.name, RECURRENT, views, bundle.position)


def _rows_are_gates(bundle: Bundle) -> dict[str, StandardLayout]:
    steps = [Reorder(gate_order("ifog", _LSTM))] if bundle.spelling == "blob" else []
    return {role: StandardLayout.of(name, bundle.shapes[role], *steps) for role, name in bundle.tensors.items()}


def _keras(bundle: Bundle) -> dict[str, StandardLayout]:
    views = {
        role: StandardLayout.of(bundle.tensors[role], bundle.shapes[role], _TRANSPOSE) for role in (WEIGHT, HIDDEN)
    }
    units, rows = bundle.shapes[HIDDEN]
    if BIAS in bundle.tensors:
        views[BIAS] = StandardLayout.of(bundle.tensors[BIAS], (rows,))
    if rows != 3 * units:
        return views
    views = {role: view.then(Reorder(gate_order("zrn", _GRU))) for role, view in views.items()}
    if len(bundle.shapes.get(BIAS, ())) != 2:
        doubt = _RESET_BEFORE if BIAS in views else "the file does not say whether this GRU has reset_after"
        return {role: replace(view, doubt=doubt) for role, view in views.items()}
    both = StandardLayout.of(bundle.tensors[BIAS], (2, rows), Reorder(gate_order("zrn", _GRU), axis=1), Reshape((-1,)))
    for piece, role in enumerate((BIAS, HIDDEN_BIAS)):
        views[role] = replace(both, shape=(rows,), cut=(Slice(0, piece, piece + 1),), piece=piece)
    return views


def _fused_gates(bundle: Bundle) -> int:
    """How many gates a cell of TensorFlow 1 has, or 0 if this is none."""
    rows, columns = bundle.shapes[WEIGHT]
    words = set(bundle.name.own_words)
    gates = 4 if {"lstm", "cell"} <= words else int({"basic", "rnn", "cell"} <= words)
    return gates if gates and columns % gates == 0 and rows > columns // gates else 0


def _tensorflow(bundle: Bundle, gates: int) -> dict[str, StandardLayout]:
    rows, columns = bundle.shapes[WEIGHT]
    units = columns // gates
    kernel = StandardLayout.of(bundle.tensors[WEIGHT], (rows, columns), _TRANSPOSE)
    views = {
        WEIGHT: replace(kernel, shape=(columns, rows - units), cut=(Slice(0, stop=-units),), axis=1),
        HIDDEN: replace(kernel, shape=(columns, units), cut=(Slice(0, start=-units),), piece=1, axis=1),
    }
    if BIAS in bundle.tensors:
        views[BIAS] = StandardLayout.of(bundle.tensors[BIAS], (columns,))
    if gates == 1:
        return views
    if BIAS in views:
        views[BIAS] = replace(views[BIAS].then(Add(1, 2 * units, 3 * units)), doubt=_FORGET_BIAS)
    doubt = "" if bundle.spelling in ("kernel", "weights") else _OWN_CELL
    return {
        role: replace(view.then(Reorder(gate_order("igfo", _LSTM))), doubt=view.doubt or doubt)
        for role, view in views.items()
    }
