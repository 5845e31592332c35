"""The arguments that a lowering may leave unread, by kind and position. Any other that is not zero is refused.

ND4J's importer fills in every field of an op's Java class, and its native code reads only some of them.
"""

from regraft.formats.samediff import samediff_op


def _ignore(arguments: str, ops: str) -> None:
    samediff_op.ignore(arguments, *ops.split())


# The type or the number of the results, which their variables declare, or the number of the inputs.
_ignore(r"ints\.0", "cast dynamic_partition ones_as randomuniform shape_of shapes_of size split zeros_as zeroslike")
_ignore(r"ints\.0", "dynamic_stitch listdiff unique unique_with_counts")
_ignore(r"ints\.1", "dot_product_attention multi_head_dot_product_attention sequence_mask unstack")
_ignore(r"ints\.2", "onehot")
_ignore(r"floats\.0", "eye")

# Copies of what comes as an input. An importer that met a computed input leaves them stale.
_ignore(r"ints\..*", "batch_to_space_nd gather matrix_band_part permute reshape reverse reverse_v2 roll slice squeeze")
_ignore(r"ints\..*", "resize_area resize_bicubic resize_bilinear resize_nearest_neighbor space_to_batch_nd")
_ignore(r"ints\..*", "batch_to_space space_to_batch split_v tile transpose")
_ignore(r"ints\.0", "in_top_k non_max_suppression non_max_suppression_v3 sequence_mask")
_ignore(r"ints\.0", "unsorted_segment_max unsorted_segment_min unsorted_segment_prod unsorted_segment_sum")
_ignore(r"ints\.1", "onehot split")
_ignore(r"floats\..*", "ClipByValue clipbyvalue onehot pad randomuniform")
_ignore(r"(ints|floats)\..*", "fill lin_space range")

# Java's fields, where the native code reads no booleans at all.
_ignore(r"bools\..*", "batchnorm cumprod cumsum dot_product_attention extract_image_patches in_top_k matmul mirror_pad")
_ignore(r"bools\..*", "multi_head_dot_product_attention reverse_v2 sequence_mask tensordot tensormmul tile")
_ignore(r"bools\..*", "upsampling2d upsampling3d")

# These only say how memory is kept and checked.
_ignore(r".*", "Assert create create_list gather_list read_list scatter_list split_list stack_list write_list")

# Whether to take one row at a time, and whether to check the indices.
_ignore(r"bools\.[01]", "scatter_add scatter_div scatter_max scatter_min scatter_mul scatter_sub scatter_upd")
_ignore(r"bools\.[01]", "scatter_nd scatter_nd_add scatter_nd_sub scatter_nd_update scatter_update")
_ignore(r"bools\.0", "gather gather_nd")

_ignore(r"floats\.1", "matmul")  # it scales what the result's memory held, which the importer takes to be zeros
_ignore(r"floats\.[1-6]", "lstmLayer")  # the parameters of activations that are refused
_ignore(r"floats\.1", "match_condition_transform")  # the tolerance of a test for equality
_ignore(r"ints\.1", "randomuniform")  # the seed
_ignore(r"ints\.9", "maxpool2d")  # whether an average counts the padding
_ignore(r"ints\.13", "maxpool3dnew")
_ignore(r".*", "top_k")  # k comes last or as an input, and sorted results serve where any order would
