"""A source with 2-D kernels and a target with 3-D ones. The target runs on clips that repeat the source's images."""

from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

from regraft.comparing.inputs.draws import Draw
from regraft.core.errors import RegraftError
from regraft.core.text import counted
from regraft.core.weights import Weights
from regraft.porting.findings import Found
from regraft.porting.rounds import NoRun, Rounds
from regraft.runtime.recording.adapters import on_clips
from regraft.runtime.recording.module_tracer import Module

_FRAMES = (8, 16, 32, 64, 4)


@dataclass(frozen=True)
class Clips:
    """`ranks` are those of the source's outputs."""

    module: Module
    frames: int
    ranks: Collection[int]

    def running(self) -> AbstractContextManager[None]:
        return on_clips(self.module, self.frames, self.ranks)

    def notes(self, found: Found) -> Iterator[str]:
        clip = f"a clip of {counted(self.frames, 'repeated frame')}"
        padding = f"{found.padded_in_time} pads time with zeros, so kernels that are spread over time"
        if found.inflation == "center":
            yield f"each 2-D kernel lies in the middle frame, and the target ran on {clip}"
            yield from [f"{padding} (--inflate average) cannot be proved"] if found.padded_in_time else ()
        elif found.padded_in_time:
            yield f"{padding} differ from the source at the ends of {clip}; --inflate center proves the same mapping"
        else:
            yield f"each 2-D kernel is spread evenly over time, and the target ran on {clip}"


def is_inflation(source: Weights, target: Weights) -> bool:
    return [max((tensor.ndim for tensor in side.values()), default=0) for side in (source, target)] == [4, 5]


def search_on_clips(rounds: Rounds, sample: Draw, module: Module, frames: int | None) -> tuple[Found, Clips]:
    """With these frames, or else with the first number on which the module runs."""
    ranks, failures = rounds.output_ranks(sample), []
    for count in [frames] if frames else _FRAMES:
        clips = Clips(module, count, ranks)
        try:
            with clips.running():
                return replace(rounds, inflation=rounds.inflation or "auto").run(sample), clips
        except NoRun as failure:
            failures.append(failure.args)
    raise RegraftError(*failures[0], "it was given a clip (batch, channels, frames, height, width); see --frames")
