"""Pair the symbols and the `.params` files that `batch` has found."""

from collections.abc import Iterator

from regraft.core.file_listing import Group, Listing, Skipped
from regraft.core.file_pairing import paired
from regraft.formats.mxnet.reading import checkpoint_of


def find_models(listing: Listing) -> Iterator[Group | Skipped]:
    """MXNet's own names settle most pairs: `PREFIX-0007.params` belongs to `PREFIX-symbol.json`."""
    files = listing.take(lambda file: file.format == "mxnet" or file.suffix == ".params")
    symbols = [file.path for file in files if file.suffix == ".json"]
    by_checkpoint = {checkpoint_of(path): path for path in symbols}
    used, others = set(), {}
    for path in (file.path for file in files if file.suffix != ".json"):
        if symbol := by_checkpoint.get(checkpoint_of(path)):
            used.add(symbol)
            yield Group(path, (symbol, path), path.stem)
        else:
            others[path] = path.stem
    rest = paired(symbols, others, "symbol", listing.writes_graphs, lambda path: ("deploy" in path.name.lower(),))
    yield from (found for found in rest if found.path not in used)
