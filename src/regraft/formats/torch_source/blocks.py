"""Make a class of each block that repeats."""

from collections.abc import Sequence

from regraft.formats.torch_source import naming
from regraft.formats.torch_source.members import REQUIRED, Argument, Constructor, Member, ModuleClass
from regraft.formats.torch_source.repeats import StatementRun, activation_in, best_repeat
from regraft.formats.torch_source.syntax import Expr, Statement, Symbol, Var, expr, name, replaced, walk

_MOST_CLASSES = 24
_TITLES = {"bn": "BN", "gn": "GN", "rms": "RMS", "prelu": "PReLU", "lstm": "LSTM", "gru": "GRU", "rnn": "RNN"}


def fold_repeats(net: ModuleClass, tied: set[Member]) -> list[ModuleClass]:
    """Replace repeats in `net` by calls, and return the new classes, each before those that use it."""
    classes: list[ModuleClass] = []
    titles = naming.Scope([*naming.GLOBALS, net.name.text])
    anchor = net.anchor if isinstance(net.anchor, Var) else None
    while len(classes) < _MOST_CLASSES and (runs := best_repeat(net.body, anchor, tied)):
        classes.append(_fold(net.body, runs, anchor, titles))
    return classes


def _fold(body: list[Statement], runs: Sequence[StatementRun], anchor: Var | None, titles: naming.Scope) -> ModuleClass:
    first = runs[0]
    instances = list(dict.fromkeys(tuple(run.members) for run in runs))
    places, columns = _places(instances)
    hints = naming.name_places(places, instances)
    title = Symbol("name", "")
    title.text = titles.claim(_title(body[first.start : first.stop], first), separator="")
    block = _class_from(body, first, places, title)
    block.anchor = next((var for var in block.inputs if anchor is not None and var.holds == anchor.holds), None)
    block.arguments = list(columns.values())

    made = {}
    for index, (members, hint) in enumerate(zip(instances, hints, strict=True)):
        given = (Argument(formal.name, column[index], formal.default) for column, formal in columns.items())
        made[members] = Member(hint, "block", Constructor(title, tuple(given)), {})
        made[members].contents = dict(zip(places, members, strict=True))
    for run in reversed(runs):
        call = made[tuple(run.members)](*run.inputs)
        body[run.start : run.stop] = [Statement("unpack" if run.results[1:] else "assign", tuple(run.results), call)]
    return block


def _class_from(body: Sequence[Statement], run: StatementRun, places: Sequence[Member], title: Symbol) -> ModuleClass:
    statements = body[run.start : run.stop]
    hints = iter("xyzw")
    own = {var: Var(var.hint if var.holds == "number" else next(hints), var.holds) for var in run.inputs}
    own |= {var: Var(var.hint, var.holds) for statement in statements for var in statement.targets}
    table: dict[Expr, Expr] = dict(zip(run.members, places, strict=True))
    table.update(own.items())
    copies = [Statement(s.form, tuple(own[var] for var in s.targets), replaced(s.value, table)) for s in statements]
    results = tuple(own[var] for var in run.results)
    copies.append(Statement("return", (), expr(results) if results[1:] else results[0]))
    return ModuleClass(title, [own[var] for var in run.inputs], copies, None)


def _places(instances: Sequence[Sequence[Member]]) -> tuple[list[Member], dict[tuple[Expr, ...], Argument]]:
    """The class's own members, and its arguments: one for each way in which the instances differ."""
    rows = [_same_class(members) for members in zip(*instances, strict=True)]
    columns: dict[tuple[Expr, ...], list[Argument]] = {}
    last: tuple[Expr, ...] = ()
    for row in rows:
        for arguments in zip(*(constructor.arguments for constructor in row), strict=True):
            column = tuple(argument.value for argument in arguments)
            last = column if arguments[0].name.startswith("out_") else last
            if len(set(column)) > 1:
                columns.setdefault(column, []).append(arguments[0])
    formals = _formals(columns, last)
    places = []
    for member, row in zip(instances[0], rows, strict=True):
        filled = []
        for arguments in zip(*(constructor.arguments for constructor in row), strict=True):
            formal = formals.get(tuple(argument.value for argument in arguments))
            filled.append(
                arguments[0] if formal is None else Argument(arguments[0].name, formal.value, arguments[0].default)
            )
        places.append(Member(member.hint, member.kind, Constructor(row[0].callee, tuple(filled)), {}))
    return places, dict(sorted(formals.items(), key=lambda item: _position(item[1])))


def _same_class(members: Sequence[Member]) -> list[Constructor]:
    if len({member.constructor.callee for member in members}) == 1:
        return [member.constructor for member in members]
    return [member.general or member.constructor for member in members]


def _position(formal: Argument) -> tuple[bool, bool, bool]:
    is_size = formal.name.endswith(("channels", "features")) or formal.name.startswith("mid_")
    return formal.default != REQUIRED, not is_size, formal.name.startswith("out_")


def _formals(
    columns: dict[tuple[Expr, ...], list[Argument]], last: tuple[Expr, ...]
) -> dict[tuple[Expr, ...], Argument]:
    """Each is named as the layers call it, but only the `last` layer's `out_channels` are the block's own."""
    wishes = {column: _wish([use.name for use in uses]) for column, uses in columns.items()}
    wishes = {column: wish if column == last else wish.replace("out_", "mid_") for column, wish in wishes.items()}
    scope, formals = naming.Scope(naming.GLOBALS), {}
    for column, uses in columns.items():
        chosen = scope.claim(wishes[column])
        formals[column] = Argument(chosen, name(chosen), uses[0].default if uses[0].default in column else REQUIRED)
    return formals


def _wish(uses: Sequence[str]) -> str:
    """A name for an argument that the block hands to these parameters of its layers."""
    if uses[0].startswith("in_") and uses[-1] in ("num_features", "out_channels", "out_features"):
        return uses[0].removeprefix("in_") if uses[0].replace("in_", "out_") in uses else uses[0]
    return "channels" if uses[0] == "num_features" else uses[0].rstrip("_0123456789")


def _title(statements: Sequence[Statement], run: StatementRun) -> str:
    """The usual name for a block of this structure."""
    kinds = [member.kind for member in run.members]
    called = {part.text for statement in statements for part in walk(statement.value) if part.form == "attribute"}
    sums = [statement.value.parts for statement in statements if statement.value.text == "+"]
    if len(statements) <= 4 and not sums and not {"block", "parameter", "buffer"} & set(kinds):
        layers = "".join(_TITLES.get(kind, kind.title()) for kind in kinds)
        return layers + (activation_in(statements[-1]) or "")
    attends = not called.isdisjoint(["softmax", "scaled_dot_product_attention"])
    signs = {
        "TransformerBlock": attends and not {"norm", "rms"}.isdisjoint(kinds),
        "Attention": attends,
        "Cell": {"sigmoid", "tanh"} <= called,
        "ResidualBlock": any(var in parts for parts in sums for var in run.inputs[:1]),
        "BranchedBlock": "cat" in called,
        "ProjectionBlock": bool(sums) and "conv" in kinds,
        "SEBlock": {"sigmoid", "mean"} <= called,
        "Bottleneck": kinds.count("conv") == 3,
    }
    return next((title for title, fits in signs.items() if fits), "Block")
