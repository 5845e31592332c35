"""PyTorch source, with its weights beside it. It is only written."""

from regraft.core.staging import Stage
from regraft.formats.record import Format, GraphWriter
from regraft.graph.export import Export, Written


def _write(export: Export, stage: Stage) -> Written:
    from regraft.formats.torch_source.writing import write

    return write(export, stage)


FORMAT = Format(
    "torch-source",
    reader=None,
    graphs=None,
    writer=GraphWriter(suffixes=(".py",), write=_write, companions=(".safetensors",), is_torch_module=True),
)
