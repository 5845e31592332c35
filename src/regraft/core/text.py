"""How names, shapes and sizes are written in messages and tables."""

from collections.abc import Iterable, Sequence


def printable(text: str) -> str:
    """Escape what a terminal would act on, so that a name from a model stays text."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def escaped(text: str) -> str:
    """JSON, pickles and Python literals can hold half of a surrogate pair, which no file or terminal can take."""
    return text.encode(errors="backslashreplace").decode()


def shape_text(shape: Sequence[int | None] | None) -> str:
    """`(?, 3, 224, 224)`, where `?` is a dynamic size."""
    if shape is None:
        return "any shape"
    return f"({', '.join('?' if size is None else str(size) for size in shape)})"


def bytes_text(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if count < 1024 or unit == "GiB":
            break
        count /= 1024
    return f"{count:,.0f} B" if unit == "B" else f"{count:,.1f} {unit}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def table(header: Sequence[str] | None, rows: Iterable[Sequence[object]], right: Sequence[int] = ()) -> list[str]:
    """Columns that are never wrapped or cut, so that any name can be copied. `right` lists those of numbers."""
    cells = [[printable(str(cell)) for cell in row] for row in ([header, *rows] if header else rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    form = "  ".join(f"{{:{'>' if index in right else '<'}{width}}}" for index, width in enumerate(widths))
    return [form.format(*row).rstrip() for row in cells]


def number(value: float | None) -> str:
    return "-" if value is None else f"{value:.5g}"


def shortened(text: str, width: int) -> str:
    """Without its middle if it is too long. The end of a name says more than its start."""
    head = width // 3
    return text if len(text) <= width else f"{text[:head]}...{text[head + 3 - width :]}"
