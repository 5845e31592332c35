"""A layer of the target with the source's channels that it stands for, and the weights that it gets from them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from regraft.core.dtypes import Array
from regraft.core.gates import ONNX_GATES
from regraft.porting.layers import Layer
from regraft.porting.terms import Term

Cells = Literal["same", "mirrored", "transposed", "cells first"]
Fetch = Callable[[Term], Array]


@dataclass(frozen=True, eq=False)
class Match:
    """`rows` has, for each channel of the target, its number among those of all `sources`, or -1 for padding.

    `columns` has the same for the input channels, if they are in another order. `cells` says how the windows differ.
    """

    target: Layer
    sources: tuple[Layer, ...]
    rows: Array
    columns: Array | None = None
    cells: Cells = "same"
    reordered: bool = False

    def parts(self) -> Iterator[tuple[Layer, Array, Array]]:
        """Each source, the target's channels that it gives, and its own channels for those."""
        start = 0
        for source in self.sources:
            places = np.flatnonzero((self.rows >= start) & (self.rows < start + source.channels))
            yield source, places, self.rows[places] - start
            start += source.channels

    @property
    def is_whole(self) -> bool:
        return len(self.sources) == 1 and np.array_equal(self.rows, np.arange(self.sources[0].channels))

    @property
    def folds(self) -> bool:
        """Whether the target's kernel takes in a BatchNorm of the source."""
        return any(source.terms_for(self.target) is source.folded for source in self.sources)

    def variants(self) -> list["Match"]:
        """The same, with the other ways in which a kernel's cells may lie."""
        window, theirs = self.target.window, self.sources[0].window
        if self.target.kind != "product":
            return []
        if self.target.terms["kernel"].form[1:] != self.sources[0].terms["kernel"].form[1:]:
            return [replace(self, cells="cells first")]
        cells: list[Cells] = ["mirrored"] if max(window, default=1) > 1 else []
        cells += ["transposed"] if len(window) == 2 and min(window) > 1 and window[::-1] == theirs else []
        return [replace(self, cells=each) for each in cells]

    def added(self, role: str, fetch: Fetch, zero: float) -> Array | None:
        """What the target's term gets, in its form. None if no source has anything for it."""
        return self._gathered(role, [_counterpart(role, self.target, source) for source in self.sources], fetch, zero)

    def homeless(self, role: str, fetch: Fetch, zero: float) -> Array | None:
        """A bias that the target has no place for. It is taken from a BatchNorm's mean, or added to a gate's bias."""
        if role == "mean" and "bias" not in self.target.terms:
            roles = ["" if _bias_is_shift(self.target, source) else "bias" for source in self.sources]
            return self._gathered(role, roles, fetch, zero)
        if role == "biases" and any(self.target.lone_biases) and (both := self.added(role, fetch, zero)) is not None:
            gates = both.reshape(2, len(self.target.lone_biases), -1)
            second = np.where(np.array(self.target.lone_biases)[:, None], gates[1], zero).astype(both.dtype)
            return np.stack([second, np.full_like(second, zero)]).reshape(both.shape)
        return None

    def offset(self, role: str) -> tuple[float, Array] | None:
        """What the source adds to its forget gate and the target does not, and a mask of the bias that must hold it."""
        if role != "biases" or not (number := self.sources[0].forget_bias - self.target.forget_bias):
            return None
        mask = np.zeros(self.target.terms[role].form, bool)
        mask.reshape(len(mask), 8, -1)[:, ONNX_GATES["LSTM"].index("f")] = True
        return number, mask

    def neutral(self, role: str) -> float:
        """The value with which a term does nothing."""
        return {"scale": 1, "variance": 1 - self.target.epsilon}.get(role, 0)

    def _gathered(self, role: str, roles: list[str], fetch: Fetch, zero: float) -> Array | None:
        form, result = self.target.terms[role].form, None
        for (source, places, rows), own in zip(self.parts(), roles, strict=True):
            if (term := source.terms_for(self.target).get(own)) is None or (
                own != "kernel" and term.form[1:] != form[1:]
            ):
                continue
            array = term.read(fetch(term))
            array = array if self.is_whole else array[rows]
            array = self._fitted(array, source, form, zero) if own == "kernel" else array
            if len(places) == form[0]:
                return array
            result = np.full(form, zero, array.dtype) if result is None else result
            result[places] = array
        return result

    def _fitted(self, kernel: Array, source: Layer, form: tuple[int, ...], zero: float) -> Array:
        if self.target.kind == "table":
            missing = form[1] - kernel.shape[1]
            return (
                np.pad(kernel, [(0, 0), (0, missing), (0, 0)], constant_values=zero)
                if missing > 0
                else kernel[:, : form[1]]
            )
        if self.cells == "mirrored":
            kernel = kernel[:, :, ::-1]
        elif self.cells == "transposed":
            kernel = kernel.reshape(*kernel.shape[:2], *source.window).swapaxes(2, 3)
        elif self.cells == "cells first":
            kernel = kernel.swapaxes(1, 2).reshape(-1, form[2], form[1]).swapaxes(1, 2)
        kernel = kernel.reshape(-1, *form[1:])
        return kernel if self.columns is None else kernel[:, self.columns]


def _bias_is_shift(target: Layer, source: Layer) -> bool:
    """Whether the source's bias is all that is left of a norm, so that it is the target's shift."""
    return source.is_bare and "shift" in target.terms and "bias" not in target.terms


def _counterpart(role: str, target: Layer, source: Layer) -> str:
    if target.is_lone and source.is_lone:
        return next(iter(source.terms))
    return "bias" if role == "shift" and _bias_is_shift(target, source) else role
