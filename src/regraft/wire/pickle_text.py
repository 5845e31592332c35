"""A pickle's plain values as text that is equal only if the values are, for `diff` and `--verify`."""

from collections.abc import Callable, Collection
from typing import Any

from regraft.core.extras import brief, digest
from regraft.core.tensor import Tensor
from regraft.wire.fingerprints import tensor_text
from regraft.wire.pickled_arrays import as_array
from regraft.wire.stored_tensors import InFile, read_all
from regraft.wire.unpickling import Call, Global, Members

_NAMED_DEPTH = 12  # what lies deeper is compared as one value
_NAMED_ITEMS = 64  # and so is a longer list


class Describer:
    """`elsewhere` has the ids of the tensors and containers that are compared under their own names."""

    def __init__(self, separator: str, resolve: Callable[[Any], Any], elsewhere: Collection[int]) -> None:
        self._separator, self._resolve, self._elsewhere = separator, resolve, elsewhere
        self._texts: dict[int, tuple[Any, str]] = {}  # It keeps each value alive, so that no other gets its id.
        self._opened: set[int] = set()

    def values(self, name: str, value: object) -> dict[str, str]:
        """The parts of `value`, each under a name of its own."""
        self._opened.clear()
        return self._values(name, value, 0)

    def _values(self, name: str, value: object, depth: int) -> dict[str, str]:
        if id(value) in self._elsewhere:
            return {}
        parts = None if depth >= _NAMED_DEPTH or id(value) in self._opened else _named_parts(value)
        if not parts:
            return {name: self.text(value)}
        self._opened.add(id(value))
        found = (
            {name: f"{value.module}.{value.name}"} if isinstance(value, Call) and value.name != "OrderedDict" else {}
        )
        for key, part in parts.items():
            found |= self._values(f"{name}{self._separator}{key}" if name else key, part, depth + 1)
        return found

    def text(self, value: object) -> str:
        match value:
            case int() if value.bit_length() > 256:
                return brief(hex(value))
            case None | int() | float() | str() | bytes():
                return brief(repr(value))
            case Global(module, name):
                return f"{module.replace('numpy._core', 'numpy.core').replace('__builtin__', 'builtins')}.{name}"
            case _ if id(value) in self._elsewhere:
                return "..."
        if id(value) not in self._texts:
            self._texts[id(value)] = value, "..."  # for a value that holds itself
            self._texts[id(value)] = value, brief(self._compound(value))
        return self._texts[id(value)][1]

    def _compound(self, value: object) -> str:
        match value:
            case InFile():
                return repr(read_all(value))
            case Members():
                return f"{{{', '.join(sorted(map(self.text, value)))}}}"
            case list():
                return f"[{', '.join(map(self.text, value))}]"
            case tuple():
                return f"({', '.join(map(self.text, value))})"
            case dict():
                return f"{{{', '.join(sorted(f'{self.text(key)}: {self.text(item)}' for key, item in value.items()))}}}"
            case Call():
                return self._call(value)
        tensor = self._resolve(value)
        return tensor_text(tensor) if isinstance(tensor, Tensor) else digest([repr(value).encode()])

    def _call(self, call: Call) -> str:
        tensor = as_array(call)
        if call.name == "_load_from_bytes":  # Its bytes have a memory address in them.
            return self.text(self._resolve(call))
        if isinstance(tensor, Tensor) and tensor.dtype.kind != "V":
            return tensor_text(tensor)
        parts = (self.text(part) for part in (call.state, call.entries, call.items) if part)
        return " ".join([f"{self.text(call.function)}{self.text(call.args)}", *parts])


def _named_parts(value: object) -> dict[str, Any] | None:
    match value:
        case list() if len(value) <= _NAMED_ITEMS and not isinstance(value, Members) and any(map(_has_keys, value)):
            return {str(index): item for index, item in enumerate(value)}
        case dict() if all(isinstance(key, str) for key in value):
            return value
        case Call(args=(), items=[], state=None):
            return _named_parts(value.entries)
        case Call(args=(), items=[], state=dict()) if not value.entries:
            return _named_parts(value.state)
    return None


def _has_keys(value: object) -> bool:
    return isinstance(value, dict | Call)
