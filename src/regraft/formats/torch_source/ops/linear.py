"""Products of matrices. A product with a stored matrix is a dense layer."""

import math

from regraft.formats.torch_source.members import Constructor, Member, Stored
from regraft.formats.torch_source.syntax import Expr, F, nn, torch
from regraft.formats.torch_source.translator import Translator, translates
from regraft.formats.torch_source.value_facts import holds
from regraft.graph.common import Value, argument_of, made_by, shape_of, static_shape
from regraft.graph.layout import to_first, to_last
from regraft.graph.origins import permutation


def dense_layer(t: Translator, tensors: dict[str, Stored], *key: object, hint: str = "") -> Member:
    units, features = tensors["weight"].tensor.shape
    made = Constructor.of(nn.Linear, {"bias": True}, in_features=features, out_features=units, bias="bias" in tensors)
    return t.layer("fc", made, tensors, *key, hint=hint)


def _dense(t: Translator, x: Value, w: Value, transposed: bool, bias: Value | None) -> Expr | None:
    """`transposed` weights are (out, in), as PyTorch has them."""
    weight = t.stored(w) if len(static_shape(w) or ()) == 2 and "float" in holds(w) else None
    if weight is None:
        return None
    tensors = {"weight": weight if transposed else Stored(weight.tensor.transpose((1, 0)), weight.origin)}
    units, features = tensors["weight"].tensor.shape
    if bias is not None:
        if (stored := t.per_channel(bias, t.node.outputs[0], axis=-1)) is None:
            return None
        tensors["bias"] = stored
    if (image := _flattened_image(t, x)) is None:
        return t.call(dense_layer(t, tensors, w, transposed, bias), x)
    channels, *space = t.shape(image)[1:]
    columns = tensors["weight"].tensor.reshape([units, *space, channels])  # type: ignore[list-item]
    tensors["weight"] = Stored(columns.transpose(to_first(columns.ndim)).reshape((units, features)))
    return t.call(dense_layer(t, tensors, w, transposed, bias, t.shape(image)), None, t(image).flatten(1))


def _flattened_image(t: Translator, x: Value) -> Value | None:
    """A channels-first tensor that was only made channels-last to be flattened to `x`. The weights can move instead."""
    node = made_by(argument_of(x, "Reshape", "Flatten"), "Transpose")
    if node is None or (image := node.inputs[0]) is None:
        return None
    _, *sizes = shape_of(image) or (None, None)
    if None in sizes or permutation(node) != to_last(len(sizes) + 1):
        return None
    return image if (shape_of(x) or ())[1:] == (math.prod(size or 0 for size in sizes),) else None


@translates("MatMul")
def matmul(t: Translator, a: Value, b: Value) -> Expr:
    return _dense(t, a, b, False, None) or t(a) @ t(b)


@translates("Gemm")
def gemm(
    t: Translator,
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Expr:
    if alpha == beta == 1 and not transA:
        if (layer := _dense(t, a, b, bool(transB), c)) is not None:
            return layer
        if transB and c is None:
            return F.linear(t(a), t(b))
    product = (t(a).T if transA else t(a)) @ (t(b).T if transB else t(b))
    product = product if alpha == 1 else alpha * product
    return product if c is None or not beta else product + (t(c) if beta == 1 else beta * t(c))


@translates("Einsum")
def einsum(t: Translator, *xs: Value, equation: str) -> Expr:
    return torch.einsum(equation, *map(t, xs))


@translates("Det")
def determinant(t: Translator, x: Value) -> Expr:
    return torch.linalg.det(t(x))


@translates("Trilu")
def triangle(t: Translator, x: Value, diagonal: Value | None = None, *, upper: int = 1) -> Expr:
    return (t(x).triu if upper else t(x).tril)(*([] if diagonal is None else [t.number(diagonal)]))


@translates("DFT")
def fourier(
    t: Translator, x: Value, length: Value | None = None, *, axis: int = 1, inverse: int = 0, onesided: int = 0
) -> Expr:
    """The last axis holds the real part, and perhaps the imaginary one."""
    real = t.shape(x)[-1] == 1
    signal = t(x)[..., 0] if real else torch.view_as_complex(t(x).contiguous())
    title = ("i" if inverse else "") + ("rfft" if onesided else "fft")
    size = None if length is None else t.number(length)
    result = t.let(torch.fft.attribute(title)(signal, n=size, dim=axis % t.rank(x)), "spectrum", "complex")
    return result.unsqueeze(-1) if title == "irfft" else torch.view_as_real(result)


@translates("STFT")
def short_time_fourier(
    t: Translator, x: Value, step: Value, window: Value | None = None, length: Value | None = None, *, onesided: int = 1
) -> Expr:
    signal = t(x)[..., 0] if t.rank(x) == 3 else t(x)
    signal = torch.view_as_complex(t(x).contiguous()) if t.shape(x)[2:] == (2,) else signal
    size = t.number(length) if length else t.size(window, 0) if window else t.size(x, 1)
    frames = t.let(signal.unfold(1, size, t.number(step)), "frames", x)
    transform = torch.fft.rfft if onesided else torch.fft.fft
    return torch.view_as_real(transform(frames if window is None else frames * t(window)))
