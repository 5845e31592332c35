"""`-o folder/`: safetensors with the model's config and tokenizer, as Hugging Face's `from_pretrained` loads them."""

import json
import re
from dataclasses import replace
from pathlib import Path

from regraft.api.arguments import PathLike, path_of
from regraft.api.weight_conversion import Ported
from regraft.core.dtypes import dtype_name, is_float
from regraft.core.errors import RegraftError, some
from regraft.core.file_versions import versions_of, watch
from regraft.core.source import Source
from regraft.core.weights import Weights

_CONFIG = re.compile(r"(adapter_)?config\.json")
_COMPANION = re.compile(
    r"(\w+_)?config\.json|(tokenizer|dict|added_tokens|special_tokens_map|normalizer|chat_template)\.(json|txt|jinja)"
    r"|merges\.txt|bpe\.codes|[\w.]+\.(model|spm|tiktoken)|(configuration|modeling|tokenization|\w*processing)_\w+\.py"
    r"|(\w+_)?vocab(-\w+)?\.(json|txt|bpe)|tekken\.json|tokenizer\.model\.v\w+|additional_chat_templates/[^/]+\.jinja"
    r"|modules\.json|config_sentence_transformers\.json|\d+_[A-Z]\w+/\w+\.(json|safetensors|bin)"
)
_OTHER_STEMS = ("adapter_model", "diffusion_pytorch_model")  # PEFT and diffusers look for these


def weights_file(output: PathLike, source: Source) -> Path:
    stem = next((stem for stem in _OTHER_STEMS if source.files[0].name.startswith(stem)), "model")
    return path_of(output) / f"{stem}.safetensors"


def with_companions(ported: Ported, folder: Path, source: Source, like: Source | None) -> Ported:
    """The files come from the folder of the port's target, or else of the source if its config still fits."""
    model = like or source
    main = model.files[0]
    found = _companions(main.parent) if main.exists() else {}  # a live model has no folder
    files = {name: file for name, file in found.items() if file not in ported.files}
    if not any(map(_CONFIG.fullmatch, files)):
        files, ported = {}, _noted(ported, f"there is no config.json beside {main.name}, so none was written")
    elif like is None and (lost := _missing(source.weights, ported.weights)):
        reason = f"{lost[0]} is gone or has another shape: give the new model's folder as --like"
        files, ported = {}, _noted(ported, f"the source's config.json was not copied, since {reason}")
    elif folder.is_dir() and folder.samefile(main.parent):
        return ported
    if foreign := [name for name in _companions(folder) if name not in files]:
        raise RegraftError(
            f"{folder}: it holds files that would be loaded with the new weights, and may not fit them",
            *some(foreign),
            f"move them away, or if they do fit, write only the weights: -o {weights_file(folder, source)}",
        )
    if any(b'"auto_map"' in file.read_bytes() for name, file in files.items() if name.endswith("config.json")):
        files |= {file.name: file for file in sorted(main.parent.glob("*.py"))}  # the model's own code, under any names
    watch(versions_of(files.values()))
    contents = {name: file.read_bytes() for name, file in files.items()}
    if "config.json" in contents:
        contents["config.json"] = _with_dtype(contents["config.json"], model.weights, ported.weights, main.parent)
    return replace(ported, files=(*ported.files, *files.values()), companions=contents)


def _companions(folder: Path) -> dict[str, Path]:
    """What transformers and sentence-transformers load besides the weights, by its path within the folder."""
    files = (file for pattern in ("*", "[0-9]*_*/*", "additional_chat_templates/*") for file in folder.glob(pattern))
    named = {file.relative_to(folder).as_posix(): file for file in sorted(files)}
    return {name: file for name, file in named.items() if _COMPANION.fullmatch(name) and file.is_file()}


def _noted(ported: Ported, note: str) -> Ported:
    return replace(ported, notes=(*ported.notes, note))


def _missing(before: Weights, after: Weights) -> list[str]:
    """Loaders make up what is missing, and only warn. They take a name with or without the base model's prefix."""
    shapes = {name.partition(".")[2]: x.shape for name, x in after.items()} | {n: x.shape for n, x in after.items()}
    return [name for name, tensor in before.items() if shapes.get(name) != tensor.shape]


def _with_dtype(config: bytes, before: Weights, after: Weights, home: Path) -> bytes:
    """Loaders cast the weights to the type that the config names."""
    old, new = ({x.dtype for x in weights.values() if is_float(x.dtype)} for weights in (before, after))
    if old == new or len(new) != 1:
        return config
    try:
        settings = dict(json.loads(config))
    except (ValueError, TypeError, RecursionError):
        raise RegraftError(f"{home / 'config.json'}: not a JSON object") from None
    settings |= dict.fromkeys(settings.keys() & {"dtype", "torch_dtype"}, dtype_name(new.pop()))
    return json.dumps(settings, indent=2).encode() + b"\n"
