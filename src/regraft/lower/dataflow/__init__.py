"""Lower a graph in the manner of TensorFlow 1, for any table of ops.

    needed = prune(nodes, outputs, given, pins)        # builds nothing, so a survey can judge `needed.nodes`
    values = walk(g, needed, given, apply, writes)     # calls apply(node, inputs) for each ordinary node

These ops are understood here, under these names, and never reach `apply`: Identity, Switch, _SwitchN, Merge, Enter
(with the attribute `frame_name`), Exit, NextIteration and LoopCond. `Const` reaches it, but its attribute `value` is
also read here, to tell which branches are dead.

Nothing recurses along edges, so a graph may be of any depth. Only the nesting of branches and loops is limited.
"""

from regraft.lower.dataflow.pruning import Pruned, prune
from regraft.lower.dataflow.schedule import Write
from regraft.lower.dataflow.tracer import STRUCTURAL
from regraft.lower.dataflow.walker import walk, walk_in_order

__all__ = ["STRUCTURAL", "Pruned", "Write", "prune", "walk", "walk_in_order"]
