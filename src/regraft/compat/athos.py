"""A drop-in for the script that gives users of the EzPC/Athos compiler their reference outputs, with no TensorFlow.

python -m regraft.compat.athos --modelName mpc_processed_net.pb --inputTensorName input --outputTensorName output \\
    --inputTensorNumpyArr input.npy --outputFileName output.txt
"""

from pathlib import Path

import click
import numpy as np

from regraft.api.arguments import PathLike
from regraft.api.evaluator import Evaluator
from regraft.api.opened_model import open_model
from regraft.cli.main import run_command
from regraft.core.dtypes import Array
from regraft.core.errors import RegraftError, refusing_os_errors
from regraft.core.source import Probe
from regraft.core.staging import staged
from regraft.core.tensor import Tensor
from regraft.formats import npy
from regraft.wire.pickled_arrays import as_array
from regraft.wire.unpickling import unpickle

__all__ = ["compile"]


@refusing_os_errors()
def compile(
    model_fname: PathLike, input_t_name: str, output_t_name: str, input_np_arr: PathLike, output_fname: PathLike
) -> None:
    """Run the graph on one array, and write its output one value a line. A relative output lands beside the model."""
    path, array_path = Path(model_fname), Path(input_np_arr)
    if path.suffix.lower() != ".pb" or "mpc_processed_" not in path.name:
        raise RegraftError(
            f"{path}: this is not a preprocessed graph, whose name holds mpc_processed_ and ends in .pb",
            "preprocess it with Athos first, or run it as it is with `regraft run`",
        )
    evaluate = Evaluator(open_model([path]), [input_t_name], [output_t_name])
    array, dtype = _array(array_path), evaluate.survey.inputs[input_t_name].dtype
    output = evaluate({input_t_name: array.astype(dtype or array.dtype)})[output_t_name]
    with staged(path.parent / output_fname, [path, array_path]) as stage:
        stage.path().write_text("".join(f"{value!s}\n" for value in output.flat), encoding="utf-8")


def _array(path: Path) -> Array:
    """A .npy file, or a pickle from `ndarray.dump`."""
    if not path.is_file():
        raise RegraftError(f"{path}: no such input array file")
    if npy.matches(Probe(path)):
        tensors = list(open_model([path]).source.weights.values())
    else:
        try:
            with path.open("rb") as file:
                tensors = [as_array(unpickle(file, path))]
        except RegraftError as error:
            raise error.within(f"{path} is not a .npy file, and cannot be read as ndarray.dump's pickle") from error
    if len(tensors) != 1 or not isinstance(tensors[0], Tensor) or tensors[0].dtype.kind not in "biuf":
        raise RegraftError(f"{path}: the file does not hold one array of numbers")
    return np.asarray(tensors[0])


@click.command()
@click.option("--modelName", "model_fname", required=True, help="The graph: mpc_processed_NAME.pb.")
@click.option("--inputTensorName", "input_t_name", required=True, help="The name of the input op.")
@click.option("--outputTensorName", "output_t_name", required=True, help="The name of the output op.")
@click.option("--inputTensorNumpyArr", "input_np_arr", required=True, help="A .npy file, or one from ndarray.dump.")
@click.option("--outputFileName", "output_fname", required=True, help="Where to write; relative to the model's folder.")
def _command(**arguments: str) -> None:
    """Run a graph that Athos has preprocessed, and write its output one value a line."""
    compile(**arguments)


if __name__ == "__main__":
    run_command(_command, name="python -m regraft.compat.athos")
