"""Write a Keras file as a copy of another with new values. Only Keras knows how to lay one out from nothing."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np

from regraft.core import progress
from regraft.core.dtypes import STRING, dtype_name
from regraft.core.errors import RegraftError, some
from regraft.core.extras import Changes, Extras
from regraft.core.tensor import Tensor
from regraft.core.weights import Weights
from regraft.wire.hdf5.container import Container
from regraft.wire.stored_tensors import Region


@dataclass(frozen=True)
class Template(Extras):
    """The file at `path`, which holds `tensors`. `beside` are the other files of a `.keras` archive."""

    path: Path
    container: Container
    tensors: Mapping[str, Tensor]
    beside: Mapping[str, Region]
    is_keras_3: bool

    format = "keras"

    @property
    def summary(self) -> str:
        return "the assets, such as vocabularies" if any(name.startswith("assets/") for name in self.beside) else ""

    def ported(self, changes: Changes, target: "Template | None") -> "Template":
        return target or self

    def write(self, weights: Weights, path: Path) -> None:
        """The HDF5 file alone. Each tensor of the template is replaced, so none of its values is left."""
        shapes = [{name: tensor.shape for name, tensor in model.items()} for model in (self.tensors, weights)]
        if odd := sorted({name for name, _ in shapes[0].items() ^ shapes[1].items()}):
            raise RegraftError(
                f"these tensors are not those of {self.path.name}, whose layout the output takes",
                *some(odd),
                "give the new model's own Keras file as --like",
            )
        self.container.check()
        with self.container.stream() as source, path.open("wb") as file:
            shutil.copyfileobj(source, file)
        with h5py.File(path, "r+") as file, progress.task("writing", weights.nbytes) as advance:
            for name, tensor in weights.items():
                _replace(file, name, tensor, self.tensors[name])
                advance(tensor.nbytes)


def _replace(file: h5py.File, name: str, tensor: Tensor, old: Tensor) -> None:
    values = tensor.numpy()
    if name not in file:
        group, _, key = name.rpartition("@")
        file[group or "/"].attrs[key] = values
        return
    if dtype_name(tensor.dtype) == "bfloat16":  # Keras stores it as opaque bytes, and names it in an attribute.
        values = values.view("V2")
    if tensor.dtype == old.dtype:
        file[name][...] = values
        return
    if STRING in (tensor.dtype, old.dtype):
        raise RegraftError(f"{name} holds {dtype_name(tensor.dtype)}, and the model wants {dtype_name(old.dtype)}")
    file[name][...] = np.zeros(old.shape, file[name].dtype)  # HDF5 does not clear the space of what is deleted.
    del file[name]
    dataset = file.create_dataset(name, data=values)
    if dtype_name(tensor.dtype) == "bfloat16":
        dataset.attrs["dtype"] = "bfloat16"
