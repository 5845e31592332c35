"""Use generated modules as someone who trains them would: FOLDER. Prints what was seen, as JSON."""

import importlib.util
import json
import runpy
import sys
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import save_file

FOLDER = Path(sys.argv[1])
torch.manual_seed(0)
torch.set_num_threads(1)


def opened(name):
    """TorchScript finds a class's source through `sys.modules`."""
    spec = importlib.util.spec_from_file_location(name, FOLDER / f"{name}.py")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    given = np.load(FOLDER / f"{name}.in.npz")
    feeds = {key: torch.from_numpy(given[f"arr_{n}"]) for n, key in enumerate(given["names"].tolist())}
    return module.load(), [feeds[key] for key in module.INPUTS]


def first(results):
    return results[0] if isinstance(results, tuple) else results


def observe(name):
    net, inputs = opened(name)
    y = first(net(*inputs))
    (y * torch.randn_like(y)).sum().backward()
    seen = {
        "parameters": [key for key, _ in net.named_parameters()],
        "no gradient": [key for key, p in net.named_parameters() if p.grad is None or not p.grad.any()],
        "repeats": torch.equal(first(net(*inputs)), y),
    }
    doubled = first(net.double()(*(x.double() if x.is_floating_point() else x for x in inputs)))
    seen["double"] = [str(doubled.dtype), (doubled - y).abs().max().item()]
    seen["device"] = str(first(net.float().to("meta")(*(x.to("meta") for x in inputs))).device)
    return seen


def modes():
    net, (x,) = opened("digits")
    still, before = net(x), net.bn1.running_mean.clone()
    kept = torch.equal(net.bn1.running_mean, before)
    net.train()
    return {
        "eval keeps statistics": kept,
        "train differs from eval": not torch.allclose(net(x), still),
        "train drops out": not torch.equal(net(x), net(x)),
        "train moves statistics": not torch.equal(net.bn1.running_mean, before),
    }


def exported(name):
    """The largest difference, at a batch size that the export never saw."""
    net, (x,) = opened(name)
    program = torch.export.export(net, (x,), dynamic_shapes=[{0: torch.export.Dim("batch", max=1024)}])
    more = torch.cat([x, x.flip(-1)])
    return (program.module()(more) - net(more)).abs().max().item()


def fine_tuning():
    """A new head tells images from their mirror images."""
    net, (x,) = opened("digits")
    net.fc2 = torch.nn.Linear(net.fc2.in_features, 2)
    x, labels = torch.cat([x, x.flip(-1)]), torch.arange(2).repeat_interleave(len(x))
    optimiser, losses = torch.optim.Adam(net.train().parameters(), 2e-3), []
    for _ in range(40):
        loss = F.nll_loss(net(x).log(), labels)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    return losses


def reloaded(name, head, replacement):
    """Whether a network with another head is saved and loaded as it is, and the error if a tensor is left out."""
    (net, inputs), path = opened(name), FOLDER / "tuned.safetensors"
    load = runpy.run_path(str(FOLDER / f"{name}.py"))["load"]
    setattr(net, head, replacement or getattr(net, head))
    save_file(net.state_dict(), path)
    again = load(path)
    same = torch.equal(again(*inputs), net(*inputs)) and len([*again.parameters()]) == len([*net.parameters()])
    save_file({key: x for key, x in net.state_dict().items() if key != f"{head}.weight"}, path)
    try:
        load(path)
    except KeyError as error:
        return [same, error.args[0]]


def with_state():
    """For each tool, its largest error in three calls, or what it raises."""
    tools = {
        "script": lambda net, inputs: torch.jit.script(net),
        "export": lambda net, inputs: torch.export.export(net, inputs).module(),
        "fx": lambda net, inputs: torch.fx.symbolic_trace(net),
        "trace": torch.jit.trace,
        "onnx": lambda net, inputs: torch.onnx.export(net, inputs, FOLDER / "state.onnx", dynamo=False),
    }
    seen = {}
    for title, tool in tools.items():
        net, inputs = opened("state/net")
        try:
            made = tool(opened("state/net")[0], tuple(inputs))
            seen[title] = max((first(made(*inputs)) - first(net(*inputs))).abs().max().item() for _ in range(3))
        except RuntimeError as error:
            seen[title] = str(error)
    return seen


def out_of_range():
    try:
        opened("indices/net")[0](torch.zeros(3), torch.tensor([3]))
    except RuntimeError as error:
        return str(error)


def wrong_size():
    try:
        opened("digits")[0](torch.zeros(1, 1, 29, 28))  # its pooling would hide the extra row
    except ValueError as error:
        return str(error)


report = {path.stem: observe(path.stem) for path in FOLDER.glob("*.py")}
report.update({"modes": modes(), "losses": fine_tuning(), "wrong size": wrong_size()})
report.update({"state": with_state(), "out of range": out_of_range()})
report["exported"] = [exported(name) for name in ("digits", "residual_network", "same_padding")]
report["reloaded"] = {
    "dense": reloaded("digits", "fc2", torch.nn.Linear(48, 2)),
    "convolution": reloaded("shared_weights", "second", torch.nn.Conv2d(2, 5, 3, 2)),
    "still tied": reloaded("tied_head", "head", None),
    "no longer tied": reloaded("tied_head", "head", torch.nn.Linear(4, 9)),
}
print(json.dumps(report))
