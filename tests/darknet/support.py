from functools import cache
from pathlib import Path

import numpy as np

from tests.darknet.fixtures.nets import NETS, TREE, cfg


@cache
def answers():
    with np.load(Path(__file__).parent / "fixtures" / "answers.npz") as stored:
        return dict(stored)


def files(name):
    net = NETS[name]
    made = {"net.cfg": cfg(net.given, net.text).encode(), "net.weights": answers()[f"{name}/weights"].tobytes()}
    return made | ({"net.tree": TREE.encode()} if "tree=" in net.text else {})


def write(folder, name):
    folder.mkdir(parents=True, exist_ok=True)
    for file, data in files(name).items():
        (folder / file).write_bytes(data)
    return folder / "net.cfg", folder / "net.weights"


def assert_close(got, want):
    np.testing.assert_allclose(got, want, rtol=1e-4, atol=2e-5, strict=True)
