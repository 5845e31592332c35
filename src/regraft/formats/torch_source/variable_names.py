"""Name the local variables of a `forward`, as a person would: `x = F.relu(x)`, `shortcut`, `branch1`."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from regraft.formats.torch_source import naming
from regraft.formats.torch_source.members import ModuleClass, members_in
from regraft.formats.torch_source.syntax import Expr, Statement, Var, flattened, torch

_LONGEST_NAME = 24


def find_roles(body: list[Statement], reads: Counter[Var]) -> None:
    """Mark the branches of a concatenation, and the shortcut of a residual sum."""
    makers = {statement.targets[0]: statement for statement in body if statement.form == "assign"}

    def chain(end: Expr) -> list[Var]:
        """The variables from a fork to `end`, if a layer is on the way."""
        links, var = [], end
        while isinstance(var, Var) and reads[var] == 1 and var in makers and len(makers[var].reads()) == 1:
            links.append(var)
            (var,) = makers[var].reads()
        return links if members_in(makers[link] for link in links) and isinstance(var, Var) and reads[var] > 1 else []

    def depth(links: list[Var]) -> int:
        return sum(len(member.contents) or 1 for member in members_in(makers[link] for link in links))

    for statement in makers.values():
        value = statement.value
        if value.form == "call" and value.parts[0] == torch.cat and all(chains := [*map(chain, value.parts[1].parts)]):
            for number, links in enumerate(chains, 1):
                for var in links:
                    var.role = f"branch{number}"
        elif value.text == "+" and all(chains := [*map(chain, value.parts)]):
            short, long = sorted(chains, key=depth)
            for var in short if 2 * depth(short) <= depth(long) else ():
                var.role = "shortcut"


def name_variables(module: ModuleClass, reads: Counter[Var]) -> None:
    """`reads` counts the uses of each variable."""
    namer = _Namer(reads)
    assigned = [var for statement in flattened(module.body) for var in statement.targets]
    namer.name_after_source(module.inputs)
    namer.name_after_source(list(dict.fromkeys(var for var in assigned if var.public)))
    namer.name_body(module.body, [var for var in module.inputs if not var.public or var.text == "x"])


class _Namer:
    """A result takes over the name of a value that it is the last to read."""

    def __init__(self, reads: Counter[Var]) -> None:
        self.reads = reads
        self.scope = naming.Scope(naming.GLOBALS)
        self.order: dict[str, int] = {}
        self.named: set[Var] = set()
        self.holds: dict[str, str] = {}
        self.free: set[str] = set()
        self.plain = {"x", "y"}  # names that say nothing, and so may be handed on

    def name_after_source(self, variables: Sequence[Var]) -> None:
        wishes = naming.identifiers(list(map(_hint, variables)), ["value"] * len(variables), _LONGEST_NAME)
        for var, wish in zip(variables, wishes, strict=True):
            self._give(var, self.scope.claim(wish))

    def _give(self, var: Var, name: str) -> None:
        var.text = name
        self.named.add(var)
        self.order.setdefault(name, len(self.order))
        self.holds[name] = var.holds
        self.free.discard(name)

    def name_body(self, body: Sequence[Statement], given: Sequence[Var]) -> None:
        """The names of the `given` variables may be used again too, after their last use."""
        own = {*given, *(var for statement in body for var in statement.targets if not (var.mutable or var.public))}
        last = {var: statement for statement in body for var in statement.reads() if var in own}
        for statement in body:
            ending = {var.text for var in statement.reads() if last.get(var) is statement}
            if not statement.bodies:
                self.free |= ending
            for var in statement.targets:
                if var not in self.named:
                    self._give(var, self._choose(var, ending))
            for inner in statement.bodies:
                self.name_body(inner, ())
            if statement.bodies:
                self.free |= ending

    def _choose(self, var: Var, ending: set[str]) -> str:
        if not self.reads[var]:
            return "_"
        if var.mutable:
            return self.scope.claim(_wish(var))
        if var.role or var.hint:
            wishes: Iterable[str] = _numbered(var.role or _wish(var))
        else:
            heirs = sorted((name for name in ending if name in self.plain), key=self.order.__getitem__)
            fresh = _numbered("mask" if var.holds == "bool" else "index" if "int" in var.holds else "y")
            wishes = itertools.chain(heirs, "xyz" if "float" in var.holds else "", fresh)
        for wish in wishes:
            if wish not in self.scope.taken or (wish in self.free and self.holds[wish] == var.holds):
                break
        self.scope.taken.add(wish)
        self.plain |= set() if var.role or var.hint else {wish}
        return wish


def _numbered(wish: str) -> Iterator[str]:
    yield from () if wish in naming.GLOBALS else (wish,)
    yield from (f"{wish}{'_' * wish[-1].isdigit()}{number}" for number in itertools.count(2))


def _wish(var: Var) -> str:
    return naming.identifier(_hint(var), "value", _LONGEST_NAME)


def _hint(var: Var) -> str:
    return "/".join(naming.path_of(var.hint))
