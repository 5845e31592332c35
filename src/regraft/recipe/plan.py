"""A plan says where each tensor of the result comes from, before any value is read.

Recipes, flags and `inflate` all work by filling one in. Problems are gathered and not raised, so that one refusal lists
them all.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from regraft.core.errors import RegraftError, some
from regraft.core.extras import Changes, Extras
from regraft.core.source import Source
from regraft.core.tensor import Tensor
from regraft.core.text import counted
from regraft.core.transforms import Transform
from regraft.core.views import unshared
from regraft.core.weights import Weights

LISTED = 40  # names under one heading of a refusal


@dataclass(frozen=True, slots=True)
class Entry:
    """One tensor of the result. With no `sources` it is fresh, and with no `transform` it is a plain copy.

    `transform` describes it for a person. `steps` are those of the rule that made it.
    """

    tensor: Tensor
    sources: tuple[str, ...]
    transform: str = ""
    rule: str = ""
    nesting: tuple[str | int, ...] | None = None
    steps: tuple[Transform, ...] = ()

    @property
    def origin(self) -> str:
        return " + ".join(self.sources) or self.transform


class Plan:
    """`like` is the model to fit, or empty. `unfilled` are those of its tensors that may keep their own values.

    `others` are the named sources besides the model. Their tensors are in `source` too, as `NAME:TENSOR`.
    """

    def __init__(self, source: Weights, like: Weights | None = None) -> None:
        self.source = source
        self.like = like or Weights()
        self.others: dict[str, Source] = {}
        self.entries: dict[str, Entry] = {}
        self.dropped: set[str] = set()
        self.dropped_values: set[str] = set()  # of the plain values beside the tensors
        self.renamed_values: dict[str, str] = {}
        self.unfilled: set[str] = set()
        self.excused: set[str] = set()  # targets whose rule failed, and which need no second complaint
        self.notes: list[str] = []
        self._failed: set[str] = set()
        self._problems: dict[str, list[str]] = {}
        self._advice: dict[str, str] = {}

    def add_source(self, label: str, other: Source) -> None:
        if taken := next((name for name in self.source if name.startswith(f"{label}:")), None):
            raise RegraftError(f"a source cannot be called {label}, since the model has a tensor {taken}")
        self.others[label] = other
        tensors = {f"{label}:{name}": unshared(x) for name, x in other.weights.without_bookkeeping().items()}
        self.source = self.source.replace({**self.source, **tensors})

    def prefix_of(self, name: str) -> str:
        """`NAME:` for a tensor of a named source, and nothing for one of the model."""
        label, colon, _ = name.partition(":")
        return label + colon if colon and label in self.others else ""

    def add(self, target: str, tensor: Tensor, sources: Sequence[str] = (), transform: str = "") -> None:
        """`tensor` is lazy. `transform` says, for a person, what was done to the sources."""
        self.put(target, Entry(tensor, tuple(sources), transform))

    def put(self, target: str, entry: Entry) -> None:
        gone = self.dropped.intersection(entry.sources)
        if gone == set(entry.sources) and gone:
            return
        if gone:
            self.fail("a dropped tensor is needed", f"{target} needs {', '.join(sorted(gone))}", sources=entry.sources)
        elif (other := self.entries.setdefault(target, entry)) is not entry:
            both = " and from ".join(f"{one.origin}{f' ({one.rule})' if one.rule else ''}" for one in (other, entry))
            self.fail("two tensors would get one name", f"{target}, from {both}", sources=entry.sources)

    def copy(self, name: str) -> None:
        self.put(name, Entry(self.source[name], (name,), nesting=self.source.nesting.get(name)))

    def change(self, name: str, tensor: Tensor, transform: str) -> None:
        """Other values, under the same name and in the same place."""
        self.put(name, Entry(tensor, (name,), transform, nesting=self.source.nesting.get(name)))

    def warn(self, note: str) -> None:
        self.notes.append(note)

    def fail(self, heading: str, *lines: str, sources: Iterable[str] = (), advice: str = "") -> None:
        """Note a problem. Those with one heading are listed together, and their `sources` do not count as left over."""
        self._problems.setdefault(heading, []).extend(lines)
        self._advice.setdefault(heading, advice)
        self._failed.update(sources)

    @property
    def sound(self) -> bool:
        return not self._problems

    def left_over(self) -> list[str]:
        """The source's tensors that nothing has used or dropped so far."""
        known = self.dropped | self._failed | self.source.bookkeeping
        known.update(name for entry in self.entries.values() for name in entry.sources)
        return [name for name in self.source if name not in known]

    def finish(self, place: str = "") -> Weights:
        """The lazy result, or a refusal that lists every problem. `place` is the recipe's name, if there is one."""
        if left := self.left_over():
            heading = f"no rule takes {counted(len(left), 'tensor')} of the source"
            self.fail(heading, *left, advice="add a rule, or name them in `drop` or `keep`")
        if self.sound and not self.entries:
            self.fail("no tensor is left to write")
        if not self.sound:
            raise self._refusal(place)
        nesting = {name: entry.nesting for name, entry in self.entries.items() if entry.nesting}
        tensors = {name: entry.tensor for name, entry in self.entries.items()}
        return Weights(tensors, nesting=nesting, extras=self._extras(remade=bool(place or self.like)))

    def _extras(self, remade: bool) -> list[Extras]:
        """What the source holds besides tensors, as it is after the port; and then what the target does."""
        origins = {name: entry.sources[0] if len(entry.sources) == 1 else None for name, entry in self.entries.items()}
        nesting = {name: entry.nesting or (name,) for name, entry in self.entries.items()}
        changes = Changes(origins, nesting, self.dropped_values, self.renamed_values, remade)
        targets = {(type(extras), extras.format): extras for extras in self.like.extras if extras.format}
        ported = (extras.ported(changes, targets.get((type(extras), extras.format))) for extras in self.source.extras)
        kept = [extras for extras in ported if extras is not None]
        taken = {(type(extras), extras.format) for extras in kept}
        return kept + [extras for key, extras in targets.items() if key not in taken]

    def _refusal(self, place: str) -> RegraftError:
        sections = [
            (heading, [*some(lines, LISTED), self._advice[heading]]) for heading, lines in self._problems.items()
        ]
        if len(sections) == 1:
            error = RegraftError(sections[0][0], *sections[0][1])
        else:
            blocks = ([heading, *(f"  {line}" for line in lines if line)] for heading, lines in sections[:LISTED])
            more = f"and {len(sections) - LISTED:,} more" if len(sections) > LISTED else ""
            error = RegraftError(counted(len(sections), "problem"), *(line for block in blocks for line in block), more)
        return error.within(place) if place else error
