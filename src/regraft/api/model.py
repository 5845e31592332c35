"""`regraft.load`, and the model that it returns."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Unpack

from regraft.api.arguments import PathLike, Several, several
from regraft.api.entry_point import entry_point
from regraft.api.evaluator import Evaluator
from regraft.api.feeds import as_array
from regraft.api.opened_model import Loaded, Loading, ModelLike, Opened, open_model
from regraft.core.dtypes import Array
from regraft.core.errors import refusing_os_errors
from regraft.core.file_versions import FileVersion, watching
from regraft.core.request import TensorSpec
from regraft.core.tensor import Tensor

if TYPE_CHECKING:
    from regraft.api.conversion import Conversion
    from regraft.api.inspect import LayerInfo


class Model(Loaded):
    """A model whose values stay in its files until they are needed. Get one from `regraft.load`.

    `weights` maps names to tensors. Each has `.shape` and `.dtype`, and `np.asarray` reads it.
    """

    def __init__(self, opened: Opened) -> None:
        self._opened = opened
        self.weights: Mapping[str, Tensor] = _WatchedWeights(opened.source.weights, opened.versions)
        self._last: tuple[object, Evaluator] | None = None
        self._state: dict[str, Array] = {}

    def __repr__(self) -> str:
        return f"<regraft.Model {self.format}: {str(self._opened.files[0])!r}, {len(self.weights)} tensors>"

    @property
    def format(self) -> str:
        return self._opened.source.format

    @property
    def inputs(self) -> Mapping[str, TensorSpec]:
        """What must be fed. Each value has the declared `.shape` and `.dtype`."""
        return self._opened.survey().inputs

    @property
    def outputs(self) -> tuple[str, ...]:
        """The names of the outputs. If the file does not declare them, they are regraft's best guess."""
        return self._opened.survey().outputs

    @cached_property
    def layers(self) -> "list[LayerInfo]":
        """The layers that the outputs need. Each has a `name`, `type`, `shape` and number of `parameters`."""
        from regraft.api.inspect import graph_info

        with refusing_os_errors(), watching():
            self._opened.survey()
            if not (graph := graph_info(self._opened, None, ())).runnable:
                self._opened.build({})  # refuses, and says why
        return graph.layers

    @refusing_os_errors()
    @watching()
    def run(
        self,
        inputs: Mapping[str, object] | Array | None = None,
        outputs: Several[str] = None,
        *,
        provider: Several[str] = None,
    ) -> dict[str, Array]:
        """Feed and fetch any tensors. A second call with the same names and shapes reuses the first one's session.

        A model with state carries it from call to call, as its framework does, until `reset`.
        """
        if not isinstance(inputs, Mapping):
            inputs = {} if inputs is None else {self._opened.only_input("an array", several(outputs)): inputs}
        key = fed, fetches, providers = tuple(inputs), several(outputs), several(provider)
        if self._last is None or self._last[0] != key:
            self._last = key, Evaluator(self._opened, fed, fetches, providers=providers)
        results, self._state = self._last[1].step({name: as_array(x) for name, x in inputs.items()}, self._state)
        return results

    def reset(self) -> None:
        """Put the state back to what the files hold, so that the next `run` starts afresh."""
        self._state = {}

    def save(
        self,
        path: PathLike,
        inputs: Mapping[str, Sequence[int | None] | None] | None = None,
        outputs: Several[str] = None,
        **options: Any,
    ) -> "Conversion":
        """`regraft.convert`, with its other options. `inputs` gives shapes, with None for a dynamic size."""
        from regraft.api.convert import convert

        return convert(self, output=path, shape=inputs, fetch=outputs, **options)


class _WatchedWeights(Mapping[str, Tensor]):
    """Reading a value is refused once the model's files have changed."""

    def __init__(self, weights: Mapping[str, Tensor], versions: Iterable[FileVersion]) -> None:
        self._weights, self._versions = weights, versions

    def __getitem__(self, name: str) -> Tensor:
        tensor = self._weights[name]

        def load() -> Array:
            with watching(self._versions):
                return tensor.numpy()

        return Tensor(tensor.shape, tensor.dtype, load)

    def __iter__(self) -> Iterator[str]:
        return iter(self._weights)

    def __len__(self) -> int:
        return len(self._weights)

    def __repr__(self) -> str:
        return repr(self._weights)

    def _ipython_key_completions_(self) -> list[str]:
        return list(self._weights)


@entry_point
def load(*paths: ModelLike, **loading: Unpack[Loading]) -> Model:
    """Open one model, given as one file or as a graph and its weights. Only headers are read.

    paths      its files, in any order: also a checkpoint's prefix, a SavedModel's folder or an archive.
    pin        values to fix inputs to, as in `{"is_training": False}`.
    signature  which signature of a SavedModel or a TFLite file to use.
    phase, stage, level  which of a Caffe file's layers are used.
    plugin     Python files that define missing layers or ops.
    """
    return Model(open_model(paths, **loading))
