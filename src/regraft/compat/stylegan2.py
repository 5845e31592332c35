"""A drop-in for the script that ports NVIDIA's StyleGAN2 weights to moono/stylegan2-tf-2.x.

`python -m regraft.compat.stylegan2` reads `./official-pretrained`, and writes `./official-converted/cuda` and `ref`.
Those two models have the same variables, so `use_custom_cuda` changes nothing.
"""

import os
from pathlib import Path

import click

import regraft
from regraft.cli.main import run_command
from regraft.core.errors import RegraftError, some
from regraft.core.text import shape_text, table

OFFICIAL = Path("official-pretrained")


def convert_official_weights_together(ckpt_dir: str | os.PathLike[str], use_custom_cuda: bool) -> None:
    _convert(Path(ckpt_dir), "all")


def convert_official_generator_weights(
    ckpt_dir: str | os.PathLike[str], is_g_clone: bool, use_custom_cuda: bool
) -> None:
    part = "g_clone" if is_g_clone else "generator"
    _convert(Path(ckpt_dir, part), part)


def convert_official_discriminator_weights(ckpt_dir: str | os.PathLike[str], use_custom_cuda: bool) -> None:
    _convert(Path(ckpt_dir, "discriminator"), "discriminator")


def _convert(folder: Path, parts: str) -> None:
    model = regraft.load(_official())
    _check_shapes({name: tensor.shape for name, tensor in model.weights.items()})
    done = model.save(folder / "ckpt-0", to="tf-checkpoint", recipe="stylegan2-tf2", set={"parts": parts})
    assert done.account
    pairs = [(*move.sources, "->", move.target, shape_text(move.shape)) for move in done.account.moves if move.sources]
    click.echo("\n".join(table(None, pairs)))


def _official() -> Path:
    """The folder, whose state file names its latest checkpoint, or else the pickle in it."""
    if not OFFICIAL.is_dir() or not any(OFFICIAL.iterdir()):
        raise RegraftError(f"{OFFICIAL}: no such folder, or it is empty", "put NVIDIA's .pkl or its checkpoint there")
    pickles = sorted(path for path in OFFICIAL.iterdir() if path.suffix.lower() == ".pkl")
    if not pickles or any(OFFICIAL.glob("*.index")):
        return OFFICIAL
    if len(pickles) > 1:
        raise RegraftError(
            f"{OFFICIAL}: there are several pickles", *some(map(str, pickles)), "leave one of them there"
        )
    return pickles[0]


def _check_shapes(shapes: dict[str, tuple[int, ...]]) -> None:
    """The new model takes its widths from the kernels, so each layer's other tensors must fit its kernel."""
    wrong = []
    for name, shape in shapes.items():
        layer, _, role = name.rpartition("/")
        kernel = shapes.get(f"{layer}/weight", ())
        width = {"bias": kernel[-1:], "mod_bias": kernel[-2:-1], "mod_weight": kernel[-2:-1]}.get(role)
        if width and shape[-1:] != width:
            wrong.append(f"{name} is {shape_text(shape)}, and its kernel is {shape_text(kernel)}")
    if wrong:
        raise RegraftError(f"{OFFICIAL}: these shapes are not StyleGAN2's", *some(wrong))


@click.command()
def _main() -> None:
    """Port ./official-pretrained to ./official-converted/cuda and ./official-converted/ref."""
    for name in ("cuda", "ref"):
        convert_official_weights_together(Path("official-converted", name), name == "cuda")


if __name__ == "__main__":
    run_command(_main, name="python -m regraft.compat.stylegan2")
