"""Read the equation of an Einsum."""


def subscripts_of(equation: str) -> tuple[list[str], str]:
    """Those of each operand, and those of the result. With no arrow, that has the labels that occur once, sorted."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    if not arrow:
        once = sorted(label for label in left if label.isalpha() and left.count(label) == 1)
        right = ("..." if "..." in left else "") + "".join(once)
    return left.split(","), right


def labels_of(subscripts: str, rank: int) -> list[str]:
    """One label for each axis. Those under an ellipsis are "-1", "-2" and so on from its end, as they broadcast."""
    head, _, tail = subscripts.partition("...")
    return [*head, *map(str, range(len(head) + len(tail) - rank, 0)), *tail]
