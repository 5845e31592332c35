"""Write PyTorch's zip format: tensors in a dict, flat or nested. It loads with `weights_only=True`."""

import math

from regraft.core import progress
from regraft.core.dtypes import DType, dtype_name
from regraft.core.staging import Stage
from regraft.core.tensor import Tensor
from regraft.core.weights import Weights
from regraft.formats.pytorch.storages import TYPED, UNTYPED
from regraft.wire import archive
from regraft.wire.pickling import Persistent, pickled
from regraft.wire.unpickling import Call, Global
from regraft.wire.writing import nested, raw_bytes

_CLASSES = {name: Global("torch", kind) for kind, name in TYPED.items()}
_NO_HOOKS = Call(Global("collections", "OrderedDict"), ())


def holds(dtype: DType) -> bool:
    return dtype_name(dtype) in _CLASSES or dtype_name(dtype) in UNTYPED


def write(weights: Weights, stage: Stage) -> list[str]:
    keys = {name: str(number) for number, name in enumerate(weights)}
    tree = nested(weights, ".", lambda name: _record(weights[name], keys[name]))
    records = {"data.pkl": b"".join(pickled(tree, protocol=2)), "byteorder": b"little", "version": b"3\n"}
    with progress.task("writing", weights.nbytes) as advance, archive.created(stage.path()) as output:
        for name, content in records.items():
            archive.add_member(output, f"archive/{name}", len(content), [content], aligned=True)
        for name, tensor in weights.items():
            chunks = raw_bytes(tensor, advance)
            archive.add_member(output, f"archive/data/{keys[name]}", tensor.nbytes, chunks, aligned=True)
    return []


def _record(tensor: Tensor, key: str) -> Call:
    shape, name = tensor.shape, dtype_name(tensor.dtype)
    strides = tuple(math.prod(size or 1 for size in shape[axis + 1 :]) for axis in range(len(shape)))
    view = (0, shape, strides, False, _NO_HOOKS)
    if name in _CLASSES:
        storage = Persistent(("storage", _CLASSES[name], key, "cpu", tensor.size))
        return Call(Global("torch._utils", "_rebuild_tensor_v2"), (storage, *view))
    storage = Persistent(("storage", Global("torch.storage", "UntypedStorage"), key, "cpu", tensor.nbytes))
    return Call(Global("torch._utils", "_rebuild_tensor_v3"), (storage, *view, Global("torch", name)))
