"""The arguments that a lowering may leave unread, by kind and position. Any other that is not zero is refused."""

from regraft.formats.samediff import samediff_op


def _ignore(arguments: str, ops: str) -> None:
    samediff_op.ignore(arguments, *ops.split())


# The type or the number of the results, which their variables declare.
_ignore(r"ints\.0", "cast dynamic_partition ones_as randomuniform shape_of shapes_of size split zeros_as zeroslike")
_ignore(r"ints\.0", "listdiff unique unique_with_counts")
_ignore(r"ints\.1", "dot_product_attention multi_head_dot_product_attention sequence_mask split_v unstack")
_ignore(r"ints\.2", "onehot tensordot tensormmul")
_ignore(r"floats\.0", "eye")

# Copies of what comes as an input. An importer that met a computed input leaves them stale.
_ignore(r"ints\..*", "batch_to_space_nd gather matrix_band_part permute reshape reverse reverse_v2 slice squeeze tile")
_ignore(r"ints\..*", "resize_area resize_bicubic resize_bilinear resize_nearest_neighbor space_to_batch_nd transpose")
_ignore(r"ints\.0", "in_top_k non_max_suppression non_max_suppression_v3 sequence_mask split_v")
_ignore(r"ints\.0", "unsorted_segment_max unsorted_segment_min unsorted_segment_prod unsorted_segment_sum")
_ignore(r"ints\.1", "onehot split")
_ignore(r"floats\..*", "ClipByValue clipbyvalue onehot pad randomuniform")
_ignore(r"(ints|floats)\..*", "fill lin_space range")

# Copies of other arguments.
_ignore(r"bools\..*", "cumprod cumsum matmul tensordot tensormmul")

# These only say how memory is kept and checked.
_ignore(r".*", "Assert create create_list gather_list read_list scatter_list split_list stack_list write_list")

_ignore(r"bools\.0", "scatter_add scatter_max scatter_min scatter_mul scatter_nd_update")  # one row at a time
_ignore(r"ints\.9", "maxpool2d")  # whether an average counts the padding
_ignore(r"ints\.13", "maxpool3dnew")
_ignore(r"floats\.1", "match_condition_transform")  # the tolerance of a test for equality
_ignore(r".*", "top_k")  # k comes last or as an input, and sorted results serve where any order would
