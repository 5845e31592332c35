"""What the calls in a PyTorch pickle would have built: tensors, and modules as the entries of their `state_dict()`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from regraft.core.dtypes import DType, dtype_named
from regraft.core.tensor import Tensor
from regraft.formats.pytorch.storages import TYPED, UNTYPED, Storage, damaged
from regraft.wire.pickle_tensors import Inline, mapping_of
from regraft.wire.pickled_arrays import as_array, is_array
from regraft.wire.stored_tensors import checked_shape, unreadable
from regraft.wire.unpickling import Call, Global

_OPAQUE = np.dtype("V1")


def rebuild(value: object, embedded: Callable[[Any], Any]) -> Any:
    """One step: a wrapper gives what it wraps. `embedded` reads a storage that a plain pickle holds as bytes."""
    match value:
        case Storage():
            return value.whole()
        case Call(name="_load_from_bytes", args=(data,)):
            return embedded(data)
        case Call() if is_array(value):
            return _numbers(value)
        case Call(module="torch.jit._pickle", args=(content, *_)):  # TorchScript's lists and dicts, with their types.
            return content
        case Call(module="torch.return_types", args=(tuple(parts), *_)):
            return parts
        case Call() if (module := _as_module(value)) is not None:
            return module
        case Call(name="Parameter" | "Variable", state=(data, _, _, _, _)):  # Before PyTorch 0.4.
            return data
        case Call(name="Parameter", args=(data, *_)):
            return data
        case Call(state=(Storage() as storage, offset, shape, strides)):
            return storage.view(offset, shape, strides)
        case Call(args=(Call(name="_load_from_bytes", args=(data,)), *rest)):
            return Call(value.function, (embedded(data), *rest))
        case Call() if value.module.startswith("torch") and value.name.startswith("_rebuild_"):
            return _tensor(value.name.removeprefix("_rebuild_"), value.args)
    return value


def is_tensor(value: object) -> bool:
    """A NumPy scalar is a plain value here, such as the best accuracy so far."""
    if isinstance(value, Call):
        return value.name == "_load_from_bytes" or (is_array(value) and value.name != "scalar")
    return isinstance(value, Storage | Tensor)


def _as_module(value: Call) -> object:
    """The entries of a module, or None if this is none."""
    match value:
        case Call(name="_reconstruct_persistent_obj", args=(meta,)):  # NVIDIA's modules, which carry their source.
            return _module((mapping_of(meta) or {}).get("state")) or value
        case Call(name="OptimizedModule", args=(compiled, *_)):  # torch.compile
            return Inline(_orig_mod=compiled)
        case Call(name="reduce_graph_module", args=(body, *_)):  # torch.fx
            return _module(body)
        case Call(state=dict(state)) if "_parameters" in state:
            return _module(state)
        case Call(state=dict(state)) if value.module.startswith("__torch__"):  # TorchScript.
            return Inline({key: item for key, item in state.items() if isinstance(item, Call | list | tuple | dict)})
    return None


def _numbers(value: Call) -> Any:
    """An array of numbers is a tensor, and an array of text or of records a plain value."""
    array = as_array(value)
    is_plain = value.name == "scalar" or (isinstance(array, Tensor) and array.dtype.type in (np.object_, np.void))
    return None if is_plain else array


def _tensor(kind: str, args: tuple[Any, ...]) -> Any:
    match kind, args:
        case "tensor" | "tensor_v2", (Storage() as storage, offset, shape, strides, *rest):
            return _flagged(storage.view(offset, shape, strides), rest[2:])
        case "tensor_v3", (Storage() as storage, offset, shape, strides, _, _, Global(_, name), *rest):
            if (dtype := torch_dtype(name)) == _OPAQUE:
                return unreadable(checked_shape(shape), dtype, f"the type torch.{name} is not supported")
            return _flagged(storage.view(offset, shape, strides, dtype), rest)
        case "parameter" | "parameter_with_state", (data, *_):
            return data
        case "from_type" | "from_type_v2", (function, _, tuple(inner), _):
            return Call(function, inner)
        case "device_tensor_from_cpu_tensor", (data, *_):
            return data
        case "device_tensor_from_numpy", (data, Global(_, name), *_) if isinstance(array := as_array(data), Tensor):
            return array.astype(torch_dtype(name)) if torch_dtype(name) != _OPAQUE else array
        case "qtensor", (Storage() as storage, _, shape, *_):
            return unreadable(checked_shape(shape), storage.dtype, "it is quantised: save `tensor.dequantize()`")
        case "meta_tensor_no_storage", (Global(_, name), shape, *_):
            return unreadable(
                checked_shape(shape), torch_dtype(name), "it was saved from the meta device, with no values"
            )
        case "sparse_tensor", (_, (*parts,)):
            shape = next((p.args[0] for p in parts if isinstance(p, Call) and p.name == "Size" and p.args), ())
            return unreadable(checked_shape(shape), _OPAQUE, "it is sparse: save `tensor.to_dense()`")
        case "wrapper_subclass", (_, Global(_, name), shape, *_):
            shape = shape.args[0] if isinstance(shape, Call) and shape.args else shape
            return unreadable(
                checked_shape(shape), torch_dtype(name), "it is a subclass whose values need its own code"
            )
        case "tensor" | "tensor_v2" | "tensor_v3", _:
            raise damaged()
    return unreadable((), _OPAQUE, f"PyTorch builds it with _rebuild_{kind}, which is not supported")


def torch_dtype(name: str) -> DType:
    return dtype_named(name) if name in UNTYPED or name in TYPED.values() else _OPAQUE


def _flagged(tensor: Tensor, rest: list[Any]) -> Tensor:
    """`conj()` and the like change no stored value: they set a flag, which is saved with the tensor."""
    flags = rest[0] if rest and isinstance(rest[0], dict) else {}
    if flags.get("conj") and tensor.dtype.kind == "c":
        tensor = tensor.map(np.conjugate)
    return tensor.map(np.negative) if flags.get("neg") and tensor.dtype.kind != "b" else tensor


def _module(given: object) -> dict[Any, Any]:
    state = mapping_of(given) or {}
    parameters, buffers, modules = (mapping_of(state.get(key)) or {} for key in ("_parameters", "_buffers", "_modules"))
    passing = state.get("_non_persistent_buffers_set")
    kept = {name: buffer for name, buffer in buffers.items() if not isinstance(passing, list) or name not in passing}
    return Inline({name: part for name, part in (parameters | kept | modules).items() if part is not None})
