"""Recipes and match. Whole processes, the median of three, with warm files.

StyleGAN2 has the names and shapes of config-f at 1024, with random values. Each of its recipes is set against
converting the same checkpoint to the same format with no recipe.

The other models are stacks of small residual units, under slim's names and under PyTorch's. The "flat" source has
Keras's automatic names, which follow no pattern, so that its recipe needs a line for each layer.
"""

import numpy as np

import regraft
from benchmarks import measure
from tests.recipes import sources

FOLDER = measure.SCRATCH / "porting"
NORM = {"gamma": "weight", "beta": "bias", "moving_mean": "running_mean", "moving_variance": "running_var"}
RECIPE = """
[[rule]]
from = "block{b}/unit_{u}/conv{n}/"
to = "layer{b}.{u - 1}."
rules = [
  { from = "weights", to = "conv{n}.weight", transpose = [3, 2, 0, 1] },
  { from = "BatchNorm/{p:norm}", to = "bn{n}.{p}" },
]

[tables]
norm = { gamma = "weight", beta = "bias", moving_mean = "running_mean", moving_variance = "running_var" }
"""


def made(name, shapes):
    path = FOLDER / name
    if not any(FOLDER.glob(f"{name}*")):
        np.savez(FOLDER / "staged.npz", **sources.filled(shapes))
        regraft.convert(FOLDER / "staged.npz", output=path)
        (FOLDER / "staged.npz").unlink()
    return path


def stack(style, tensors):
    shapes = {}
    for at in range(tensors // 5):
        block, unit, n = at // 50 + 1, at // 2 % 25, at % 2 + 1
        width = 4 + block % 3
        kernel, norm = {
            "slim": (
                f"block{block}/unit_{unit + 1}/conv{n}/weights",
                f"block{block}/unit_{unit + 1}/conv{n}/BatchNorm/",
            ),
            "flat": (f"conv2d_{at}/kernel", f"batch_normalization_{at}/"),
            "torch": (f"layer{block}.{unit}.conv{n}.weight", f"layer{block}.{unit}.bn{n}."),
        }[style]
        shapes[kernel] = (width, width, 3, 3) if style == "torch" else (3, 3, width, width)
        shapes |= {norm + role: (width,) for role in (NORM.values() if style == "torch" else NORM)}
    return made(f"{style}-{tensors}.{'safetensors' if style == 'torch' else 'ckpt'}", shapes)


def row(job, base, measured, goal):
    return [job, base, measured, f"{measured.seconds / base.seconds:.2f}", goal]


def stylegan2():
    source = made("stylegan2.ckpt", sources.stylegan2([512, 512, 512, 512, 512, 256, 128, 64, 32], 512, 8))
    for output, recipes in [("out.ckpt", ["stylegan2-tf2"]), ("out.pt", ["stylegan2-rosinality", "stylegan2-ada"])]:
        command = ["convert", source, "-o", FOLDER / output]
        plain = measure.regraft(*command)
        for recipe in recipes:
            cost = measure.regraft(*command, "--recipe", recipe)
            yield row(f"`{recipe}`, against no recipe", plain, cost, "at most 1.5, under 200 MiB")


def many_tensors():
    (FOLDER / "stack.toml").write_text(RECIPE)
    flags = ["--recipe", FOLDER / "stack.toml", "-o", FOLDER / "out.safetensors"]
    small, large = (measure.regraft("convert", stack("slim", count), *flags) for count in (5_000, 50_000))
    yield row("a recipe on 50,000 tensors, against 5,000", small, large, "at most 10")


def matching():
    for style in ("slim", "flat"):
        small, large = (
            measure.regraft("match", stack(style, count), "--like", stack("torch", count), "-o", FOLDER / "out.toml")
            for count in (500, 5_000)
        )
        yield row(f"`match` on 5,000 tensors with {style} names, against 500", small, large, "under 10")


if __name__ == "__main__":
    FOLDER.mkdir(parents=True, exist_ok=True)
    measure.table(["job", "baseline", "measured", "ratio", "goal"], [*stylegan2(), *many_tensors(), *matching()])
