"""The names and shapes of the two published models that the built-in recipes take, at any width."""

import numpy as np

# For each block: the widths of its 1x1 branch, of its two 3x3 branches before and after, and of its pooling branch.
INCEPTION = {
    "3b": (64, 96, 128, 16, 32, 32),
    "3c": (128, 128, 192, 32, 96, 64),
    "4b": (192, 96, 208, 16, 48, 64),
    "4c": (160, 112, 224, 24, 64, 64),
    "4d": (128, 128, 256, 24, 64, 64),
    "4e": (112, 144, 288, 32, 64, 64),
    "4f": (256, 160, 320, 32, 128, 128),
    "5b": (256, 160, 320, 32, 128, 128),
    "5c": (384, 192, 384, 48, 128, 128),
}


def inception_v1(thinner=8):
    kernels = {"Conv2d_1a_7x7": (7, 7, 3, 64 // thinner), "Conv2d_2b_1x1": (1, 1, 64 // thinner, 64 // thinner)}
    width = 192 // thinner
    kernels["Conv2d_2c_3x3"] = (3, 3, 64 // thinner, width)
    for block, widths in INCEPTION.items():
        a, b, c, d, e, f = (size // thinner for size in widths)
        layers = {
            "Branch_0/Conv2d_0a_1x1": (1, 1, width, a),
            "Branch_1/Conv2d_0a_1x1": (1, 1, width, b),
            "Branch_1/Conv2d_0b_3x3": (3, 3, b, c),
            "Branch_2/Conv2d_0a_1x1": (1, 1, width, d),
            f"Branch_2/Conv2d_0{'a' if block == '5b' else 'b'}_3x3": (3, 3, d, e),
            "Branch_3/Conv2d_0b_1x1": (1, 1, width, f),
        }
        kernels |= {f"Mixed_{block}/{name}": shape for name, shape in layers.items()}
        width = a + c + e + f
    shapes = {"Logits/Conv2d_0c_1x1/weights": (1, 1, width, 11), "Logits/Conv2d_0c_1x1/biases": (11,)}
    for layer, shape in kernels.items():
        shapes[f"{layer}/weights"] = shape
        shapes |= {f"{layer}/BatchNorm/{role}": shape[3:] for role in ("beta", "moving_mean", "moving_variance")}
    return {"global_step": ()} | {f"InceptionV1/{name}": shape for name, shape in shapes.items()}


def stylegan2(widths, latent, depth):
    """`widths` are those at 4x4, 8x8 and so on."""
    shapes = {}
    for root, copy in (("G", ""), ("Gs", "_1")):
        shapes |= {f"{root}/lod": (), f"{root}/dlatent_avg": (latent,)}
        for n in range(depth):
            shapes |= _layer(f"G_mapping{copy}/Dense{n}", latent, latent)
        shapes |= {f"G_synthesis{copy}/{name}": shape for name, shape in _synthesis(widths, latent).items()}
    top = 2 << len(widths)
    shapes |= _layer(f"D/{top}x{top}/FromRGB", 1, 1, 3, widths[-1])
    for at in range(1, len(widths)):
        block, width, lower = f"D/{4 << at}x{4 << at}", widths[at], widths[at - 1]
        shapes |= _layer(f"{block}/Conv0", 3, 3, width, width) | _layer(f"{block}/Conv1_down", 3, 3, width, lower)
        shapes[f"{block}/Skip/weight"] = (1, 1, width, lower)
    width = widths[0]
    shapes |= _layer("D/4x4/Conv", 3, 3, width + 1, width) | _layer("D/4x4/Dense0", 16 * width, width)
    return shapes | _layer("D/Output", width, 1)


def _layer(name, *kernel):
    return {f"{name}/weight": kernel, f"{name}/bias": kernel[-1:]}


def _synthesis(widths, latent):
    shapes = {"4x4/Const/const": (1, widths[0], 4, 4)}
    for at, width in enumerate(widths):
        size = 4 << at
        inputs = {"Conv0_up": widths[at - 1], "Conv1": width} if at else {"Conv": width}
        for name, before in [*inputs.items(), ("ToRGB", width)]:
            layer = f"{size}x{size}/{name}"
            shapes |= _layer(layer, 1, 1, before, 3) if name == "ToRGB" else _layer(layer, 3, 3, before, width)
            shapes |= {f"{layer}/mod_weight": (latent, before), f"{layer}/mod_bias": (before,)}
        shapes |= {f"{size}x{size}/{name}/noise_strength": () for name in inputs}
        shapes |= {f"noise{n}": (1, 1, size, size) for n in range(max(0, 2 * at - 1), 2 * at + 1)}
    return shapes


def filled(shapes):
    random = np.random.default_rng(0)
    return {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
