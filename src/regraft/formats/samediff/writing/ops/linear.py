"""Products of matrices. ND4J's `matmul` does not broadcast, and has its own rules for vectors."""

from collections.abc import Sequence

from regraft.core.errors import RegraftError
from regraft.formats.samediff.writing.program import Program, Var, broadcast
from regraft.formats.samediff.writing.registry import OnnxNode, writes
from regraft.graph.einsum_equations import subscripts_of


def product(sd: Program, a: Var, b: Var) -> Var:
    """Of two matrices, or of two batches of the same size."""
    return sd.op("matmul", a, b, ints=[0, 0, 0], shape=(*a.sizes[:-1], b.sizes[-1]))


@writes("Gemm")
def gemm(sd: Program, node: OnnxNode, a: Var, b: Var, c: Var | None = None) -> Var:
    y = product(sd, *(sd.permute(x, [1, 0]) if node.attr(flag) else x for x, flag in ((a, "transA"), (b, "transB"))))
    if (alpha := node.attr("alpha", 1.0)) != 1:
        y = sd.binary("multiply", y, alpha)
    if c is None or (beta := node.attr("beta", 1.0)) == 0:
        return y
    return sd.binary("add", y, c if beta == 1 else sd.binary("multiply", c, beta))


@writes("MatMul")
def matmul(sd: Program, node: OnnxNode, a: Var, b: Var) -> Var:
    if a.rank > 1 and b.rank > 1:
        return _batched(sd, a, b)
    y = _batched(sd, sd.with_rank(a, max(a.rank, 2)), sd.unsqueeze(b, [1]) if b.rank == 1 else b)
    return sd.squeeze(y, [axis for axis, x in ((y.rank - 2, a), (y.rank - 1, b)) if x.rank == 1])


def _batched(sd: Program, a: Var, b: Var) -> Var:
    if b.rank == 2:
        y = product(sd, sd.regroup(a, [range(a.rank - 1), [a.rank - 1]]), b)
    else:
        batch = broadcast(a.sizes[:-2], b.sizes[:-2])
        a, b = (sd.with_rank(x, len(batch) + 2) for x in (a, b))
        a, b = _repeated(sd, a, b, batch), _repeated(sd, b, a, batch)
        y = product(sd, *(sd.regroup(x, [range(len(batch)), [len(batch)], [len(batch) + 1]]) for x in (a, b)))
    return y if y.rank == a.rank else sd.reshape(y, [*(sd.size(a, i) for i in range(a.rank - 1)), sd.size(b, -1)])


def _repeated(sd: Program, x: Var, other: Var, batch: Sequence[int | None]) -> Var:
    if all(size == 1 or x.sizes[axis] not in (1, None) for axis, size in enumerate(other.sizes[:-2])):
        return x
    wanted = sd.vector([*(sd.size(other, axis) for axis in range(len(batch))), 1, 1])
    return sd.expand(x, sd.binary("maximum", sd.shape_of(x), wanted), (*batch, *x.sizes[-2:]))


@writes("Einsum")
def einsum(sd: Program, node: OnnxNode, *xs: Var) -> Var:
    terms, result = _labels(node.attr("equation"), xs)
    (y, labels), *others = (_diagonals(sd, x, term) for x, term in zip(xs, terms, strict=True))
    for i, other in enumerate(others, 1):
        y, labels = _contract(sd, y, labels, *other, kept=result + "".join(terms[i + 1 :]))
    y, labels = _summed(sd, y, labels, result)
    return sd.permute(y, [labels.index(label) for label in result])


def _labels(equation: str, xs: Sequence[Var]) -> tuple[list[str], str]:
    """The equation with a digit for each axis that `...` stands for."""
    written, result = subscripts_of(equation)
    hidden = [x.rank - len(term.replace("...", "")) for term, x in zip(written, xs, strict=True)]
    digits = "0123456789"[: max(hidden)]
    terms = [term.replace("...", digits[len(digits) - n :]) for term, n in zip(written, hidden, strict=True)]
    return terms, result.replace("...", digits)


def _diagonals(sd: Program, x: Var, labels: str) -> tuple[Var, str]:
    """With one axis for each label."""
    label = next((label for label in labels if labels.count(label) > 1), None)
    if label is None:
        return x, labels
    pair = [labels.index(label), labels.rindex(label)]
    rest, size = [axis for axis in range(x.rank) if axis not in pair], x.size(pair[0])
    flat = sd.regroup(sd.permute(x, pair + rest), [[0, 1], *([axis] for axis in range(2, x.rank))])
    return _diagonals(sd, sd.take(flat, range(0, size * size, size + 1), 0), label + "".join(labels[i] for i in rest))


def _summed(sd: Program, x: Var, labels: str, kept: str) -> tuple[Var, str]:
    axes = [axis for axis, label in enumerate(labels) if label not in kept]
    return sd.reduce("reduce_sum", x, axes, keep=False), "".join(label for label in labels if label in kept)


def _contract(sd: Program, a: Var, left: str, b: Var, right: str, kept: str) -> tuple[Var, str]:
    a, left = _summed(sd, a, left, right + kept)
    b, right = _summed(sd, b, right, left + kept)
    batch = [label for label in left if label in right and label in kept]
    inner = [label for label in left if label in right and label not in kept]
    rows, columns = ([label for label in own if label not in batch + inner] for own in (left, right))
    if any({a.sizes[left.index(label)], b.sizes[right.index(label)]} > {1} for label in inner):
        raise RegraftError("it sums over an axis that is broadcast")

    def matrices(x: Var, labels: str, first: list[str], second: list[str]) -> Var:
        x = sd.permute(x, [labels.index(label) for label in batch + first + second])
        cut = len(batch) + len(first)
        return sd.regroup(x, [*([i] for i in range(len(batch))), range(len(batch), cut), range(cut, x.rank)])

    y = _batched(sd, matrices(a, left, rows, inner), matrices(b, right, inner, columns))
    sizes = [sd.size(y, axis) for axis in range(len(batch))]
    sizes += [sd.size(a, left.index(label)) for label in rows] + [sd.size(b, right.index(label)) for label in columns]
    return sd.reshape(y, sizes), "".join(batch + rows + columns)
