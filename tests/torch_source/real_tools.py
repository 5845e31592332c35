"""Put generated modules through PyTorch's own tools: FOLDER TOOL=PATTERN... Writes each error to tools.json."""

import importlib.util
import json
import sys
import warnings
from pathlib import Path

import numpy as np
import onnxruntime
import torch

warnings.simplefilter("ignore")
torch.set_num_threads(1)


def opened(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    given = np.load(path.with_suffix(".in.npz"))
    feeds = {name: torch.from_numpy(given[f"arr_{n}"]) for n, name in enumerate(given["names"].tolist())}
    return module.load(), tuple(feeds[name] for name in module.INPUTS)


def through_onnx(net, inputs, dynamo):
    path, names = str(Path(sys.argv[1], "back.onnx")), [f"in{n}" for n in range(len(inputs))]
    torch.onnx.export(net, inputs, path, input_names=names, dynamo=dynamo, verbose=False)
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = onnxruntime.InferenceSession(path, options)
    return tuple(session.run(None, {x.name: inputs[names.index(x.name)].numpy() for x in session.get_inputs()}))


TOOLS = {
    "fx": lambda net, inputs: torch.fx.symbolic_trace(net)(*inputs),
    "script": lambda net, inputs: torch.jit.script(net)(*inputs),
    "export": lambda net, inputs: torch.export.export(net, inputs).module()(*inputs),
    "traced_onnx": lambda net, inputs: through_onnx(net, inputs, dynamo=False),
    "onnx": lambda net, inputs: through_onnx(net, inputs, dynamo=True),
}


def arrays(results):
    return [np.asarray(torch.as_tensor(y).detach()) for y in (results if isinstance(results, tuple) else [results])]


def check(path, tool):
    net, inputs = opened(path)
    want = arrays(net(*inputs))
    for ours, theirs in zip(arrays(TOOLS[tool](opened(path)[0], inputs)), want, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-4, strict=True)


report = {}
for tool, pattern in (argument.split("=") for argument in sys.argv[2:]):
    for path in sorted(Path(sys.argv[1]).glob(f"{pattern}.py")):
        try:
            check(path, tool)
            report[f"{tool} {path.stem}"] = None
        except Exception as error:
            report[f"{tool} {path.stem}"] = f"{type(error).__name__}: {error}"
Path(sys.argv[1], "tools.json").write_text(json.dumps(report), "utf-8")
