"""Write weights into a copy of the model's own `.weights.h5`, `.h5` or `.keras` file."""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from regraft.core.dtypes import STRING, DType, dtype_name
from regraft.core.errors import RegraftError
from regraft.core.staging import Stage
from regraft.core.weights import Weights
from regraft.wire import zip_archive
from regraft.wire.hdf5 import KERAS_MEMBER
from regraft.wire.stored_tensors import InFile

if TYPE_CHECKING:
    from regraft.wire.hdf5.template import Template

_WEIGHTS_ONLY = ".weights.h5"


def holds(dtype: DType) -> bool:
    is_numpy_number = dtype.kind in "biufc" and dtype.type.__module__ == "numpy"
    return is_numpy_number or dtype == STRING or dtype_name(dtype) == "bfloat16"


def write(weights: Weights, stage: Stage) -> list[str]:
    from regraft.wire.hdf5.template import Template

    if (template := weights.extras_of(Template, "keras")) is None:
        raise RegraftError(
            f"{stage.target}: a Keras file takes its layout from the model that is to load it",
            "save that model in one file with Keras, and give the file as --like",
        )
    name = stage.target.name.lower()
    if name.endswith(".keras"):
        _write_archive(weights, template, stage)
        return []
    # Keras tells the two layouts apart by the file's name.
    wants_keras_3 = name.endswith(_WEIGHTS_ONLY)
    if wants_keras_3 != template.is_keras_3 and not (wants_keras_3 and template.path.name.endswith(_WEIGHTS_ONLY)):
        ending = _WEIGHTS_ONLY if template.is_keras_3 else f".h5 and not in {_WEIGHTS_ONLY}"
        raise RegraftError(f"{stage.target}: Keras loads a file like {template.path.name} only if it ends in {ending}")
    template.write(weights, stage.path())
    return [f"left out, since only a .keras file has a place for it: {template.summary}"] if template.summary else []


def _write_archive(weights: Weights, template: "Template", stage: Stage) -> None:
    if not template.beside:
        raise RegraftError(f"{stage.target}: a .keras file needs the model's own .keras file as --like")
    with tempfile.TemporaryDirectory(dir=stage.folder) as folder, zip_archive.created(stage.path()) as archive:
        template.write(weights, path := Path(folder, KERAS_MEMBER))
        for name, region in {**template.beside, KERAS_MEMBER: InFile(path, 0, path.stat().st_size)}.items():
            zip_archive.add_member(archive, name, region.size, (chunk.data for chunk in region.read(0, region.size)))
