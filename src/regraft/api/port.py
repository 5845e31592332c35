"""`regraft port`."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from regraft.api.arguments import Numbers, Pairs, PathLike, Several, output_file, several
from regraft.api.conversion import format_of
from regraft.api.entry_point import entry_point
from regraft.api.opened_model import Loading
from regraft.api.verify import Verdict
from regraft.core.errors import some
from regraft.core.summary import Summary
from regraft.core.text import counted

BY_STEPS = ("tensors", "steps", "such as", "from")


@dataclass(frozen=True)
class PortedTensor:
    """How one tensor of the target is made. With no `sources` it is a constant, such as a bias of zeros."""

    target: str
    sources: tuple[str, ...]
    transform: str
    steps: tuple[str, ...]
    guessed: bool

    @property
    def origin(self) -> str:
        return ", ".join(dict.fromkeys(self.sources)) or "-"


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

    @property
    def remarks(self) -> dict[str, list[str]]:
        """The lists of names that are not empty, by what they mean."""
        lists = {
            "no input reached": self.unreached,
            "these have no source, and keep the target's values": self.unfilled,
            "the target has no place for these of the source": self.unused,
        }
        return {meaning: names for meaning, names in lists.items() if names}

    @property
    def doubt(self) -> str:
        """Why it does not agree, if it has no fault."""
        if self.agrees or self.faults:
            return ""
        return f"not proved: the outputs agree, but they do not depend on {counted(len(self.unreached), 'tensor')}"

    def by_steps(self) -> list[tuple[int, str, str, str]]:
        """For the tensors that are made in the same way: their number, the steps, the first of them and its sources."""
        alike: dict[str, list[PortedTensor]] = defaultdict(list)
        for tensor in self.tensors:
            words = ["guessed"] * tensor.guessed + ["constant"] * (not tensor.sources) + list(tensor.steps)
            alike[", ".join(words) or "copy"].append(tensor)
        return [(len(tensors), steps, tensors[0].target, tensors[0].origin) for steps, tensors in alike.items()]

    def __str__(self) -> str:
        return self.doubt or super().__str__()

    def summary(self) -> Summary:
        verdict = [self.doubt] if self.doubt else super().summary().lines
        remarks = (f"{meaning}: {', '.join(some(names, 3))}" for meaning, names in self.remarks.items())
        return Summary([*verdict, *remarks], BY_STEPS, self.by_steps())


@entry_point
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
    all: bool = False,
    tolerance: float | None = None,
    time_first: bool = False,
    mean: Numbers = None,
    scale: Numbers = None,
    bgr: bool = False,
    provider: Several[str] = None,
    seed: int = 0,
    **loading: Unpack[Loading],
) -> Port:
    """Move a model's weights into your own PyTorch module, and prove that it then computes the same.

    paths        the source: its files, a `Model`, a `torch.nn.Module`, `net.py` or `net.py:NAME`.
    into         a `torch.nn.Module`, or `net.py:NAME`. It gets the weights.
    output       a file for its `state_dict`, in the format of its extension or of `to`.
    save_recipe  a file for a recipe that makes the same tensors through `convert`.
    inflate      how 2-D kernels become 3-D: "average" or "center". By default, the one that can be proved.
    frames       the length of the clip that a 3-D target runs on.
    all          changes only what the command prints: the result's `tensors` hold every one.

    `input`, `shape`, `fetch`, `html`, `tolerance`, `time_first`, `mean`, `scale`, `bgr`, `provider` and `seed` are as
    in `verify`. If `into` is not the same network, the best mapping is still written, and `faults` say where and why.
    """
    from regraft.api.port_job import PortJob, PortOptions
    from regraft.api.preprocessing import preprocessing_of
    from regraft.api.sides import open_sides

    weights, recipe, page = (None if path is None else output_file(path) for path in (output, save_recipe, html))
    options = PortOptions(
        output=weights,
        recipe=recipe,
        html=page,
        to=to or ("" if weights is None else format_of(weights)),
        inflate=inflate,
        frames=frames,
        tolerance=tolerance,
        time_first=time_first,
        seed=seed,
        fetches=several(fetch),
    )
    sides = open_sides(paths, into, input, shape, options.fetches, several(provider), seed, loading, in_float=True)
    return PortJob(sides, options, preprocessing_of(mean, scale, bgr), mean).run()
