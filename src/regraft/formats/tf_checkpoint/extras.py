"""What a V2 checkpoint holds besides its variables: the object graph, and entries that have no plain values."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from regraft.core.dtypes import STRING
from regraft.core.errors import AGAIN, RegraftError
from regraft.core.extras import Changes, Extras, Sections, digest
from regraft.core.tensor import Tensor
from regraft.formats.tf_checkpoint.objects import GRAPH_KEY, ObjectGraph
from regraft.wire.fingerprints import tensor_text
from regraft.wire.stored_tensors import InFile, chunks_of

FORMAT = "tf-checkpoint"


class Opaque(NamedTuple):
    """An entry that is copied byte for byte, such as the state of a `tf.data` iterator."""

    type: int
    shape: bytes
    checksum: int
    data: InFile


@dataclass(frozen=True)
class Objects(Extras):
    """`origins` gives, after a port, the key that each tensor has in the graph."""

    bookkeeping: Mapping[str, Tensor] = field(default_factory=dict)
    opaque: Mapping[str, Opaque] = field(default_factory=dict)
    origins: Mapping[str, str | None] = field(default_factory=dict)
    format = FORMAT

    @property
    def summary(self) -> str:
        parts = ["the object graph"] * bool(self.bookkeeping) + ["the entries that are not arrays"] * bool(self.opaque)
        return " and ".join(parts)

    @property
    def names(self) -> list[str]:
        return list(self.opaque)

    def graph(self) -> ObjectGraph:
        tensor = self.bookkeeping.get(GRAPH_KEY)
        if tensor is not None and (tensor.dtype != STRING or tensor.shape):
            raise RegraftError(f"{GRAPH_KEY} is not one string", AGAIN)
        return ObjectGraph(b"" if tensor is None else tensor.numpy().item())

    def sections(self) -> Sections:
        edges = dict(self.graph().edges())
        return {**self.written_sections(), "object path": edges}

    def written_sections(self) -> Sections:
        entries = {name: tensor_text(tensor) for name, tensor in self.bookkeeping.items() if name != GRAPH_KEY}
        entries |= {name: digest(chunks_of(entry.data)) for name, entry in self.opaque.items()}
        return {"checkpoint entry": entries}

    def ported(self, changes: Changes, target: "Objects | None") -> "Objects | None":
        """A target's graph is that of the model which is to be restored, so it goes before the source's."""
        origins = {changes.renamed.get(name, name): name for name in self.opaque if name not in changes.dropped}
        opaque = {new: self.opaque[old] for new, old in origins.items()}
        if target is not None and GRAPH_KEY in target.bookkeeping:
            return replace(target, opaque={name: opaque.get(name, entry) for name, entry in target.opaque.items()})
        return replace(self, opaque=opaque, origins={**changes.origins, **origins})
