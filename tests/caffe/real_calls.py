"""Run net.py on in0.npz and in1.npz in real PyTorch, twice with a reset between, and keep the second results."""

import runpy

import numpy as np
import torch

module = runpy.run_path("net.py")
net = module["load"]()
for _ in range(2):
    net.reset()
    for number in range(2):
        given = np.load(f"in{number}.npz")
        results = net(*(torch.from_numpy(given[name]) for name in module["INPUTS"]))
        np.savez(f"out{number}.npz", **{name: results[i].detach() for i, name in enumerate(module["OUTPUTS"])})
