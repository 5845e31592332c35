"""What an earlier run left under an output's name. Loaders would prefer it to the new files, or mix the two."""

import json
import re
from pathlib import Path

from regraft.core.errors import RegraftError
from regraft.core.staging import Stage
from regraft.wire.shards import INDEX_SUFFIX

PRODUCER = {"producer": "regraft"}


def older_shards(target: Path) -> set[str]:
    """The files that the target's index lists, and that have the names of its shards."""
    homes = _index(target).get("weight_map")
    pattern = re.compile(rf"{re.escape(target.stem)}-\d{{5,}}-of-\d{{5,}}\.safetensors")
    files = homes.values() if isinstance(homes, dict) else ()
    return {file for file in files if isinstance(file, str) and pattern.fullmatch(file)}


def remove_older_shards(stage: Stage) -> None:
    """For an output that is one file. Shards that are its input stay, since that file is loaded before them."""
    index = stage.target.with_name(stage.target.name + INDEX_SUFFIX)
    if not index.is_file() or any(source.exists() and index.samefile(source) for source in stage.inputs):
        return
    if not _index(stage.target).items() >= PRODUCER.items():
        raise RegraftError(
            f"{index}: some loaders would take these shards in place of {stage.target.name}",
            "regraft did not write them: move them away, or choose another name for the output",
        )
    for name in (index.name, *sorted(older_shards(stage.target))):
        stage.remove(name)


def _index(target: Path) -> dict[str, object]:
    try:
        index = json.loads(target.with_name(target.name + INDEX_SUFFIX).read_bytes())
    except (OSError, ValueError, RecursionError):
        return {}
    return index if isinstance(index, dict) else {}
