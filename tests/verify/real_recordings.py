"""Record small modules in real PyTorch, and print for each what its trace holds and how well it replays, as JSON."""

import json
import sys
import warnings

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from regraft.core.errors import RegraftError
from regraft.core.request import TensorSpec
from regraft.runtime.recording.module_tracer import ModuleTracer
from regraft.runtime.recording.tensors import to_array
from regraft.runtime.tracing.calls import Arguments, Slot


class Function(nn.Module):
    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, x):
        return self.function(x, *self.parts)


def in_place(x):
    y = x * 2
    row, flat = y[0], y.view(-1)
    early = row + 1
    y[:, 1] = x[:, 0]
    y[1, :, 2:] *= 3
    flat.relu_()
    x.add_(1)
    y.unsqueeze_(0)
    return early, row * 1, y, x


def filled(x):
    out = torch.zeros(2, 4, 5)
    for at in range(4):
        out[:, at] = x[:, at].tanh() + out[:, at - 1]
    out[0, 0] = 7
    return torch.add(out, 1, out=torch.empty(2, 4, 5))


def arithmetic(x):
    mask, count = x > 0, (x < 0.5).sum(-1, keepdim=True)
    return (
        *(1 - x, x.add(x.cos(), alpha=2), x * mask, count / 2, x / (1 + count), x**2, 2**x, x.abs().rsqrt(), x.round()),
        *(torch.where(mask & (x != 1), x, 0.5), x.masked_fill(~mask, -3), x.clamp(max=0.3), x.maximum(x.sin())),
        *(x.mean(), x.var(1), x.std((0, 2), correction=0), x.max(), *x.min(1), x.norm(dim=-1), mask.cumsum(1)),
        *(*x.topk(2), *x.sort(1), x.argmax(-1), x.double(), F.normalize(x), x.type_as(count)),
    )


def activations(x, prelu):
    plain = F.relu, F.relu6, F.gelu, F.silu, F.mish, F.elu, F.selu, F.celu, F.softplus, F.hardswish, F.hardsigmoid
    x = x * 4
    return (
        *(each(x) for each in plain),
        *(F.gelu(x, approximate="tanh"), F.leaky_relu(x, 0.2), F.hardtanh(x), F.glu(x, 1), prelu(x)),
        *(x.softmax(1), x.log_softmax(-1), F.silu(x.clone(), inplace=True)),
    )


def shapes(x):
    index = torch.tensor([2, 0])
    return (
        *(x.permute(2, 0, 1).reshape(5, -1), x.flatten(1), x.flatten(0, 1).t(), x[:, None].squeeze(), x.mT),
        *(x[:, :1].expand(3, -1, 4, -1), x.repeat(2, 1, 1, 2), torch.cat([x, torch.empty(0), x.long()], -1)),
        *(torch.stack(x.unbind(1), -1), *x.split(3, -1), *x.chunk(2, 1), x[:, 1::2, -3:], x.flip(0, 2), x[..., -1]),
        *(x[:, index], x.index_select(2, index), x.gather(1, x.argsort(1)), x.tril(1), x.triu()),
        *(torch.einsum("abc,adc->abd", x, x), torch.baddbmm(x[..., :4], x, x.mT, alpha=0.5)),
    )


def windows(x):
    return (
        *(F.max_pool2d(x, 3, 2, 1), F.max_pool2d(x, 2, ceil_mode=True), F.max_pool1d(x[0], 2, dilation=2)),
        *(F.avg_pool2d(x, 3, 2, 1), F.avg_pool2d(x, (3, 2), 2, 1, True, False), F.avg_pool2d(x, 3, 2, 1, True)),
        *(F.max_pool2d(x, 2, 2, 1, ceil_mode=True), F.adaptive_avg_pool2d(x, 1), F.adaptive_avg_pool2d(x, (3, 5))),
        *(F.adaptive_max_pool2d(x, 1), F.pad(x, (1, 2, 0, -1), value=2), F.pixel_shuffle(x, 2)),
        *(F.pad(x, (1, 2, 3, 0), mode) for mode in ("reflect", "replicate", "circular")),
        *(F.interpolate(x, scale_factor=2, mode=mode) for mode in ("nearest", "bilinear", "bicubic")),
        *(F.interpolate(x, (7, 13), mode="bilinear", align_corners=each) for each in (False, True)),
    )


def attention(x):
    q, k, v = x, x[:, :2].cos(), x[:, :2].sin()
    mask = x[:, :1, :, :9] > 0
    mask[0, 0, 0] = False
    return (
        F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True),
        F.scaled_dot_product_attention(q, q, q, mask, scale=0.3),
        F.scaled_dot_product_attention(q, q, q, x[..., :9]),
    )


def each_part(x, *parts):
    return [part(x) for part in parts]


def encoder():
    layers = nn.TransformerEncoder(nn.TransformerEncoderLayer(10, 2, 12, batch_first=True), 2)
    padding = torch.arange(9) >= torch.tensor([[9], [5]])
    return Function(lambda x, layers: layers(x[:, 0], src_key_padding_mask=padding), layers)


def convolutions():
    return Function(
        each_part,
        nn.Conv2d(4, 6, (3, 2), 2, (1, 0), groups=2),
        nn.Conv2d(4, 3, 2, padding="same", dilation=3, bias=False),
        nn.ConvTranspose2d(4, 3, 3, 2, 1, 1),
        nn.utils.parametrizations.weight_norm(nn.Conv2d(4, 2, 1)),
    )


def norms():
    batch = nn.BatchNorm2d(4, momentum=1), nn.BatchNorm2d(4, affine=False, track_running_stats=False)
    others = nn.InstanceNorm2d(4), nn.GroupNorm(2, 4), nn.LayerNorm((9, 10), 1e-2), nn.RMSNorm(10)
    return Function(each_part, *batch, *others)


def recurrent():
    lstm = nn.LSTM(5, 3, 2, batch_first=True, bidirectional=True)
    return Function(each_part, lstm, nn.GRU(5, 6), nn.RNN(5, 2, bias=False, nonlinearity="relu"))


def packed(x, layer):
    x, _ = layer(nn.utils.rnn.pack_padded_sequence(x, [2, 3], batch_first=True, enforce_sorted=False))
    return nn.utils.rnn.pad_packed_sequence(x, batch_first=True, padding_value=7)[0]


def small():
    layers = nn.Conv2d(4, 3, 3), nn.BatchNorm2d(3), nn.ReLU(inplace=True), nn.Dropout(), nn.Flatten(), nn.Linear(168, 2)
    return nn.Sequential(*layers)


def quantised():
    ao = torch.ao.quantization
    net = nn.Sequential(ao.QuantStub(), *small(), ao.DeQuantStub()).eval()
    net.qconfig = ao.get_default_qconfig()
    net = ao.prepare(ao.fuse_modules(net, [["1", "2", "3"]]))
    net(torch.randn(IMAGE))
    return ao.convert(net)


IMAGE, ROWS = (2, 4, 9, 10), (2, 4, 5)
CASES = {
    "in-place": (lambda: Function(in_place), ROWS),
    "filled": (lambda: Function(filled), ROWS),
    "arithmetic": (lambda: Function(arithmetic), ROWS),
    "activations": (lambda: Function(activations, nn.PReLU(4)), ROWS),
    "shapes": (lambda: Function(shapes), ROWS),
    "windows": (lambda: Function(windows), IMAGE),
    "convolutions": (convolutions, IMAGE),
    "norms": (norms, IMAGE),
    "attention": (lambda: Function(attention), IMAGE),
    "encoder": (encoder, IMAGE),
    "recurrent": (recurrent, ROWS),
    "packed": (lambda: Function(packed, nn.LSTM(5, 3, 2, bidirectional=True)), ROWS),
    "no-twin": (lambda: Function(lambda x: torch.fft.rfft(x.roll(1, 0)).abs().clone().digamma_()), ROWS),
    "numpy": (lambda: Function(lambda x: torch.from_numpy(np.sin((x + 1).numpy())) * 2), ROWS),
    "small": (small, IMAGE),
    "float16": (lambda: small().half(), IMAGE),
    "bfloat16": (lambda: small().bfloat16(), IMAGE),
    "float64": (lambda: small().double(), IMAGE),
    "scripted": (lambda: torch.jit.script(small().eval()), IMAGE),
    "traced": (lambda: torch.jit.trace(small().eval(), torch.randn(IMAGE)), IMAGE),
    "exported": (lambda: torch.export.export(small().eval(), (torch.randn(IMAGE),)).module(), IMAGE),
    "quantised": (quantised, IMAGE),
    "dynamically-quantised": (lambda: torch.ao.quantization.quantize_dynamic(small().eval()), IMAGE),
}


def error(got, want):
    if got.shape != want.shape or got.dtype != want.dtype:
        return 1.0
    got, want = (np.nan_to_num(x.astype(np.complex128), posinf=0, neginf=0) for x in (got, want))
    return float(np.abs(got - want).max(initial=0) / (np.abs(want).max(initial=0) or 1))


def replay_errors(trace):
    """Of each step, run alone on the recorded values of its inputs."""
    for step in trace.graph.steps:
        try:
            results = trace.run(step, step.operands(trace.value))
        except RegraftError as refusal:
            yield f"{step.output}: {refusal.args[-1]}", 1.0
        else:
            yield from ((name, error(array, trace.value(name))) for name, array in results.items())


def described(module, x):
    side = ModuleTracer(module, {"x": TensorSpec()}, Arguments({"x": Slot("x")}))
    trace, outputs = side.trace({"x": x}), side.run({"x": x})
    assert list(outputs) == list(trace.graph.outputs)
    graph = trace.graph
    return {
        "real": max(error(trace.value(name), array) for name, array in outputs.items()),
        "input": error(trace.values["x"], x.astype(trace.values["x"].dtype)),
        "vary": all(name in graph.varying for name in outputs),
        "ops": [step.op for step in graph.steps if step.output in graph.varying],
        "opaque": sorted({step.op for step in graph.steps if step.call}),
        "layers": [graph.labels[step.output].layer for step in graph.steps if step.output in graph.varying],
        "stored": {
            name: error(graph.stored[name].numpy(), to_array(weight))
            for name, weight in module.state_dict().items()
            if name in graph.stored
        },
        "replay": max(replay_errors(trace), key=lambda each: each[1]),
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    found = {}
    for case in sys.argv[1:] or CASES:
        torch.manual_seed(0)
        make, shape = CASES[case]
        module = make()
        if case == "norms":
            module(torch.randn(shape) * 2 + 1)
            for parameter in module.parameters():
                nn.init.normal_(parameter)
        found[case] = described(module, torch.randn(shape).numpy())
    print(json.dumps(found))
