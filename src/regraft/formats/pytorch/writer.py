"""Write PyTorch's zip format. It loads with `weights_only=True`, unless it is a copy of a file that did not."""

from typing import Any

from regraft.core import progress
from regraft.core.dtypes import DType, dtype_name, is_float
from regraft.core.errors import RegraftError
from regraft.core.staging import Stage
from regraft.core.tensor import Tensor
from regraft.core.views import Place
from regraft.core.weights import Weights
from regraft.formats.pytorch.reader import DIALECT
from regraft.formats.pytorch.shared_storages import storages_of
from regraft.formats.pytorch.storages import TYPED, UNTYPED, Storage
from regraft.wire import zip_archive
from regraft.wire.pickle_copies import refilled
from regraft.wire.pickle_tree import Tree
from regraft.wire.pickled_arrays import array_record, is_array, is_foreign
from regraft.wire.pickling import Persistent, Streamed, pickled
from regraft.wire.streaming import raw_bytes
from regraft.wire.unpickling import Call, Global

_CLASSES = {name: Global("torch", kind) for kind, name in TYPED.items()}
_UNTYPED = Global("torch.storage", "UntypedStorage")
_ORDERED_DICT = Global("collections", "OrderedDict")
_REBUILD = {kind: Global("torch._utils", f"_rebuild_{kind}") for kind in ("tensor_v2", "tensor_v3", "parameter")}


def holds(dtype: DType) -> bool:
    return dtype_name(dtype) in _CLASSES or dtype_name(dtype) in UNTYPED


def write(weights: Weights, stage: Stage) -> list[str]:
    tree = weights.extras_of(Tree, DIALECT.format)
    arrays = {name for name, leaf in tree.leaves.items() if _was_numpy(leaf.given)} if tree else set()
    storages, places = storages_of({name: tensor for name, tensor in weights.items() if name not in arrays})

    def record(name: str, given: object) -> Any:
        tensor = weights[name]
        if name in arrays:
            return _array(name, tensor, given)
        return _wrapped(_view(tensor, places[name], storages[places[name].storage]), given, tensor.dtype)

    root, aliases = refilled(weights, DIALECT, record)
    records = {"data.pkl": b"".join(pickled(root, 2, aliases)), "byteorder": b"little", "version": b"3\n"}
    total = sum(storage.nbytes for storage in storages.values())
    with progress.task("writing", total) as advance, zip_archive.created(stage.path()) as output:
        for name, content in records.items():
            zip_archive.add_member(output, f"archive/{name}", len(content), [content], aligned=True)
        for number, storage in storages.items():
            chunks = raw_bytes(storage, advance)
            zip_archive.add_member(output, f"archive/data/{number}", storage.nbytes, chunks, aligned=True)
    return []


def _was_numpy(given: object) -> bool:
    """The readers of `.distcp` folders and of the tar format give PyTorch's tensors as they are, not as calls."""
    return isinstance(given, Call) and is_array(given)


def _array(name: str, tensor: Tensor, given: object) -> Call:
    if is_foreign(tensor.dtype):
        raise RegraftError(f"{name} is a NumPy array, and NumPy has no {tensor.dtype}", "leave it out with --drop")
    data = Streamed(tensor.nbytes, raw_bytes(tensor, lambda _: None))
    return array_record(tensor.shape, tensor.dtype, data, given)


def _view(tensor: Tensor, place: Place, storage: Tensor) -> Call:
    name = dtype_name(tensor.dtype)
    view = (place.offset, tensor.shape, place.strides, False, Call(_ORDERED_DICT, ()))
    if name in _CLASSES:
        values = Persistent(("storage", _CLASSES[name], place.storage, "cpu", storage.size))
        return Call(_REBUILD["tensor_v2"], (values, *view))
    values = Persistent(("storage", _UNTYPED, place.storage, "cpu", storage.nbytes))
    return Call(_REBUILD["tensor_v3"], (values, *view, Global("torch", name)))


def _wrapped(view: Call, given: object, dtype: DType) -> Any:
    """A parameter stays one, a subclass stays that, and a tensor that needs gradients still does, if its type can."""
    learns = is_float(dtype) or dtype.kind == "c"
    match given:
        case Storage():
            return view.args[0]
        case Call(name="_rebuild_parameter" | "_rebuild_parameter_with_state", args=(_, needs, *rest)):
            return Call(given.function, (view, bool(needs) and learns, *rest))
        case Call(name="Parameter"):
            return Call(_REBUILD["parameter"], (view, learns, Call(_ORDERED_DICT, ())))
        case Call(name="_rebuild_from_type" | "_rebuild_from_type_v2", args=(function, kind, tuple(inner), state)):
            return Call(given.function, (view.function, kind, _wrapped(view, Call(function, inner), dtype).args, state))
        case Call(name="_rebuild_tensor_v2" | "_rebuild_tensor_v3", args=(_, _, _, _, True, *_)):
            return Call(view.function, (*view.args[:4], learns, *view.args[5:]))
    return view
