"""Write docs/ops.md from the registries: `python -m tools.list_ops`."""

import textwrap
from pathlib import Path

import regraft.formats.caffe.lowering
import regraft.formats.samediff.lowering
import regraft.formats.tensorflow.lowering  # noqa: F401 (importing the three fills their registries)
from regraft.formats.tensorflow.lowering.inlining import FUNCTIONAL, RENAMED
from regraft.formats.tensorflow.lowering.input_types import PLACEHOLDERS
from regraft.formats.tensorflow.lowering.variables import VARIABLES
from regraft.lower.dataflow import STRUCTURAL
from regraft.lower.registry import caffe_layer, samediff_op, tensorflow_op

PAGE = Path(__file__).resolve().parent.parent / "docs" / "ops.md"

INTRODUCTION = """\
# Supported ops

<!-- Written by `python -m tools.list_ops`. -->

Only the ops that the wanted outputs need must be here: `regraft inspect` names any that stop a model, with a cut that
avoids them. An attribute value that regraft does not handle is refused. [Numerics](numerics.md) lists where results can
differ from the framework's.
"""


def section(title, names):
    listed = ", ".join(f"`{name}`" for name in sorted(names, key=lambda name: (name.lower(), name)))
    return f"\n## {title} ({len(names)})\n\n{textwrap.fill(listed, 120, break_on_hyphens=False)}\n"


def page():
    walked = {*STRUCTURAL, *FUNCTIONAL, *RENAMED, *PLACEHOLDERS, *VARIABLES}
    return (
        INTRODUCTION
        + section("Caffe layers", caffe_layer.lowerings)
        + section("TensorFlow ops", walked | tensorflow_op.lowerings.keys())
        + section("SameDiff ops", samediff_op.lowerings)
    )


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8", newline="\n")
