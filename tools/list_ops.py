"""Write docs/reference/ops.md from the registries: `python -m tools.list_ops`."""

import textwrap
from pathlib import Path

from regraft import formats

PAGE = Path(__file__).resolve().parent.parent / "docs/reference/ops.md"

INTRODUCTION = """\
# Supported ops

<!-- Written by `python -m tools.list_ops`. -->

A model may hold other ops, as long as the outputs that you ask for do not need them. `regraft inspect` names each op
that stops a model, and how to cut the graph around it. An op with a setting that regraft does not handle is refused.
[Numerics](numerics.md) lists where results can differ from the framework's.
"""


def section(title, names):
    listed = ", ".join(f"`{name}`" for name in sorted(names, key=lambda name: (name.lower(), name)))
    return f"\n## {title} ({len(names)})\n\n{textwrap.fill(listed, 120, break_on_hyphens=False)}\n"


def page():
    sections = [
        section(f"{record.reader.title} {name.rpartition('_')[2]}s", record.graphs.front_end().op_names())
        for record in formats.records()
        for name in (record.graphs.decorators if record.graphs else ())
    ]
    return INTRODUCTION + "".join(sorted(sections))


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8", newline="\n")
