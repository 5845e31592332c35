"""Keras 1, Keras 2, tf.keras and Keras 3: `.h5`, `.keras`, and a JSON with its weights."""

from typing import TYPE_CHECKING

from regraft.core.outline import Outline
from regraft.core.source import Source
from regraft.formats.keras.batch_files import find_models
from regraft.formats.keras.reading import matches, read
from regraft.formats.keras.writing import holds, write
from regraft.formats.record import Format, Graphs, Reader, WeightWriter
from regraft.lower.registry import Registry

if TYPE_CHECKING:
    from regraft.lower.front_end import FrontEnd

keras_layer = Registry("keras")


def _front_end() -> "type[FrontEnd]":
    from regraft.formats.keras.lowering import KerasFrontEnd

    return KerasFrontEnd


def _outline(source: Source) -> Outline:
    from regraft.formats.keras.reading.outline import outline

    return outline(source)


FORMAT = Format(
    "keras",
    reader=Reader(
        "Keras", matches, read, kernels=None, keeps_order=False, suffixes=(".h5", ".keras"), find_models=find_models
    ),
    graphs=Graphs(
        _front_end, _outline, channels="usually last", strict_shapes=True, decorators={"keras_layer": keras_layer}
    ),
    writer=WeightWriter(suffixes=(".keras", ".h5"), write=write, holds=holds),
)
