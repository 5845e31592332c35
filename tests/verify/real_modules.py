"""Verify live PyTorch modules against the sources in FOLDER, and print the verdicts as JSON."""

import json
import sys
from pathlib import Path

import numpy as np
from fixtures import make_torch_ports

import regraft

folder, found = Path(sys.argv[1]), {}
for case in sys.argv[2:]:
    network, *faults = case.split()
    saved = dict(np.load(folder / f"{network}.npz"))
    module = getattr(make_torch_ports, network)(saved, dict(fault.split("=") for fault in faults)).train()
    verdict = regraft.verify(folder / f"{network}.pb", against=module)
    assert all(part.training and not part._forward_hooks for part in module.modules())
    found[case] = verdict.to_dict()
found["generated"] = regraft.convert(folder / "unet.pb", output=folder / "generated.py", verify=True).notes
print(json.dumps(found))
