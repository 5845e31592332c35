"""Run an opened model on arrays."""

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING

from regraft.api.opened_model import Opened
from regraft.core import progress
from regraft.core.dtypes import Array
from regraft.core.errors import RegraftError
from regraft.core.request import TensorSpec, specs_of
from regraft.core.text import shape_text
from regraft.runtime import feeds

if TYPE_CHECKING:
    from regraft.graph.passes.preprocessing import Preprocessing
    from regraft.runtime.session import LayerTime, Session

Arrays = dict[str, Array]


class Evaluator:
    """Fixed names to feed and fetch. The graph is built for the shapes that are fed, and kept while they stay.

    `reshaped` names the inputs whose declared shape the user has overridden.
    """

    def __init__(
        self,
        opened: Opened,
        fed: Sequence[str],
        outputs: Sequence[str] = (),
        *,
        every: bool = False,
        reshaped: Mapping[str, TensorSpec] | None = None,
        preprocessing: "Preprocessing | None" = None,
        providers: Sequence[str] = (),
    ) -> None:
        self.opened, self.outputs, self.every = opened, outputs, every
        self.reshaped, self.preprocessing, self.providers = reshaped or {}, preprocessing, providers
        self.survey = opened.survey(dict.fromkeys(fed, TensorSpec()), outputs)
        self._shapes: dict[str, TensorSpec] | None = None
        self._carried: set[str] = set()
        self.notes: list[str] = []
        if not self.survey.blockers and (missing := [name for name in self.survey.inputs if name not in fed]):
            raise RegraftError(
                f"no value is given for {', '.join(missing)}",
                *(f"{name} takes {shape_text(self.survey.inputs[name].shape)}" for name in missing[:10]),
                f"add --input {missing[0]}=FILE, or --fill ones",
            )

    def __call__(self, given: Mapping[str, object]) -> dict[str, Array]:
        """The results of a first call."""
        return self.step(given, {})[0]

    def step(self, given: Mapping[str, object], state: Mapping[str, Array]) -> tuple[Arrays, Arrays]:
        """The results of a call that starts from `state`, and the state that it leaves."""
        arrays = self.fitted(given)
        try:
            with progress.task("running"):
                session = self._session_for(arrays, state.keys())
                results = session.run({**state, **arrays})
        except RegraftError as error:
            restart = "the model has state from earlier calls, which reset() clears" if state else ""
            raise RegraftError(*error.args, *self._unusual_shapes(arrays), restart) from error
        after = {name: results.pop(carrier) for name, carrier in session.graph.state.items()}
        return results, {**state, **after}

    def profile(self, given: Mapping[str, object]) -> "list[LayerTime]":
        arrays = self.fitted(given)
        return self._session_for(arrays).profile(arrays)

    def fitted(self, given: Mapping[str, object]) -> dict[str, Array]:
        return feeds.fitted(given, self.survey.inputs, self.reshaped, self.opened.strict_shapes)

    def _session_for(self, arrays: Mapping[str, Array], carried: Collection[str] = ()) -> "Session":
        from regraft.graph.passes.preprocessing import bake
        from regraft.runtime.session import Session

        shapes = specs_of(arrays)
        if shapes != self._shapes or not self._carried.issuperset(carried):
            graph = self.opened.build(shapes, self.outputs, every=self.every, carried=carried)
            self._carried = {*carried, *graph.state}
            if self.preprocessing is not None:
                bake(graph, self.preprocessing, self.opened.channels)
            self.notes = graph.notes
            session = Session(graph, self.providers)
            session.require_providers()
            self._session, self._shapes = session, shapes
        return self._session

    def _unusual_shapes(self, arrays: Mapping[str, Array]) -> list[str]:
        """A size that the network was not made for often shows only at a later layer."""
        return [
            f"{name} was given as {shape_text(arrays[name].shape)}, and the model declares {shape_text(spec.shape)}"
            for name, spec in self.survey.inputs.items()
            if name in arrays
            and spec.shape is not None
            and any(a not in (b, None) for a, b in zip(spec.shape[1:], arrays[name].shape[1:], strict=False))
        ]
