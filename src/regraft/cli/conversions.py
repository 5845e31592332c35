"""The report of `convert` and `inflate`."""

from collections.abc import Iterator

from regraft.api.conversion import Conversion
from regraft.core.dtypes import dtype_name
from regraft.core.text import bytes_text, counted, shape_text, table
from regraft.recipe.account import Account


def report_conversion(result: Conversion) -> Iterator[str]:
    if result.account and not result.files:
        yield from _moves(result.account)
    for path in result.files:
        yield f"wrote {path} ({bytes_text(path.stat().st_size)})"
    yield f"{result.format}, {counted(result.tensors, 'tensor')}{'' if result.files else '; nothing was written'}"
    yield from table(
        None,
        [
            [side, name, "" if spec.dtype is None else dtype_name(spec.dtype), shape_text(spec.shape)]
            for side, specs in (("input", result.inputs), ("output", result.outputs))
            for name, spec in specs.items()
        ],
    )
    for name, carrier in result.state.items():
        yield f"state: feed {carrier} to {name} in the next call"
    if result.account:
        yield result.account.counts


def _moves(account: Account) -> list[str]:
    rows = [
        [
            " + ".join(move.sources) or "-",
            " + ".join(map(shape_text, move.source_shapes)),
            f"fresh: {move.transform}" if move.kind == "fresh" else move.transform or "copy",
            move.target,
            shape_text(move.shape),
        ]
        for move in account.moves
    ]
    rows += [[name, "", "drop", "-", ""] for name in account.dropped]
    return [*table(["source", "shape", "transform", "target", "shape"], rows), ""]
