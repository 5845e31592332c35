"""From a graph to the classes of a module, and the tensors that they load."""

import functools
from collections import defaultdict
from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from regraft.core.errors import RegraftError, some
from regraft.core.op_tables import import_modules
from regraft.core.tensor import Tensor
from regraft.core.text import counted
from regraft.formats.torch_source import blocks, naming, simplification
from regraft.formats.torch_source.members import Constructor, Member, ModuleClass, Stored, members_in
from regraft.formats.torch_source.recurrences import join_cells
from regraft.formats.torch_source.syntax import ANCHOR, Expr, Statement, Symbol, Var, expr, flattened, name, torch, walk
from regraft.formats.torch_source.translator import Translator
from regraft.formats.torch_source.value_facts import holds
from regraft.graph.common import Graph, Value, default_of, shape_of

import_modules(f"{__package__}.ops")
import_modules(f"{__package__}.idioms")


@dataclass(frozen=True)
class GeneratedModule:
    """`classes` end with the whole network's."""

    classes: list[ModuleClass]
    state: dict[str, Tensor]


def translate(graph: Graph) -> ModuleClass:
    """The network as one flat class. Every op that has no PyTorch form is listed at once."""
    join_cells(graph)
    main = graph.model.graph
    t = Translator(main)
    for value, var in t.inputs.items():
        var.public = True
        if (shape := shape_of(value)) and var.holds != "list":
            t.body.append(Statement("do", (), name("check_shape")(var, shape)))
    states = {x.name: _recall(t, x, start) for x in main.inputs if (start := default_of(x)) is not None}
    t.translate(main)
    if t.refusals:
        lines = [
            f"{op} ({', '.join(some(dict.fromkeys(layers), 2))}): {why}" for (op, why), layers in t.refusals.items()
        ]
        raise RegraftError(
            f"{counted(len(lines), 'kind')} of op cannot be written as PyTorch source",
            *some(lines, 40),
            "cut the graph before them with --fetch, or convert to .onnx",
        )
    outputs = {value.name or "": value for value in main.outputs}
    for state, carrier in graph.state.items():
        t.body.append(Statement("do", (), states[state].attribute("keep")(t(outputs[carrier]))))
    returned = [value for value in main.outputs if value.name not in graph.state.values()]
    results = tuple(t(value) for value in returned)
    for value, result in zip(returned, results, strict=True):
        if isinstance(result, Var) and not result.public and results[1:]:
            result.hint, result.public = value.name or "", True
    t.body.append(Statement("return", (), expr(results) if results[1:] else results[0]))
    simplification.drop_unused(t.body)
    title = Symbol("name", "")
    title.text = "Net"
    return ModuleClass(title, list(t.inputs.values()), t.body, t.anchor)


def _recall(t: Translator, x: Value, start: Tensor) -> Member:
    """Read a state into a variable of its own, before anything replaces it."""
    made = Constructor.of(name("State"), {"dtype": torch.float32}, shape=start.shape, dtype=t.dtype(x))
    member = Member(x.name or "", "state", made, {"start": Stored(start)})
    t.terms[x] = var = Var(x.name or "", holds(x), mutable=True)
    t.body.append(Statement("assign", (var,), member()))
    return member


def arrange(net: ModuleClass) -> GeneratedModule:
    """Fold the repeats of a flat class, and name everything."""
    ties = _ties(members_in(net.body))
    states = {member for member in members_in(net.body) if member.kind == "state"}
    heads = _heads(net.body)
    classes = [*blocks.fold_repeats(net, {member for tie in ties for member, _ in tie} | states), net]
    members = members_in(net.body)
    naming.name_members(members)
    paths = dict(inner for member in members for inner in member.within(member.text))

    def path(member: Member, key: str) -> str:
        return f"{paths[member]}.{key}" if key else paths[member]

    net.ties = [(path(*copy), path(*tie[0])) for tie in ties for copy in tie[1:]]
    net.heads = [paths[member] for member in paths if member in heads]
    state = {path(member, key): stored.tensor for member in paths for key, stored in member.tensors.items()}
    if net.anchor is not None and net.anchor not in net.inputs:
        _anchor_to_weight(net, state)
    for module in classes:
        simplification.tidy(module)
    return GeneratedModule(classes, state)


def _anchor_to_weight(net: ModuleClass, state: dict[str, Tensor]) -> None:
    """With no float input to follow, new tensors take the dtype and the device of a weight."""
    if isinstance(net.anchor, Var) and any(ANCHOR in walk(statement.value) for statement in flattened(net.body)):
        path = next((key.split(".") for key, tensor in state.items() if tensor.dtype == np.float32), None)
        weight = torch.empty(0) if path is None else functools.reduce(Expr.attribute, path, name("self"))
        for statement in net.body:
            statement.rewrite({ANCHOR: net.anchor})
        checks = list(takewhile(lambda statement: statement.form == "do", net.body))
        net.body.insert(len(checks), Statement("assign", (net.anchor,), weight))


def _ties(members: list[Member]) -> list[list[tuple[Member, str]]]:
    """The groups of places that hold one weight of the source, and so must be trained as one."""
    places = defaultdict(list)
    for member in members:
        for key, stored in member.tensors.items():
            if stored.part is not None:
                places[stored.part, stored.tensor.shape].append((member, key))

    def values(member: Member, key: str) -> np.ndarray:
        return member.tensors[key].tensor.numpy()

    shared = [group for group in places.values() if group[1:]]
    equal = ([first, *(p for p in rest if np.array_equal(values(*p), values(*first)))] for first, *rest in shared)
    return [group for group in equal if group[1:]]


def _heads(body: list[Statement]) -> set[Member]:
    """The dense layers and convolutions that no other layer with weights follows on the way to a result."""
    heads, wanted = set[Member](), set[Var]()
    for statement in reversed(list(flattened(body))):
        if statement.form != "return" and wanted.isdisjoint(statement.targets):
            continue
        layers = [m for m in members_in([statement]) if m.tensors and m.kind not in ("parameter", "buffer", "prelu")]
        heads.update(m for m in layers if m.kind in ("fc", "conv", "deconv") and not _is_grouped(m))
        wanted.update(() if layers else (var for var in statement.reads() if var.holds != "number"))
    return heads


def _is_grouped(layer: Member) -> bool:
    return any(given.name == "groups" and given.value != given.default for given in layer.constructor.arguments)
