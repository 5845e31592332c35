"""Run every generated NAME.py in a folder on the inputs in NAME.in.npz. Writes NAME.out.npz, or NAME.error."""

import runpy
import sys
import traceback
from pathlib import Path

import numpy as np
import torch

sys.modules["regraft"] = None  # generated code must do without it
torch.set_num_threads(1)

for source in sorted(Path(sys.argv[1]).glob("*.py")):
    try:
        module, given = runpy.run_path(str(source)), np.load(source.with_suffix(".in.npz"))
        feeds = {name: torch.from_numpy(given[f"arr_{n}"]) for n, name in enumerate(given["names"].tolist())}
        with torch.no_grad():
            results = module["load"]()(*(feeds[name] for name in module["INPUTS"]))
        results = results if isinstance(results, tuple) else [results]
        np.savez(source.with_suffix(".out.npz"), *(result.detach().numpy() for result in results))
    except Exception:
        source.with_suffix(".error").write_text(traceback.format_exc(), "utf-8")
