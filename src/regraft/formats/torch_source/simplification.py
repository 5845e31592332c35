"""From one statement for each op to the lines that a person would write."""

from collections import Counter

from regraft.formats.torch_source import printing
from regraft.formats.torch_source.members import TAILS, Member, ModuleClass
from regraft.formats.torch_source.syntax import ANCHOR, Expr, Statement, Var, flattened, replaced, walk
from regraft.formats.torch_source.variable_names import find_roles, name_variables

_DEEPEST = 4  # calls within calls
_MINOR = TAILS | {"pool", "lrn"}  # layers that may share a line with another
_SLACK = 3  # names may still grow by a suffix


def drop_unused(body: list[Statement]) -> None:
    """An idiom leaves behind the statements of the ops that it stands for."""
    needed: set[Var] = set()
    live: set[Statement] = set()
    everything = list(flattened(body))[::-1]
    count = -1
    while count != len(live):
        count = len(live)
        for statement in everything:
            wanted = statement.form in ("do", "return") or not needed.isdisjoint(statement.targets)
            if statement not in live and (wanted or any(s in live for inner in statement.bodies for s in inner)):
                live.add(statement)
                needed.update(leaf for leaf in walk(statement.value) if isinstance(leaf, Var))
    for inner in [body, *(inner for statement in everything for inner in statement.bodies)]:
        inner[:] = [statement for statement in inner if statement in live]


def tidy(module: ModuleClass) -> None:
    """Its members must have their names."""
    reads = Counter(var for statement in module.body for var in statement.reads())
    _drop_copies(module.body, reads)
    find_roles(module.body, reads)
    name_variables(module, reads)  # for the widths of lines
    _part(module.body, reads, depth=2)
    _join(module.body, reads, depth=2)
    name_variables(module, reads)
    for statement in module.body:
        statement.rewrite({ANCHOR: module.anchor or ANCHOR})


def _drop_copies(body: list[Statement], reads: Counter[Var]) -> None:
    """A loop's variable can be given its first value where that is made."""
    makers = {var: statement for statement in body for var in statement.targets if statement.form == "assign"}
    for statement in list(body):
        value = statement.value
        is_start = statement.form == "start"
        if is_start and isinstance(value, Var) and value in makers and reads[value] == 1 and not value.mutable:
            makers[value].targets = statement.targets
            body.remove(statement)
        for inner in statement.bodies:
            _drop_copies(inner, reads)


def _part(body: list[Statement], reads: Counter[Var], depth: int) -> None:
    """Give a name to the longest piece of a statement that can be neither kept on a line nor broken."""
    at = 0
    while at < len(body):
        statement, value = body[at], body[at].value
        safe = value.parts[2] if value.form == "choice" else value  # a choice's first arm may fail if it is not chosen
        inner = [piece for piece in walk(safe) if piece.form in ("call", "binary", "index")]
        pieces = [piece for piece in inner if piece is not value and statement.form != "while"]
        if pieces and not printing.fits(printing.lead(statement) + " " * _SLACK, value, depth):
            piece, var = max(pieces, key=lambda piece: len(printing.text(piece))), Var("value", "piece")
            var.text, reads[var] = var.hint, 2  # so that it is not joined again
            statement.value = _without(value, piece, var)
            body.insert(at, Statement("assign", (var,), piece))
            continue
        for nested in statement.bodies:
            _part(nested, reads, depth + 1)
        at += 1


def _without(tree: Expr, piece: Expr, var: Var) -> Expr:
    if tree is piece or not tree.parts:
        return var if tree is piece else tree
    return Expr(tree.form, tree.text, [_without(part, piece, var) for part in tree.parts])


def _join(body: list[Statement], reads: Counter[Var], depth: int) -> None:
    """Put a value that is used once, by the next statement, in the place of its name."""
    joined: list[Statement] = []
    for statement in body:
        while joined and (value := _inlined(joined[-1], statement, reads, depth)) is not None:
            statement.value = value
            joined.pop()
        joined.append(statement)
        for inner in statement.bodies:
            _join(inner, reads, depth + 1)
    body[:] = joined


def _inlined(first: Statement, second: Statement, reads: Counter[Var], depth: int) -> Expr | None:
    if first.form != "assign" or second.form == "while":
        return None
    (var,) = first.targets
    if var.mutable or reads[var] != 1 or var not in walk(second.value):
        return None
    if second.value.form == "tuple" or (_layers(first.value) and second.value.form == "call" and _gathers(second)):
        return None
    if second.value.form == "choice" or second.value.text == "not":  # linters have rules for what may stand in these
        return None
    value = _cancelled(replaced(second.value, {var: first.value}))
    width = len(printing.INDENT * depth + printing.lead(second) + printing.text(value)) + _SLACK
    plain = _layers(value) <= 1 and _nesting(value) <= _DEEPEST
    return value if width <= printing.WIDTH and plain else None


def _cancelled(tree: Expr) -> Expr:
    """Without any method call that the next one undoes, as in `.unsqueeze(1).squeeze(1)`."""
    if not tree.parts:
        return tree
    tree = Expr(tree.form, tree.text, map(_cancelled, tree.parts))
    if tree.form != "call" or tree.parts[0].form != "attribute" or (inner := tree.parts[0].parts[0]).form != "call":
        return tree
    undone = (inner.parts[0].text, tree.parts[0].text) in [("transpose", "transpose"), ("unsqueeze", "squeeze")]
    return inner.parts[0].parts[0] if undone and inner.parts[1:] == tree.parts[1:] else tree


def _gathers(statement: Statement) -> bool:
    """The branches that a concatenation joins read best under a name each."""
    return any(part.form == "list" for part in statement.value.parts)


def _layers(tree: Expr) -> int:
    """How many layers it calls that deserve a line of their own."""
    callees = (part.parts[0] for part in walk(tree) if part.form == "call")
    return sum(isinstance(callee, Member) and callee.kind not in _MINOR for callee in callees)


def _nesting(tree: Expr) -> int:
    return (tree.form == "call") + max(map(_nesting, tree.parts), default=0)
