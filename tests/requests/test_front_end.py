"""What a new format gets from the driver."""

import subprocess
import sys
from pathlib import Path

import numpy as np

from regraft import lower
from regraft.core.dataflow import Node, Ref
from regraft.core.request import Request, TensorSpec
from regraft.core.source import Source
from regraft.core.tensor import Tensor
from regraft.core.weights import Weights
from regraft.lower.building import OpByOpFrontEnd
from regraft.lower.registry import Registry
from regraft.runtime.session import Session

FLOAT = np.dtype(np.float32)


def running_total(g, node, x):
    total = g.op("Add", x, g.input("total", FLOAT, (2,), Tensor.of(np.zeros(2, FLOAT))))
    g.state["total"] = total
    return total


class Chain(OpByOpFrontEnd):
    """Its ops have the names of TensorFlow's control flow, which mean nothing here."""

    registry = Registry.of("caffe")

    def __init__(self, source, request):
        super().__init__(source, request)
        self.nodes = {"0": Node("0", "Switch", (Ref("input"),)), "1": Node("1", "Merge", (Ref("0"),), attrs={"by": 3})}
        self.inputs = {Ref("input"): TensorSpec((2,), FLOAT)}
        self.names = {name: Ref(name) for name in ("input", *self.nodes)}

    def likely_outputs(self, fed):
        return {"1": Ref("1")}


def test_a_front_end_needs_only_nodes_inputs_names_and_outputs():
    ops = {"Switch": running_total, "Merge": lambda g, node, x: g.op("Mul", x, node.attr("by"))}
    source = Source("chain", (Path("chain"),), Weights({}))
    graph = lower.build(Chain, source, Request(every=True, plugins={"caffe": ops}))
    got = Session(graph).run({"input": np.array([1, 2], FLOAT), "total": np.array([10, 20], FLOAT)})
    assert {name: y.tolist() for name, y in got.items()} == {"0": [11, 22], "1": [33, 66], "total/next": [11, 22]}
    assert graph.state == {"total": "total/next"}


def test_another_formats_ops_are_reached_without_importing_it():
    code = "from regraft.lower.registry import Registry; print('Conv2D' in Registry.of('tensorflow').table({}))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "True"
