"""`regraft port`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from regraft.api.arguments import Numbers, Pairs, PathLike, Several
from regraft.api.opened_model import Loading
from regraft.api.verify import Verdict
from regraft.core.errors import refusing_os_errors
from regraft.core.file_versions import watching


@dataclass(frozen=True)
class PortedTensor:
    """How one tensor of the target is made. With no `sources` it is a constant, such as a bias of zeros."""

    target: str
    sources: tuple[str, ...]
    transform: str
    steps: tuple[str, ...]
    guessed: bool


@dataclass(frozen=True)
class Port(Verdict):
    """The verdict on the target with the weights that were written, and how those were made.

    unreached  the target's tensors that no input reached. It does not agree while one of them is only guessed.
    unfilled   the target's parameters that have no source, and keep their own values.
    unused     the source's weights that have no place in the target.
    """

    output: Path | None
    recipe: Path | None
    tensors: list[PortedTensor]
    unreached: list[str]
    unfilled: list[str]
    unused: list[str]


@refusing_os_errors()
@watching()
def port(
    *paths: object,
    into: object,
    input: object = None,
    output: PathLike | None = None,
    save_recipe: PathLike | None = None,
    to: str | None = None,
    shape: Pairs = None,
    fetch: Several[str] = None,
    inflate: str | None = None,
    frames: int | None = None,
    html: PathLike | None = None,
    tolerance: float | None = None,
    time_first: bool = False,
    mean: Numbers = None,
    scale: Numbers = None,
    bgr: bool = False,
    seed: int = 0,
    **loading: Unpack[Loading],
) -> Port:
    """Move a model's weights into your own PyTorch module, and prove that it then computes the same.

    The source and `input` are as for `verify`. `into` is a `torch.nn.Module`, or `net.py:NAME`. It gets the weights,
    `output` gets its `state_dict`, and `save_recipe` gets a recipe that makes the same tensors through `convert`.
    If `into` is not the same network, the best mapping is still written, and the result's `faults` say where and why.
    """
    from regraft.api.port_job import PortJob, PortOptions
    from regraft.api.preprocessing import preprocessing_of
    from regraft.api.sides import open_sides

    options = PortOptions.of(output, save_recipe, html, to, inflate, frames, tolerance, time_first, seed, fetch)
    sides = open_sides(paths, into, input, shape, options.fetches, (), seed, loading, in_float=True)
    return PortJob(sides, options, preprocessing_of(mean, scale, bgr), mean).run()
