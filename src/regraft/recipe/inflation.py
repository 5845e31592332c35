"""Turn a 2-D CNN's kernels into 3-D ones, whose slices in time add up to the old kernel.

A clip of one repeated image then gives that image's activations, wherever no window reaches past its ends.
Names do not change, and other tensors are copied.
"""

import re
from collections.abc import Mapping

from regraft import formats
from regraft.core.dtypes import is_float
from regraft.core.errors import RegraftError, check_choice, some, within
from regraft.core.optimiser_state import is_optimiser_state
from regraft.core.source import Source
from regraft.core.text import counted, shape_text
from regraft.core.transforms import Inflate, Shape
from regraft.core.transforms.arithmetic import INFLATION_MODES
from regraft.recipe import kernel_layouts
from regraft.recipe.kernel_layouts import squeezed, undecorated
from regraft.recipe.patterns import Pattern, matching
from regraft.recipe.plan import Plan

TIME_AXIS = {kernel_layouts.TENSORFLOW: 0, kernel_layouts.PYTORCH: 2, "caffe": 2}

# Some models keep vectors, or tables of positions, with four axes.
_NOT_A_KERNEL = re.compile(r"(bias|biases|beta|gamma|alpha|scale|mean|var|variance|std|embed|embedding|token|[/.]b)$")


def inflate(source: Source, plan: Plan, depths: Mapping[str, int], mode: str, layout: str | None) -> None:
    """The keys of `depths` are patterns of names, or kernel sizes such as `3x3`. The last that applies wins."""
    check_choice("mode", str(mode), INFLATION_MODES)
    check_choice("layout", layout, TIME_AXIS)
    if formats.reader_of(source).kernels == "ohwi":
        raise RegraftError(
            f"{source.files[0]}: kernels that are stored as (out, height, width, in) cannot be inflated",
            "convert the model to PyTorch source first, and inflate those weights",
        )
    _drop_slots(plan)
    kernels = _kernels(source, plan)
    axis = TIME_AXIS[layout or _layout(source, kernels, plan)]
    chosen = _depths(kernels, axis, depths, plan)
    for name in plan.left_over():
        tensor, wanted = plan.source[name], plan.like.get(name)
        if name in kernels:
            with within(name):
                inflated = Inflate(chosen[name], axis, mode).apply(tensor)
            plan.change(name, inflated, f"inflate depth={chosen[name]} axis={axis} mode={mode}")
        elif wanted and wanted.shape != tensor.shape and squeezed(wanted.shape) == squeezed(tensor.shape):
            plan.change(name, tensor.reshape(wanted.shape), f"reshape {list(wanted.shape)}")
        else:
            plan.copy(name)
    plan.unfilled |= plan.dropped | {name for name in plan.like if name.endswith(".num_batches_tracked")}


def _drop_slots(plan: Plan) -> None:
    if slots := set(filter(is_optimiser_state, plan.left_over())):
        plan.dropped |= slots
        plan.dropped_values.update(filter(is_optimiser_state, plan.source.value_names))
        plan.warn(f"the optimiser's state ({counted(len(slots), 'tensor')}) is for the 2-D kernels, and is left out")


def _kernels(source: Source, plan: Plan) -> dict[str, Shape]:
    tensors = {name: plan.source[name] for name in plan.left_over()}
    four = {name: tensor.shape for name, tensor in tensors.items() if tensor.ndim == 4 and is_float(tensor.dtype)}
    kernels = {name: shape for name, shape in four.items() if _is_kernel(name, plan)}
    if source.network and (kernel_names := formats.graphs_of(source).kernel_names):
        kernels = {name: kernels[name] for name in kernel_names(source) if name in kernels}
    if others := [name for name in four if name not in kernels]:
        plan.warn(f"these have four axes but are not kernels, and are not inflated: {', '.join(some(others, 3))}")
    if not kernels and four and plan.like and all(tensor.ndim != 5 for tensor in plan.like.values()):
        raise RegraftError("the target has no 3-D kernel", "give --like the weights of the 3-D model")
    if not kernels:
        raise RegraftError(
            f"{source.files[0]}: there is no 2-D kernel to inflate", "`regraft inspect` lists the tensors"
        )
    return kernels


def _is_kernel(name: str, plan: Plan) -> bool:
    if name in plan.like and plan.like[name].ndim != 5:
        return False
    return not _NOT_A_KERNEL.search(undecorated(name))


def _layout(source: Source, kernels: Mapping[str, Shape], plan: Plan) -> str:
    wanted = {name: plan.like[name].shape for name in kernels if name in plan.like}
    fitting = [
        layout
        for layout, axis in ((kernel_layouts.TENSORFLOW, 0), (kernel_layouts.PYTORCH, 2))
        if all(shape[:axis] + shape[axis + 1 :] == kernels[name] for name, shape in wanted.items())
    ]
    if len(fitting) == 1:
        return fitting[0]
    signs = kernel_layouts.signs(source, kernels)
    if len(signs) == 1:
        return next(iter(signs))
    name = next(iter(kernels))
    found = [f"{sign} suggests {layout}" for layout, sign in signs.items()]
    raise RegraftError(
        f"{source.files[0]}: the file does not show the layout of its kernels",
        *found or [f"{name} is {shape_text(kernels[name])}, which could be either"],
        "add --layout tensorflow for (height, width, in, out), or pytorch or caffe for (out, in, height, width)",
    )


def _depths(kernels: Mapping[str, Shape], axis: int, given: Mapping[str, int], plan: Plan) -> dict[str, int]:
    windows = {name: shape[axis : axis + 2] for name, shape in kernels.items()}
    depths = {name: min(window) for name, window in windows.items()}
    depths |= {name: plan.like[name].shape[axis] for name in kernels if name in plan.like}
    sizes = {name: f"{height}x{width}" for name, (height, width) in windows.items()}
    for which, depth in given.items():
        names = [name for name in kernels if sizes[name] == which] or matching([Pattern(which)], kernels)
        if not names:
            known = f"the kernels' sizes are {', '.join(sorted(set(sizes.values())))}; a pattern matches whole names"
            raise RegraftError(f"--depth {which}={depth} matches no kernel", known)
        depths |= dict.fromkeys(names, depth)
    return depths
