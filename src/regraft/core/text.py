"""How names, shapes and sizes are spelt in messages and tables."""

from collections.abc import Sequence


def printable(text: str) -> str:
    """Escape what a terminal would act on, so that a name from a model stays text."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def escaped(text: str) -> str:
    """JSON, pickles and Python literals can spell half of a surrogate pair, which no file or terminal can take."""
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
