"""PyTorch's side of benchmarks/torch_source.py: Caffe|slim NET.py. Prints each network's seconds, by batch size."""

import json
import runpy
import statistics
import sys
import time

import torch
from torch import nn


def normalised(inputs, outputs, size, stride, eps):
    return [nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs, eps)]


class Bottleneck(nn.Module):
    def __init__(self, inputs, width, strides, eps):
        super().__init__()
        stride = max(strides)
        if inputs != 4 * width:
            self.shortcut = nn.Sequential(*normalised(inputs, 4 * width, 1, stride, eps))
        else:
            self.shortcut = nn.MaxPool2d(1, stride) if stride > 1 else nn.Identity()
        self.branch = nn.Sequential(
            *normalised(inputs, width, 1, strides[0], eps),
            nn.ReLU(inplace=True),
            *normalised(width, width, 3, strides[1], eps),
            nn.ReLU(inplace=True),
            *normalised(width, 4 * width, 1, 1, eps),
        )

    def forward(self, x):
        y = self.branch(x)
        y += self.shortcut(x)
        return y.relu_()


def resnet50(caffe):
    """Caffe's halves the image at the start of a stage, and slim's at the end."""
    eps, channels = 1.0 if caffe else 1.001e-5, 64
    layers = [*normalised(3, 64, 7, 2, eps), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, ceil_mode=True)]
    for stage, (depth, width) in enumerate([(3, 64), (4, 128), (6, 256), (3, 512)]):
        for unit in range(depth):
            halves = (unit == 0 and stage > 0) if caffe else (unit == depth - 1 and stage < 3)
            layers.append(Bottleneck(channels, width, (1 + halves, 1) if caffe else (1, 1 + halves), eps))
            channels = 4 * width
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(2048, 1000)).eval()


def seconds(net, x):
    start = time.perf_counter()
    net(x)
    return time.perf_counter() - start


@torch.no_grad()
def main(source, path):
    exported, direct = runpy.run_path(path)["load"](), resnet50(source == "Caffe")
    for theirs, ours in zip(direct.state_dict().values(), exported.state_dict().values()):
        theirs.copy_(ours.reshape(theirs.shape))
    figures = {}
    for batch, repeats in [(1, 101), (8, 15)]:
        x = torch.randn(batch, 3, 224, 224)
        given = x if source == "Caffe" else x.permute(0, 2, 3, 1).contiguous()
        want = direct(x)
        torch.testing.assert_close(exported(given), want, rtol=0, atol=1e-4 * want.abs().max())
        pairs = [(seconds(exported, given), seconds(direct, x)) for _ in range(repeats)]
        figures[batch] = [statistics.median(column) for column in zip(*pairs)]
    print(json.dumps(figures))


main(*sys.argv[1:])
