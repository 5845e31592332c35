"""Make one LSTM, GRU or RNN op of cells that the source spells out, in a loop or one after another.

That is how TensorFlow has them. The op then becomes `nn.LSTM`, `nn.GRU` or `nn.RNN`, as any other does.
"""

import functools

from regraft.formats.torch_source.recurrences import loops, unrolled
from regraft.formats.torch_source.recurrences.cells import CellFinder
from regraft.graph.common import Graph
from regraft.graph.passes.rewriting import Rule, rewrite


def join_cells(graph: Graph) -> None:
    main = graph.model.graph
    if all(node.op_type != "Tanh" for node in main.all_nodes()):
        return
    finder = CellFinder(main)
    builds = {"Loop": loops.as_layer, "Pad": loops.padded_again}
    rewrite(graph, [Rule((op,), functools.partial(build, finder)) for op, build in builds.items()])
    while (chain := unrolled.first_chain(finder, main)) is not None:
        rewrite(graph, [Rule(("Add", "Mul"), chain.replace)])
        main.sort()  # the layer stands where its first cell did, which may be before its later inputs
