"""Run in the `torch` oracle: port each case, judge the file by running both modules, and print the results as JSON."""

import io
import json
import re
import shlex
import shutil
import sys
import traceback
import zipfile
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import torch
import twins
from torch import nn
from twins import IMAGES, TOKENS, Net, conv, decoder, dense, head

import regraft
from regraft.cli.main import group

ROOT = Path(__file__).parent.parent.parent
CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def draw(words, *shape):
    return torch.randn(shape) if words is None else torch.randint(words, shape)


def trained(module):
    """No weight keeps a value with which it would do nothing."""
    for name, tensor in module.state_dict().items():
        if tensor.ndim == 1:
            tensor.uniform_(0.5, 1.5) if "var" in name or "weight" in name else tensor.normal_(0, 0.3)
    return module.eval()


def gap(want, got):
    want, got = (torch.cat([x.flatten() for x in y]) if isinstance(y, tuple) else y for y in (want, got))
    return float((got[..., : want.shape[-1]] - want).abs().max() / want.abs().max())


def ported(source, into, spec, fresh, prepare=lambda x: x, **options):
    """`fresh` is a target that has never seen `port`, and any mistake is mended in it."""
    words, batch, *sizes = spec
    torch.save(trained(source).state_dict(), "source.pt")
    torch.save(fresh.state_dict(), "fresh.pt")
    result = regraft.port(source, into=into, input=draw(*spec), output="out.pt", save_recipe="port.toml", **options)
    regraft.convert("source.pt", recipe="port.toml", like="fresh.pt", output="again.pt")
    written, again = torch.load("out.pt"), torch.load("again.pt")
    fresh.eval().load_state_dict(written, strict=True)
    x = draw(words, batch + 1, *sizes)
    with torch.no_grad():
        error = gap(source(x), fresh(prepare(x.to(next(fresh.parameters()).dtype) if words is None else x)))
    return result.to_dict() | {
        "error": error,
        "truth": bool(result),
        "loaded": all(torch.equal(x, written[name]) for name, x in into.state_dict().items()),
        "repeatable": all(torch.equal(x, again[name]) for name, x in written.items()),
        "text": Path("port.toml").read_text("utf-8"),
        "summary": str(result),
    }


for _name, _make in twins.PAIRS.items():
    CASES[_name] = lambda make=_make: ported(*make(), make()[1])


@case
def no_mask():
    right = twins.separate(twins.rotate_halves)
    wrong = decoder(twins.separate(twins.rotate_halves, causal=False))
    return ported(decoder(twins.fused(twins.by_head, twins.rotate_pairs)), wrong, TOKENS, decoder(right))


def stack(stride=(2, 1), eps=1e-3, curve=nn.ReLU):
    layers = [conv(3, stride=stride[0]), nn.BatchNorm2d(6, eps), curve(), conv(stride=stride[1]), nn.ReLU(), conv()]
    return nn.Sequential(*layers, head())


@case
def misplaced_stride():
    return ported(stack(), stack(stride=(1, 2)), IMAGES, stack())


@case
def two_mistakes():
    return ported(stack(eps=0.1), stack(curve=nn.Tanh), IMAGES, stack(eps=0.1))


@case
def a_norm_after_the_activation():
    def net(order):
        def forward(m, x):
            first, second = [m.norm, torch.tanh][::order]
            return m.head(second(first(m.conv(x))))

        return Net(forward, conv=conv(3), norm=nn.BatchNorm2d(6), head=head())

    return ported(net(1), net(-1), IMAGES, net(1))


@case
def wrong_activation_before_a_flatten():
    source, target, spec = twins.flatten_order()
    target.function = lambda m, x: m.out(m.conv(x).tanh().flatten(1))
    return ported(source, target, spec, twins.flatten_order()[1])


@case
def a_gate_with_no_activation():
    def block(curve):
        def forward(m, x):
            return x + m.down(m.curve(m.gate(x)) * m.up(x))

        return lambda: Net(forward, gate=dense(), up=dense(), down=dense(), curve=curve)

    return ported(decoder(block(nn.SiLU()), 1), decoder(block(nn.Identity()), 1), TOKENS, decoder(block(nn.SiLU()), 1))


@case
def a_head_for_training():
    def net(name):
        return Net(lambda m, x: m.body(x), body=stack(), **{name: dense(3, 6)})

    return ported(net("aux"), net("extra"), IMAGES, net("extra"))


@case
def an_expert_that_is_never_chosen():
    source = trained(decoder(twins.experts(1)))
    for block in source.blocks:
        block.router.register_forward_hook(lambda _, x, y: y - torch.tensor([0, 0, 1e3, 0]))
    targets = [decoder(twins.experts(-1)) for _ in range(2)]
    for block in (*targets[0].blocks, *targets[1].blocks):
        block.router.register_forward_hook(lambda _, x, y: y - torch.tensor([0, 0, 1e3, 0]))
    return ported(source, targets[0], TOKENS, targets[1])


def inflated(padding, **options):
    def clip(x):
        return x[:, :, None].repeat(1, 1, 7, 1, 1)

    result = ported(twins.cnn(2), twins.cnn(3, padding), IMAGES, twins.cnn(3, padding), clip, **options)
    kernel, flat = (torch.load(name)["body.0.weight"] for name in ("out.pt", "source.pt"))
    return result | {
        "shares": [round(float((frame * flat).sum() / flat.square().sum()), 3) for frame in kernel.unbind(2)]
    }


@case
def a_mistake_in_3d():
    target = twins.cnn(3, 1)
    target.body[4] = nn.LeakyReLU(0.1)
    return ported(twins.cnn(2), target, IMAGES, twins.cnn(3, 1), lambda x: x[:, :, None].repeat(1, 1, 7, 1, 1))


CASES["inflated"] = lambda: inflated(0)
CASES["inflated_with_padding"] = lambda: inflated(1)
CASES["averaged_with_padding"] = lambda: inflated(1, inflate="average")


@case
def caffe_batch_norm_and_scale():
    """The target is written from the demo's prototxt, and the answer is Caffe's own."""
    folder = ROOT / "src" / "regraft" / "demo_model"
    files = folder / "deploy.prototxt", folder / "digits.caffemodel"
    target = twins.digits()
    result = regraft.port(*files, into=target, save_recipe="port.toml")
    answer = np.load(folder / "answer.npz")
    with torch.no_grad():
        error = gap(torch.from_numpy(answer["prob"]), target.eval()(torch.from_numpy(answer["data"])))
    regraft.convert(*files, recipe="port.toml", output="again.pt")
    torch.testing.assert_close(torch.load("again.pt"), dict(target.state_dict()), atol=0, rtol=0)
    return result.to_dict() | {"error": error, "text": Path("port.toml").read_text("utf-8")}


def from_tensorflow(name, target):
    """One of TensorFlow 1's graphs, and its own answer."""
    with zipfile.ZipFile(ROOT / "tests/tensorflow/fixtures/tf1.zip") as archive:
        model, *arrays = (archive.extract(f"{name}/{file}") for file in ("model.pb", "inputs.npz", "expected.npz"))
    inputs, answer = (dict(np.load(path)) for path in arrays)
    result = regraft.port(model, into=target, input=inputs, fetch=list(answer))
    with torch.no_grad():
        got = target.eval()(**{key: torch.from_numpy(x) for key, x in inputs.items()})
    return result.to_dict() | {"error": gap(torch.from_numpy(*answer.values()), got)}


@case
def a_tensorflow_loop():
    target = Net(lambda m, x: m.lstm(x)[0], lstm=nn.LSTM(3, 4, batch_first=True))
    return from_tensorflow("lstm_of_fixed_length", target)


@case
def a_tensorflow_branch():
    class Flagged(nn.Sequential):
        def forward(self, x, training):
            assert not training
            return super().forward(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)

    norms = [nn.BatchNorm2d(3, 1e-3) for _ in range(3)]
    return from_tensorflow("training_flag", Flagged(nn.Conv2d(2, 3, 2), norms[0], nn.Conv2d(3, 3, 2), *norms[1:]))


@case
def guide():
    """Each command of the porting guide with what it printed, after the changes and the programs before it."""
    for example in ("tensorflow-to-pytorch", "two-layers"):
        shutil.copytree(ROOT / "examples" / example, ".", dirs_exist_ok=True)
    sys.path.insert(0, ".")
    commands, net = [], Path("net.py")
    for kind, text in re.findall(
        r"```(\w+)\n(.*?)```", (ROOT / "docs/guides/porting-guide.md").read_text("utf-8"), re.S
    ):
        if kind == "python":
            exec(text, {})
        for old, new in re.findall(r"^-(.*)\n\+(.*)", text, re.M) if kind == "diff" else ():
            assert old in net.read_text()
            net.write_text(net.read_text().replace(old, new))
        for line, shown in re.findall(r"^\$ regraft (.*)\n((?:[^$\n].*\n|\n)*)", text, re.M):
            with redirect_stdout(io.StringIO()) as printed:
                status = group.main(shlex.split(line), standalone_mode=False) or 0
            commands.append({"shown": shown, "printed": printed.getvalue(), "status": status})
    return {"commands": commands, "text": Path("decoder.toml").read_text("utf-8")}


def refusal(*source, **options):
    try:
        regraft.port(*source, output="refused.pt", **options)
    except regraft.RegraftError as error:
        return str(error) if not Path("refused.pt").exists() else "it wrote a file"


@case
def refusals():
    x, source = draw(*IMAGES), stack()
    return {
        "itself": refusal(source, into=source, input=x),
        "function": refusal(source, into=lambda x: x, input=x),
        "no weights": refusal(source, into=nn.ReLU(), input=x),
        "another network": refusal(source, into=nn.Linear(8, 5), input=x),
        "does not run": refusal(source, into=conv(5), input=x),
        "constant": refusal(source, into=stack(), input=x * 0),
        "not 3-D": refusal(source, into=stack(), input=x, inflate="center"),
    }


def run(name):
    torch.manual_seed(0)
    try:
        return CASES[name]()
    except Exception:
        return {"crash": traceback.format_exc()}


if __name__ == "__main__":
    json.dump({name: run(name) for name in sys.argv[1:] or CASES}, sys.stdout)
