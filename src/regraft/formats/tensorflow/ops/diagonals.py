"""Ops that read, set or build the diagonals of matrices."""

from regraft.core.dataflow import Node
from regraft.formats.tensorflow import tensorflow_op
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.ops.matrices import Band, band_part, tensor_diagonal, tensor_from_diagonal
from regraft.ops.operands import integers

tensorflow_op.functions(
    {
        "BatchMatrixBandPart": band_part,
        "Diag": tensor_from_diagonal,
        "DiagPart": tensor_diagonal,
        "MatrixBandPart": band_part,
    }
)


def _band(g: Builder, node: Node, k: Value | None) -> Band:
    ends = [0] if k is None else integers(g, k, "the diagonals")
    aligns = ("RIGHT_LEFT", "LEFT_RIGHT", "LEFT_LEFT", "RIGHT_RIGHT")
    return Band(ends[0], ends[-1], node.choice("align", *aligns) if node.op.endswith("V3") else "LEFT_LEFT")


@tensorflow_op("BatchMatrixDiag", "MatrixDiag", "MatrixDiagV2", "MatrixDiagV3")
def from_diagonals(g: Builder, node: Node, packed: Value, k: Value | None = None, *sizes_and_fill: Value) -> Value:
    return _band(g, node, k).build(g, packed, *sizes_and_fill)


@tensorflow_op("BatchMatrixSetDiag", "MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3")
def set_diagonals(g: Builder, node: Node, x: Value, packed: Value, k: Value | None = None) -> Value:
    return _band(g, node, k).write(g, x, packed)


@tensorflow_op("BatchMatrixDiagPart", "MatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3")
def diagonals(g: Builder, node: Node, x: Value, k: Value | None = None, padding: Value | None = None) -> Value:
    return _band(g, node, k).read(g, x, padding)


@tensorflow_op("TridiagonalMatMul")
def tridiagonal_product(g: Builder, node: Node, above: Value, main: Value, below: Value, x: Value) -> Value:
    size = g.size(x, -2)
    bands = g.op("Concat", above, main, below, axis=-2)
    return g.op("MatMul", Band(-1, 1, "LEFT_RIGHT").unpack(g, bands, size, size), x)
