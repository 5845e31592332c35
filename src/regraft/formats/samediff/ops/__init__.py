"""ND4J's ops, a module for each family. Importing this package registers them all.

A custom op's arguments are the attributes `ints`, `floats` and `bools`. The importers and the Java API fill them
differently, and some may come as inputs instead.
"""

from regraft.core.op_tables import import_modules

import_modules(__name__)
