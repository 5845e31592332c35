import numpy as np
import pytest

from regraft.core.dataflow import Node
from regraft.formats.tensorflow.lowering import tensorflow_op
from regraft.graph.builder import Builder


@pytest.fixture
def lowered():
    """The graph of one op. A tuple is the shape of a float32 input, and anything else is a constant."""

    def lower(op, *operands, **attrs):
        g = Builder()
        inputs = [
            g.input(f"x{index}", np.dtype("float32"), x) if isinstance(x, tuple) else g.constant(x)
            for index, x in enumerate(operands)
        ]
        with g.layer("node", op):
            made = tensorflow_op.lowerings[op](g, Node("node", op, attrs=attrs), *inputs)
        return g.finish({"y": made[0] if isinstance(made, list) else made})

    return lower
