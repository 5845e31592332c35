"""PyTorch source, with its weights beside it. It is only written."""

from regraft.core.staging import Stage
from regraft.formats.record import Format, GraphWriter
from regraft.graph.export import Export, Written

_NEWER_OPS = frozenset(
    "AffineGrid Attention AveragePool BitCast BitShift CumProd DeformConv DequantizeLinear Expm1 GridSample "
    "GroupNormalization IsInf Log1p LogCumSumExp Mod Pad QLinearMatMul QuantizeLinear RMSNormalization ReduceMax "
    "ReduceMin Resize RotaryEmbedding ScatterElements ScatterND SpaceToDepth".split()
)


def _write(export: Export, stage: Stage) -> Written:
    from regraft.formats.torch_source.writing import write

    return write(export, stage)


FORMAT = Format(
    "torch-source",
    reader=None,
    graphs=None,
    writer=GraphWriter(
        suffixes=(".py",), write=_write, companions=(".safetensors",), newer_ops=_NEWER_OPS, is_torch_module=True
    ),
)
