"""`convert --verify` for weights: read back what was written, and compare it before it is published."""

from regraft import formats
from regraft.comparing.files import tensor_differences
from regraft.comparing.files.value_differences import compare_values, merged
from regraft.core.errors import UNWRITTEN, RegraftError, some
from regraft.core.source import Selection
from regraft.core.staging import Stage
from regraft.core.text import counted
from regraft.core.weights import Weights


def check_weights(weights: Weights, to: str, stage: Stage) -> str:
    """Every tensor must come back with its name, shape, dtype and values, and so must what the format holds besides.

    Returns a note that says so.
    """
    read = staged_weights(stage)
    problems = [f"{name} is missing" for name in weights if name not in read]
    problems += [f"{name} is not the source's" for name in read if name not in weights and name not in read.bookkeeping]
    pairs = tensor_differences.compare(weights, read, [name for name in weights if name in read], 0, 0)
    problems += [f"{pair.name} has other {pair.status.removesuffix('s')}s" for pair in pairs if not pair.agrees]
    problems += _lost_values(weights, to, read)
    if problems:
        raise RegraftError(f"{stage.target}: it does not read back as it was written", *some(problems), UNWRITTEN)
    return f"verified: {counted(len(pairs), 'tensor')} read back unchanged"


def staged_weights(stage: Stage) -> Weights:
    """What has been written, and is not yet published."""
    index = [path for path in stage.files if path.name == f"{stage.target.name}.index.json"]
    return formats.open_model([stage.folder / "new" / (index or [stage.target])[0].name], Selection()).weights


def _lost_values(weights: Weights, to: str, read: Weights) -> list[str]:
    wanted = merged(extras.written_sections() for extras in weights.extras if extras.format == to)
    found = merged(extras.written_sections() for extras in read.extras) if wanted else {}
    pairs = compare_values(wanted, {kind: found.get(kind, {}) for kind in wanted})
    return [f"the {pair.kind} {pair.name} is not the source's" for pair in pairs if pair.a is not None]
