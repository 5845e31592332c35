"""Protocol buffer classes from a short table, with no `protoc`.

Each schema has a descriptor pool of its own, so regraft can share a process with TensorFlow or Caffe. A table has one
block for each message or enum, and `#` starts a comment:

    message Pooling
      1 method Pooling.Method = MAX
      2 sizes int64[] packed
      3 radius float oneof window
    enum Pooling.Method
      0 MAX
      1 AVE

A dotted name is nested in the message before the dot, which must come first. Types are named in full. The syntax is
proto2, so `HasField` works on every field and repeated numbers are read whether they are packed or not. A map is
a repeated message with the fields `1 key` and `2 value`, as it is in both encodings.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Field = descriptor_pb2.FieldDescriptorProto
_Message = descriptor_pb2.DescriptorProto


class Schema:
    """`schema["Pooling"]` is the class of that message."""

    def __init__(self, package: str, table: str) -> None:
        pool = descriptor_pool.DescriptorPool()
        pool.Add(_describe(package, table))
        self._pool, self._package = pool, package
        self.file = pool.FindFileByName(f"{package}.proto")

    def __getitem__(self, name: str) -> Any:
        return message_factory.GetMessageClass(self._pool.FindMessageTypeByName(f"{self._package}.{name}"))


def _describe(package: str, table: str) -> descriptor_pb2.FileDescriptorProto:
    file = descriptor_pb2.FileDescriptorProto(name=f"{package}.proto", package=package)
    rows = [words for line in table.splitlines() if (words := line.partition("#")[0].split())]
    enums = {words[1] for words in rows if words[0] == "enum"}
    blocks: dict[str, Any] = {}
    block: Any = None
    for first, name, *rest in rows:
        if first in ("message", "enum"):
            outer, _, inner = name.rpartition(".")
            parent: Any = blocks[outer] if outer else file
            messages = parent.nested_type if outer else parent.message_type
            block = blocks[name] = (parent.enum_type if first == "enum" else messages).add(name=inner)
        elif isinstance(block, descriptor_pb2.EnumDescriptorProto):
            block.value.add(name=name, number=int(first))
        else:
            _add_field(block, block.field.add(name=name, number=int(first)), rest, package, enums)
    return file


def _add_field(message: _Message, field: _Field, words: list[str], package: str, enums: set[str]) -> None:
    kind = words[0].removesuffix("[]")
    field.label = _Field.LABEL_REPEATED if words[0].endswith("[]") else _Field.LABEL_OPTIONAL
    if kind[0].islower():
        field.type = _Field.Type.Value(f"TYPE_{kind.upper()}")
    else:
        field.type = _Field.TYPE_ENUM if kind in enums else _Field.TYPE_MESSAGE
        field.type_name = f".{package}.{kind}"
    match words[1:]:
        case ["packed"]:
            field.options.packed = True
        case ["=", default]:
            field.default_value = default
        case ["oneof", group]:
            if group not in [declared.name for declared in message.oneof_decl]:
                message.oneof_decl.add(name=group)
            field.oneof_index = [declared.name for declared in message.oneof_decl].index(group)
        case unknown:
            assert not unknown, unknown
