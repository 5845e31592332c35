"""TFLite's ops, a module for each family. Importing this package registers them all.

A lowering gets real numbers for quantised inputs, and None for an optional input that is absent. Besides its options, a
node has `output_dtypes`, which are those that the file declares, and `inner_grids`.
"""

from regraft.core.op_tables import import_modules
from regraft.formats.tflite import tflite_op

import_modules(__name__)

# These choose among integer kernels, or only repeat what the tensors show.
tflite_op.ignore("asymmetric_quantize_inputs|pot_scale_int16|quantized_bias_type")
tflite_op.ignore("(in_data|out_data|output|out|idx_out)_type|values_count|new_height|new_width")
