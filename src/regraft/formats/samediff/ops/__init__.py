"""ND4J's ops, a module for each family. Importing this package registers them all.

A custom op's arguments are the attributes `ints`, `floats` and `bools`. The importers and the Java API fill them
differently, and some may come as inputs instead.
"""

from regraft.formats.samediff.ops import (  # noqa: F401
    arithmetic,
    ignored,
    images,
    indexing,
    layers,
    losses,
    recurrent,
    reductions,
    shapes,
    tensor_arrays,
    windows,
)
