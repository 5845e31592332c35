"""TensorFlow's checkpoints: V1 and V2 are read, and V2 is written.

A checkpoint is a prefix, not a file. `.meta` files and SavedModels belong to `tensorflow`, which names their prefix.
Optimiser slots are ordinary tensors here; dropping them is a recipe's decision.
"""

from dataclasses import replace
from pathlib import Path

from regraft.core.source import Selection, Source
from regraft.formats.record import Format, Reader, WeightWriter
from regraft.formats.tf_checkpoint.batch_files import find_models
from regraft.formats.tf_checkpoint.prefixes import locate, matches
from regraft.formats.tf_checkpoint.v1 import read_v1
from regraft.formats.tf_checkpoint.v2 import read_v2
from regraft.formats.tf_checkpoint.writer import holds, write


def read(path: Path, selection: Selection) -> Source:
    found = locate(path)
    source = read_v1(found.v1_files) if found.v1_files else read_v2(found.prefix)
    meta = Path(f"{found.prefix}.meta")
    remedy = (
        f"its graph is beside it: give both, as {meta} {found.prefix}"
        if meta.is_file()
        else "give its graph too (a .meta, .pb or .pbtxt file), or export a SavedModel"
    )
    no_network = ("a checkpoint holds weights and no graph", remedy)
    return replace(source, no_network=no_network, facts={**source.facts, "prefix": str(found.prefix)})


FORMAT = Format(
    "tf-checkpoint",
    reader=Reader(
        "TensorFlow", matches, read, kernels="hwio", keeps_order=False, suffixes=(".ckpt",), find_models=find_models
    ),
    graphs=None,
    writer=WeightWriter(suffixes=(".ckpt",), write=write, holds=holds, needs_folder=True),
)
