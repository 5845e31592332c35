"""`regraft convert`."""

from typing import Unpack

from numpy.typing import DTypeLike

from regraft import formats
from regraft.api import hub_folder
from regraft.api.arguments import Numbers, Pairs, PathLike, Several, ends_in_slash, path_of
from regraft.api.conversion import FOR_BOTH, PORTING, Conversion, Options, format_of
from regraft.api.entry_point import entry_point
from regraft.api.graph_conversion import write_graph
from regraft.api.opened_model import Loading, ModelLike, Opened, open_model
from regraft.api.weight_conversion import Ported, open_like, port_weights, weight_format, write_weights
from regraft.core.errors import RegraftError
from regraft.core.staging import check_output
from regraft.formats.record import GraphWriter


@entry_point
def convert(
    *paths: ModelLike,
    output: PathLike,
    to: str | None = None,
    recipe: PathLike | None = None,
    source: Pairs = None,
    set: Pairs = None,
    like: Several[ModelLike] = None,
    keep: Several[str] = None,
    drop: Several[str] = None,
    rename: Pairs = None,
    dtype: DTypeLike | None = None,
    seed: int | None = None,
    fetch: Several[str] = None,
    shape: Pairs = None,
    mean: Numbers = None,
    scale: Numbers = None,
    bgr: bool = False,
    opset: int | None = None,
    layout: str | None = None,
    fold: bool = False,
    shard_size: int | str | None = None,
    dry_run: bool = False,
    verify: bool = False,
    **loading: Unpack[Loading],
) -> Conversion:
    """Write a model's graph or its weights in another format.

    paths       one file, a graph and its weights, a `Model`, a live module or a state dict.
    output      the file to write, whose extension picks the format. One that ends in `/` is a hub folder.
    to          the format, if the extension does not tell it.
    rename      new names, as in `{"module.*": "*"}`: for weights, or for a graph's inputs and outputs.
    dtype       the type for floating-point weights, such as "float16".
    dry_run     plan the port or build the graph, and write nothing.
    verify      read the output back, and keep it only if it agrees with the source.

    For weights:
    recipe      a built-in recipe's name, or a TOML file.
    source      other models that the recipe reads, by name.
    set         values for the recipe's settings.
    seed        for the recipe's random values.
    like        the new model, whose names and shapes the result must fit: a file, a module or a state dict.
    keep, drop  patterns of the tensors to use, or to leave out.
    shard_size  the most tensor data that one safetensors file may hold, such as "2GB".

    For a graph:
    fetch       tensors to take as the outputs.
    shape       shapes for inputs, with None for a dynamic size. Naming an inner tensor cuts the graph there.
    bgr, mean, scale  build this preparation of an image into the graph, in this order.
    opset       ONNX's opset, from 11 up.
    layout      "nchw" or "nhwc", for image inputs and outputs.
    fold        fold BatchNorm and constant arithmetic into the weights.

    It also takes the options of `load`.
    """
    options = Options(
        to=to,
        recipe=recipe,
        source=source,
        set=set,
        like=like,
        keep=keep,
        drop=drop,
        rename=rename,
        dtype=dtype,
        seed=seed,
        fetch=fetch,
        shape=shape,
        mean=mean,
        scale=scale,
        bgr=bgr,
        opset=opset,
        layout=layout,
        fold=fold,
        shard_size=shard_size,
        dry_run=dry_run,
        verify=verify,
    )
    return convert_opened(open_model(paths, **loading), output, options)


def convert_opened(opened: Opened, output: PathLike, options: Options) -> Conversion:
    is_hub = ends_in_slash(output)
    target = hub_folder.weights_file(output, opened.source) if is_hub else path_of(output)
    check_output(target, opened.files)
    to = format_of(target) if options.to is None else options.to
    if is_hub and to != format_of(target):
        raise RegraftError(f"{output}: a folder is written as safetensors", f"name a file in it to write {to}")
    if isinstance(writer := formats.writer(to), GraphWriter):
        options.refuse_unused(to, "weights", "shard_size", *(name for name in PORTING if name not in FOR_BOTH))
        return write_graph(opened, target, to, writer, options)
    like = open_like(options.like)
    to = options.to or weight_format(target, opened.source, like)
    options.refuse_unused(to, "a graph", "fetch", "shape", "mean", "scale", "bgr", "opset", "layout", "fold")
    if options.dry_run or any(map(options.is_given, PORTING)):
        ported = port_weights(opened, like, options)
    else:
        ported = Ported(opened.source.weights, opened.files, opened.source.notes)
    if is_hub:
        ported = hub_folder.with_companions(ported, target.parent, opened.source, like)
    return write_weights(ported, target, to, options)
