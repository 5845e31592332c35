"""The text form of a graph is parsed and written again in the binary form, so that one decoder serves both."""

from pathlib import Path

from regraft.wire import proto_text, tf_tensor
from regraft.wire.proto_schema import Schema

_TABLE = """
message GraphDef
  1 node NodeDef[]
  2 library Library
  4 versions Versions
message Versions
  1 producer int32
message NodeDef
  1 name string
  2 op string
  3 input string[]
  4 device string
  5 attr Attribute[]
message Attribute
  1 key string
  2 value AttrValue
message AttrValue
  1 list ListValue
  2 s bytes
  3 i int64
  4 f float
  5 b bool
  6 type DataType
  7 shape TensorShapeProto
  8 tensor TensorProto
  9 placeholder string
  10 func Named
message ListValue
  2 s bytes[]
  3 i int64[]
  4 f float[]
  5 b bool[]
  6 type DataType[]
  7 shape TensorShapeProto[]
  8 tensor TensorProto[]
  9 func Named[]
message Named
  1 name string
message Library
  1 function FunctionDef[]
message FunctionDef
  1 signature OpDef
  3 node_def NodeDef[]
  4 ret Pair[]
  6 control_ret Pair[]
message Pair
  1 key string
  2 value string
message OpDef
  1 name string
  2 input_arg ArgDef[]
  3 output_arg ArgDef[]
message ArgDef
  1 name string
  5 number_attr string
  6 type_list_attr string
message OpList
  1 op OpDef[]
message SavedModel
  1 saved_model_schema_version int64
  2 meta_graphs MetaGraphDef[]
message MetaGraphDef
  1 meta_info_def MetaInfo
  2 graph_def GraphDef
  3 saver_def SaverDef
  4 collection_def NamedCollection[]
  5 signature_def NamedSignature[]
  6 asset_file_def AssetFileDef[]
message NamedCollection
  1 key string
  2 value CollectionDef
message CollectionDef
  1 node_list Strings
  2 bytes_list Strings
  5 any_list AnyList
message Strings
  1 value bytes[]
message AnyList
  1 value Packed[]
message Packed
  2 value bytes
  3 asset AssetFileDef
message AssetFileDef
  1 tensor_info TensorInfo
  2 filename string
message MetaInfo
  2 stripped_op_list OpList
  4 tags string[]
  5 tensorflow_version string
message SaverDef
  3 restore_op_name string
message NamedSignature
  1 key string
  2 value SignatureDef
message SignatureDef
  1 inputs NamedTensor[]
  2 outputs NamedTensor[]
message NamedTensor
  1 key string
  2 value TensorInfo
message TensorInfo
  1 name string
  2 dtype DataType
  3 tensor_shape TensorShapeProto
"""

# Fields that the table leaves out are skipped, but not in these messages: there a typing slip would change a number.
_STRICT = {"GraphDef", "NodeDef", "Attribute", "AttrValue", "ListValue", "TensorProto", "TensorShapeProto", "Dim"}
_HARMLESS = {
    "debug_info",
    "experimental_debug_info",
    "experimental_type",
    "resource_handle_val",
    "variant_val",
    "version",
}
_PACKED_ASSET = b"[type.googleapis.com/tensorflow.AssetFileDef]"  # how an Any is spelt out; it becomes Packed.asset


def as_binary(path: Path, kind: str) -> bytes:
    message = Schema("regraft.tensorflow", tf_tensor.TABLE + _TABLE)[kind]()
    proto_text.parse_into(message, path.read_bytes().replace(_PACKED_ASSET, b"asset"), _may_skip)
    encoded: bytes = message.SerializeToString()
    return encoded


def _may_skip(message: str, field: str) -> bool:
    return message not in _STRICT or field in _HARMLESS
