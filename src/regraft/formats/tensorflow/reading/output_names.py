"""Inside a function an input reads `node:output_name:index`, and only the op's definition tells which result that is.

A meta graph carries the definitions of its ops. A bare graph does not, so those with several outputs are listed here.
`name*attr` is a list of results whose length the attribute gives, as a number or as a list of types.
"""

from collections.abc import Mapping, Sequence
from typing import Any

_NAMES = {
    "ApproxTopK TopK TopKV2": "values indices",
    "BlockLSTM BlockLSTMV2 LSTMBlockCell": "i cs f o ci co h",
    "BroadcastGradientArgs": "r0 r1",
    "CombinedNonMaxSuppression": "nmsed_boxes nmsed_scores nmsed_classes valid_detections",
    "CTCGreedyDecoder": "decoded_indices decoded_values decoded_shape log_probability",
    "CudnnRNN": "output output_h output_c reserve_space",
    "CudnnRNNV2 CudnnRNNV3": "output output_h output_c reserve_space host_reserved",
    "DecodeWav": "audio sample_rate",
    "DenseToDenseSetOperation": "result_indices result_values result_shape",
    "FusedBatchNorm FusedBatchNormV2": "y batch_mean batch_variance reserve_space_1 reserve_space_2",
    "FusedBatchNormV3": "y batch_mean batch_variance reserve_space_1 reserve_space_2 reserve_space_3",
    "FusedBatchNormGrad FusedBatchNormGradV2": "x_backprop scale_backprop offset_backprop reserve_space_3 "
    "reserve_space_4",
    "FusedBatchNormGradV3": "x_backprop scale_backprop offset_backprop reserve_space_4 reserve_space_5",
    "GRUBlockCell": "r u c h",
    "ListDiff": "out idx",
    "LogMatrixDeterminant": "sign log_abs_determinant",
    "LookupTableExport LookupTableExportV2": "keys values",
    "Lu": "lu p",
    "MaxPoolWithArgmax": "output argmax",
    "Merge RefMerge": "output value_index",
    "NonMaxSuppressionV4": "selected_indices valid_outputs",
    "NonMaxSuppressionV5": "selected_indices selected_scores valid_outputs",
    "Qr": "q r",
    "QuantizeDownAndShrinkRange QuantizeV2 QuantizedConcat QuantizedReshape Requantize": "output output_min output_max",
    "QuantizedAdd QuantizedMul": "z min_z max_z",
    "QuantizedAvgPool QuantizedConv2D QuantizedMaxPool": "output min_output max_output",
    "QuantizedBatchNormWithGlobalNormalization": "result result_min result_max",
    "QuantizedBiasAdd": "output min_out max_out",
    "QuantizedMatMul": "out min_out max_out",
    "QuantizedRelu QuantizedRelu6": "activations min_activations max_activations",
    "QuantizedResizeBilinear": "resized_images out_min out_max",
    "RaggedGather": "output_nested_splits*OUTPUT_RAGGED_RANK output_dense_values",
    "RaggedTensorToSparse": "sparse_indices sparse_values sparse_dense_shape",
    "RaggedRange": "rt_nested_splits rt_dense_values",
    "RequantizationRange": "output_min output_max",
    "SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits": "loss backprop",
    "SparseFillEmptyRows": "output_indices output_values empty_row_indicator reverse_index_map",
    "SparseReshape": "output_indices output_shape",
    "Switch RefSwitch": "output_false output_true",
    "TensorArrayV3": "handle flow",
    "TensorArrayConcatV2 TensorArrayConcatV3": "value lengths",
    "TensorListConcat TensorListConcatV2": "tensor lengths",
    "TensorListPopBack": "output_handle tensor",
    "Unique UniqueV2": "y idx",
    "UniqueWithCounts UniqueWithCountsV2": "y idx count",
}

OUTPUTS: Mapping[str, Sequence[str]] = {op: names.split() for ops, names in _NAMES.items() for op in ops.split()}


def first_slot(outputs: Sequence[str], attrs: Mapping[str, Any], wanted: str) -> int | None:
    """Where the output called `wanted` starts among a node's results."""
    slot = 0
    for output in outputs:
        name, _, attr = output.partition("*")
        if name == wanted:
            return slot
        length = attrs.get(attr, 0) if attr else 1
        slot += length if isinstance(length, int) else len(length)
    return None
