"""The stages of `port`: search, write, read back into the module, and verify."""

import math
from collections.abc import Callable, Mapping
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from regraft import formats
from regraft.api.arguments import Numbers
from regraft.api.float_form import distance_note
from regraft.api.opened_model import Opened
from regraft.api.port import Port, PortedTensor
from regraft.api.preprocessing import mean_files
from regraft.api.python_files import Live
from regraft.api.sides import Sides
from regraft.api.verify import check_preprocessing, check_tolerance, samples_of, write_page
from regraft.api.weight_conversion import refuse_unheld_dtypes
from regraft.api.weight_readback import staged_weights
from regraft.comparing.findings import Findings
from regraft.comparing.verdict.dumps import Dump
from regraft.comparing.verdict.verification import Conclusion, Samples, Verification
from regraft.core.errors import RegraftError, check_choice, some, within
from regraft.core.request import specs_of
from regraft.core.source import Source
from regraft.core.staging import check_output, staged
from regraft.core.text import shape_text
from regraft.core.transforms.arithmetic import INFLATION_MODES, MAX_DEPTH
from regraft.core.weights import Weights
from regraft.porting import stored_weights
from regraft.porting.findings import Found
from regraft.porting.mapping import WeightMapping, mapping_of, planned, recipe_for
from regraft.porting.rounds import Rounds
from regraft.recipe.plan import Plan
from regraft.recipe.writer import Transfer
from regraft.runtime.tracing.calls import is_module
from regraft.runtime.tracing.step_graph import StepGraph

if TYPE_CHECKING:
    from regraft.graph.passes.preprocessing import Preprocessing
    from regraft.porting.clips import Clips
    from regraft.runtime.recording.state_dicts import StateDict


@dataclass(frozen=True, kw_only=True)
class PortOptions:
    """Whatever can be refused before the models are opened is refused here. `to` is empty if there is no `output`."""

    output: Path | None
    recipe: Path | None
    html: Path | None
    to: str
    inflate: str | None
    frames: int | None
    tolerance: float | None
    time_first: bool
    seed: int
    fetches: tuple[str, ...]

    def __post_init__(self) -> None:
        check_tolerance(self.tolerance)
        check_choice("inflate", self.inflate, INFLATION_MODES)
        if self.frames is not None and not 1 <= self.frames <= MAX_DEPTH:
            raise RegraftError(f"--frames {self.frames}: give a number from 1 to {MAX_DEPTH}")
        if self.recipe is not None and self.recipe.suffix.lower() != ".toml":
            raise RegraftError(f"{self.recipe}: a recipe's name must end in .toml")
        if len({path.resolve() for path in self.files}) < len(self.files):
            raise RegraftError("two of the outputs have the same name")
        if self.to:
            formats.weight_writer(self.to)

    @property
    def files(self) -> list[Path]:
        return [path for path in (self.output, self.recipe, self.html) if path is not None]


class PortJob:
    def __init__(self, sides: Sides, options: PortOptions, steps: "Preprocessing | None", mean: Numbers) -> None:
        self._sides, self._options, self._steps = sides, options, steps
        self._files = (*sides.files, *sides.feed.files, *mean_files(mean))
        check_preprocessing(steps, sides.feed)
        for path in options.files:
            check_output(path, self._files)
        self._state = _target_state(sides.models[1])
        assert not isinstance(sides.port, Dump)
        self._target_side = sides.port
        self._target = Source("torch", (Path(sides.names[1]),), self._state.weights)
        self._source, self._source_weights = _source_of(sides.models[0], self._state)
        self._notes: list[str] = []
        self._clips: Clips | None = None

    def run(self) -> Port:
        with ExitStack() as adapters:
            found = self._search()
            if not found.transfers:
                raise RegraftError(
                    f"{' and '.join(self._sides.names)} do not look like the same network: no layer fits",
                    "compare them with `regraft inspect`",
                )
            self._leave_out_padding(found, adapters)
            if found.folded:
                layers = ", ".join(some(found.folded, 3))
                self._notes.append(f"the target has no BatchNorm after {layers}, so the source's was folded in")
            mapping = mapping_of(found, self._source, self._target, self._state.parameters)
            if mapping.unproved:
                self._notes.append(f"the proof does not cover {', '.join(some(mapping.unproved, 3))}")
            recipe = self._recipe(mapping.transfers)
            plan = planned(recipe, self._source.weights, self._target.weights)
            outcome = self._write_and_prove(plan.finish("the recipe that port found"), recipe, found)
        return self._result(outcome, found, mapping, plan)

    def _search(self) -> Found:
        """The search draws its noise from another seed than the proof."""
        from regraft.porting.clips import is_inflation, search_on_clips

        options, state, source = self._options, self._state, self._sides.source
        weights = stored_weights.of_module(state.weights, state.keys, state.parameters)
        rounds = Rounds(source, self._target_side, self._source_weights, weights, self._try, options.seed + 1)
        sample = next(Samples(samples_of(self._sides.feed, self._steps)))
        if is_inflation(self._source.weights, state.weights):
            rounds = replace(rounds, inflation=options.inflate or "")
            found, self._clips = search_on_clips(rounds, sample, state.module, options.frames)
            self._notes += self._clips.notes(found)
            return found
        if options.inflate or options.frames:
            raise RegraftError("--inflate and --frames are for a source with 2-D kernels and a target with 3-D ones")
        return rounds.run(sample)

    def _leave_out_padding(self, found: Found, adapters: ExitStack) -> None:
        from regraft.runtime.recording.adapters import without_padding

        for name, (theirs, ours) in found.resized.items():
            change = "it is padded with zeros" if math.prod(ours) > math.prod(theirs) else "the rest is left out"
            self._notes.append(f"{name} is {shape_text(ours)}, and {shape_text(theirs)} in the source: {change}")
        source = self._sides.models[0]
        cut = {theirs: ours for ours, theirs in found.padded_outputs.items() if ours < theirs}
        if cut and isinstance(source, Live):
            adapters.enter_context(without_padding(source.function, cut))
            self._notes.append("the source's outputs for the tokens that are left out were not compared")
        if padded := {ours: theirs for ours, theirs in found.padded_outputs.items() if ours > theirs}:
            adapters.enter_context(without_padding(self._state.module, padded))
            self._notes.append("the target's outputs for the padding were not compared: mask them before a softmax")

    def _recipe(self, transfers: Mapping[str, Transfer]) -> str:
        about = f"{' to '.join(self._sides.names)}, found by regraft port"
        return recipe_for(about, transfers, self._source.weights, self._target.weights)

    def _try(self, transfers: Mapping[str, Transfer]) -> None:
        if transfers:
            self._state.assign(planned(self._recipe(transfers), self._source.weights, self._target.weights).finish())

    def _write_and_prove(self, weights: Weights, recipe: str, found: Found) -> Conclusion:
        """The proof is of the file. Nothing is published if there is no evidence either way."""
        options = self._options
        with ExitStack() as outputs:
            if options.recipe is not None:
                outputs.enter_context(staged(options.recipe, self._files)).path().write_text(recipe, encoding="utf-8")
            if options.output is not None:
                writer = formats.weight_writer(options.to)
                refuse_unheld_dtypes(weights, options.output, options.to, writer)
                stage = outputs.enter_context(staged(options.output, self._files))
                self._notes += writer.write(weights, stage)
                weights = staged_weights(stage)
            with within("the target"):
                self._state.load(weights.without_bookkeeping())
            outcome = self._proof(found)
            source = self._sides.models[0]
            if outcome.findings.agrees and isinstance(source, Opened) and source.dequantised:
                self._notes.append(distance_note(source, specs_of(outcome.arrays), options.fetches, outcome.arrays))
            if options.html is not None:
                write_page(options.html, self._files, self._findings(outcome), self._sides, outcome, self._steps)
        return outcome

    def _proof(self, found: Found) -> Conclusion:
        """A fault of a 3-D target is placed on a clip of one frame, whose tensors have the sizes of the source's."""
        options = self._options
        smaller = {theirs: ours for ours, theirs in found.paddings.items() if ours < theirs}
        verification = Verification(self._sides.source, options.seed, options.tolerance, bool(options.fetches))
        verification = replace(verification, time_first=options.time_first, vocabularies=smaller)

        def verified(clips: "Clips | None") -> Conclusion:
            with clips.running() if clips else nullcontext():
                return verification.against(self._target_side, samples_of(self._sides.feed, self._steps))

        outcome = verified(self._clips)
        if self._clips and not outcome.findings.agrees and found.inflation == "center":
            with suppress(RegraftError):
                still = verified(replace(self._clips, frames=1))
                return outcome if still.findings.agrees else still
        return outcome

    def _findings(self, outcome: Conclusion) -> Findings:
        return replace(outcome.findings, notes=[*self._sides.notes, *self._notes, *outcome.findings.notes])

    def _result(self, outcome: Conclusion, found: Found, mapping: WeightMapping, plan: Plan) -> Port:
        if found.inflation and found.stray and not outcome.findings.agrees:
            self._notes.append(f"the first layer of the target that does not read the source's values is {found.stray}")
        findings = replace(self._findings(outcome), agrees=outcome.findings.agrees and not mapping.unproved)
        guessed = set(mapping.unproved)
        tensors = [
            PortedTensor(name, x.sources, x.transform, tuple(step.step for step in x.steps), name in guessed)
            for name, x in plan.entries.items()
            if name not in plan.unfilled
        ]
        options = self._options
        return Port(
            **vars(findings),
            input=outcome.input,
            tried=outcome.tried,
            html=options.html,
            output=options.output,
            recipe=options.recipe,
            tensors=tensors,
            unreached=mapping.unreached,
            unfilled=mapping.unfilled,
            unused=mapping.unused,
        )


def _target_state(model: Live | None) -> "StateDict":
    if model is None or not is_module(model.function):
        raise RegraftError(
            "the target must be a torch.nn.Module or net.py:NAME, since port has to run it with other weights",
            "for a file of weights, `regraft match` drafts a recipe from names and shapes",
        )
    from regraft.runtime.recording.state_dicts import StateDict

    with within("the target"):
        state = StateDict(model.function)
        state.require_tensors()
    return state


def _source_of(
    model: Opened | Live, target: "StateDict"
) -> tuple[Source, Callable[[StepGraph], Mapping[str, stored_weights.StoredWeight]]]:
    """The source's weights as `convert` would read them, and how to find them in a trace."""
    if isinstance(model, Opened):
        return model.source, partial(stored_weights.of_graph, weights=model.source.weights)
    from regraft.runtime.recording.state_dicts import StateDict

    with within("the source"):
        state = StateDict(model.function)
    if shared := target.shared_with(state):
        raise RegraftError("the target shares parameters with the source, which port would change", *some(shared, 5))
    found = stored_weights.of_module(state.weights, state.keys, state.parameters)
    return Source("torch", (Path(model.name),), state.weights), lambda graph: found
