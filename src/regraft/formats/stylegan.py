"""NVIDIA's StyleGAN and StyleGAN2 pickles, from TensorFlow: usually the networks (G, D, Gs).

Tensors get the names that they have in a checkpoint saved after loading the pickle. Each network makes a scope of its
name as it is loaded, parts before the whole, and TensorFlow adds `_1` to a name that is taken: so the parts of Gs are
`G_mapping_1` and `G_synthesis_1`. The Python source that each network carries is never run.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from regraft.core.errors import AGAIN, RegraftError
from regraft.core.extras import Extras, Sections
from regraft.core.source import Probe, Selection, Source
from regraft.core.tensor import Tensor, located
from regraft.core.weights import Weights
from regraft.formats.record import Format, Reader
from regraft.wire.pickle_tensors import MAX_DEPTH
from regraft.wire.pickle_text import Describer
from regraft.wire.pickled_arrays import as_array, is_array
from regraft.wire.unpickling import Call, is_pickle, unpickle_all

_MODULES = (b"dnnlib.tflib.network", b"tfutil")  # The second is Progressive GAN's, which has the same layout.
_NO_NETWORK = (
    "a StyleGAN pickle holds its graph as Python source, which regraft never runs",
    "port its weights with one of the stylegan2 recipes: see `regraft recipes`",
)


def matches(probe: Probe) -> bool:
    return is_pickle(probe.head) and any(module in probe.head[:256] for module in _MODULES)


def read(path: Path, selection: Selection) -> Source:
    root = unpickle_all(path)
    networks = _networks(root)
    if not networks:
        raise RegraftError(f"{path}: the pickle holds no network")
    scopes: list[str] = []
    tensors = {}
    for state in networks:
        scopes.append(_unique(state["name"], scopes))
        for variable in state["variables"]:
            name, tensor = _variable(variable, scopes[-1])
            if name in tensors:
                raise RegraftError(f"two tensors would both be named {name}")
            tensors[name] = located(tensor, f"{path}: {name}")
    variables = frozenset(id(state["variables"]) for state in networks)
    weights = Weights(tensors, extras=[_Settings(root, variables)])
    return Source("stylegan", (path,), weights, no_network=_NO_NETWORK, facts={"networks": ", ".join(scopes)})


@dataclass(frozen=True)
class _Settings(Extras):
    """All but the variables: each network's arguments and source, and whatever was pickled beside the networks."""

    root: Any
    variables: frozenset[int]

    def sections(self) -> Sections:
        root = list(self.root) if isinstance(self.root, tuple) else self.root
        return {"StyleGAN setting": Describer("/", as_array, self.variables).values("", root)}


def _networks(root: object) -> list[dict[str, Any]]:
    """The networks' states, in the order in which unpickling would finish them."""
    seen: set[int] = set()

    def inside(value: object, depth: int) -> Iterator[dict[str, Any]]:
        if id(value) in seen:
            return
        if depth > MAX_DEPTH:
            raise RegraftError(f"containers are nested more than {MAX_DEPTH} deep")
        seen.add(id(value))
        match value:
            case Call(name="Network", state={"name": str(), "variables": list()} as state):
                yield from inside(state.get("components"), depth + 1)
                yield state
            case Call(name="Network"):
                raise RegraftError("a network has no name or no variables", f"the file is damaged: {AGAIN}")
            case Call() if is_array(value) and value.name != "scalar":
                raise RegraftError("an array lies beside the networks, and has no name", "save it in a file of its own")
            case Call():
                for part in (value.args, value.items, value.entries, value.state):
                    yield from inside(part, depth + 1)
            case list() | tuple() | dict():
                for part in value.values() if isinstance(value, dict) else value:
                    yield from inside(part, depth + 1)

    return list(inside(root, 0))


def _unique(name: str, scopes: list[str]) -> str:
    taken = {scope.lower() for scope in scopes}
    candidates = (f"{name}_{number}" if number else name for number in range(len(scopes) + 1))
    return next(candidate for candidate in candidates if candidate.lower() not in taken)


def _variable(variable: object, scope: str) -> tuple[str, Tensor]:
    match variable:
        case (str(name), value) if isinstance(tensor := as_array(value), Tensor):
            return f"{scope}/{name}", tensor
    raise RegraftError(f"a variable of {scope} is not a name and an array", f"the file is damaged: {AGAIN}")


FORMAT = Format(
    "stylegan",
    reader=Reader("StyleGAN", matches, read, kernels=None, keeps_order=False, suffixes=(), find_models=None),
    graphs=None,
    writer=None,
)
