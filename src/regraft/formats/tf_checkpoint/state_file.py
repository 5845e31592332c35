"""The file `checkpoint`, by which TensorFlow finds the latest checkpoint of a folder."""

import os

from regraft.core.staging import Stage
from regraft.formats.tf_checkpoint.prefixes import STATE_FILE, named_in_state, prefixes_in


def write_state(stage: Stage) -> list[str]:
    """Only a folder with no other checkpoint gets one. Otherwise training would resume from the copy."""
    state, prefix = stage.target.with_name(STATE_FILE), stage.target.name
    if state.is_file() and named_in_state(state) in (prefix, str(stage.target), str(stage.target.absolute())):
        return []
    if state == stage.target or state.exists() or set(prefixes_in(stage.target.parent)) - {prefix}:
        return ["no state file was written, since the folder is in use: name the new checkpoint by its prefix"]
    quoted = "".join(chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:03o}" for b in os.fsencode(prefix))
    text = f'model_checkpoint_path: "{quoted}"\nall_model_checkpoint_paths: "{quoted}"\n'
    stage.path(STATE_FILE).write_bytes(text.encode())
    return []
