"""Spell expressions and statements as ruff's formatter would, at its default settings.

Only plain calls and lists are broken over lines, since there the formatter's choice is certain. Any other line that is
too long tells the formatter to leave it alone.
"""

from collections.abc import Iterator, Sequence

from regraft.formats.torch_source.syntax import NONE, Expr, Statement, walk

WIDTH = 88
INDENT = "    "

_LEVELS = ["not", "< <= > >= == !=", "|", "^", "&", "<< >>", "+ -", "* / // % @"]
_BINDING = {symbol: level for level, symbols in enumerate(_LEVELS) for symbol in symbols.split()}
_COMPARISON, _SIGN, _ATOM = _BINDING["=="], len(_LEVELS), len(_LEVELS) + 1


def text(tree: Expr) -> str:
    """On one line."""
    parts = tree.parts
    match tree.form:
        case "string":
            return quoted(tree.text)
        case "member":
            return f"self.{tree.text}"
        case "attribute":
            return f"{_operand(parts[0], _ATOM)}.{tree.text}"
        case "keyword":
            return f"{tree.text}={text(parts[0])}"
        case "star":
            return f"*{_operand(parts[0], _ATOM)}"
        case "call":
            return f"{_operand(parts[0], _ATOM)}({_joined(parts[1:])})"
        case "index":
            return f"{_operand(parts[0], _ATOM)}[{_joined(parts[1:])}]"
        case "list":
            return f"[{_joined(parts)}]"
        case "tuple":
            return f"({_joined(parts)}{',' * (len(parts) == 1)})"
        case "slice":
            return _slice(*parts)
        case "choice":
            return "{} if {} else {}".format(*(_operand(part, 0) for part in parts))
        case "unary":
            return ("not " if tree.text == "not" else tree.text) + _operand(parts[0], _ATOM)
        case "binary":
            level = _binding(tree)
            left = _operand(parts[0], level + (level == _COMPARISON))
            return f"{left} {tree.text} {_operand(parts[1], level + 1)}"
    return tree.text


def quoted(string: str) -> str:
    """In ASCII, so that nothing in it can hide or reorder the code around it."""
    quote = "'" if string.count('"') > string.count("'") else '"'
    return quote + string.encode("unicode_escape").decode().replace(quote, "\\" + quote) + quote


def _joined(parts: Sequence[Expr]) -> str:
    return ", ".join(map(text, parts))


def _binding(tree: Expr) -> int:
    if tree.form == "binary" or (tree.form, tree.text) == ("unary", "not"):
        return _BINDING[tree.text]
    return {"unary": _SIGN, "choice": -1}.get(tree.form, _ATOM)


def _operand(tree: Expr, least: int) -> str:
    return text(tree) if _binding(tree) >= least else f"({text(tree)})"


def _slice(*bounds: Expr) -> str:
    simple = all(leaf.form in ("name", "number", "unary", "variable") for bound in bounds for leaf in walk(bound))
    start, stop, step = ("" if bound == NONE else text(bound) for bound in bounds)
    words = [start, ":", stop, *([":", step] if step else [])]
    return "".join(words) if simple else " ".join(filter(None, words)).replace(": :", "::")


def lines(prefix: str, tree: Expr, depth: int, suffix: str = "") -> list[str]:
    """`prefix`, the expression and `suffix`, as one statement."""
    margin = INDENT * depth
    return _broken(margin, prefix, tree, suffix) or [f"{margin}{prefix}{text(tree)}{suffix}  # fmt: skip"]


def fits(prefix: str, tree: Expr, depth: int) -> bool:
    return _broken(INDENT * depth, prefix, tree, "") is not None


def _broken(margin: str, prefix: str, tree: Expr, suffix: str) -> list[str] | None:
    line = f"{margin}{prefix}{text(tree)}{suffix}"
    if len(line) <= WIDTH or (suffix == "," and not tree.parts):
        return [line]
    if tree.form == "keyword":
        return _broken(margin, f"{tree.text}=", tree.parts[0], suffix)
    if tree.form == "call" and all(len(part.parts) <= 1 for part in walk(tree.parts[0])):
        opening, items, closing = f"{text(tree.parts[0])}(", tree.parts[1:], ")"
    elif tree.form in ("list", "tuple"):
        opening, items, closing = text(tree)[0], tree.parts, text(tree)[-1]
    else:
        return None
    first, last, inner = f"{margin}{prefix}{opening}", f"{margin}{closing}{suffix}", margin + INDENT
    if len(first) > WIDTH or not items:
        return None
    if tree.form == "call" and len(inner + _joined(items)) <= WIDTH:
        return [first, inner + _joined(items), last]
    each = [_broken(inner, "", item, ",") for item in items]
    return None if None in each else [first, *(line for item in each for line in item or ()), last]


def lead(statement: Statement) -> str:
    """What stands before the statement's value."""
    targets = ", ".join(target.text for target in statement.targets)
    match statement.form:
        case "assign" | "start":
            return f"{targets} = "
        case "unpack":
            return f"({targets},) = " if len(statement.targets) == 1 else f"{targets} = "
        case "for":
            return f"for {targets} in "
        case "do" | "append":
            return ""
    return f"{statement.form} "


def body_lines(body: Sequence[Statement], depth: int) -> Iterator[str]:
    for statement in body:
        value, bare = statement.value, f"{INDENT * depth}return {text(statement.value)[1:-1]}"
        if statement.form == "return" and value.form == "tuple" and len(bare) <= WIDTH:
            yield bare
        else:
            yield from lines(lead(statement), value, depth, ":" if statement.bodies else "")
        for index, inner in enumerate(statement.bodies):
            if index:
                yield f"{INDENT * depth}else:"
            yield from body_lines(inner, depth + 1)
