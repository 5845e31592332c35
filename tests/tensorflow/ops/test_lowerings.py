"""What an op becomes, and what is refused."""

import numpy as np
import pytest

from regraft import RegraftError
from regraft.graph.common import attributes_of
from regraft.runtime.session import Session

KERNEL, ONE, TWO = np.ones((3, 3, 2, 4), "float32"), [1, 1, 1, 1], [1, 2, 2, 1]
IMAGES, STATISTICS = (None, 8, 7, 2), [np.ones(2, "float32")] * 4


@pytest.mark.parametrize(
    ("op", "operands", "attrs", "expected"),
    [
        ("Conv2D", [IMAGES, KERNEL], {"strides": TWO, "padding": "SAME"}, ["Conv"]),
        ("DepthwiseConv2dNative", [IMAGES, KERNEL], {"strides": ONE, "padding": "VALID"}, ["Conv"]),
        (
            "Conv2DBackpropInput",
            [[1, 8, 7, 2], KERNEL, (1, 4, 4, 4)],
            {"strides": TWO, "padding": "SAME"},
            ["ConvTranspose"],
        ),
        ("FusedBatchNormV3", [IMAGES, *STATISTICS], {"is_training": False}, ["BatchNormalization"]),
        ("ResizeNearestNeighbor", [(1, 8, 7, 2), [16, 14]], {}, ["Resize"]),
        ("ResizeBicubic", [(1, 8, 7, 2), [16, 28]], {"half_pixel_centers": True}, ["Resize"]),
        ("Reshape", [IMAGES, [-1, 112]], {}, ["Reshape"]),
        ("StridedSlice", [IMAGES, [0, 1], [0, 5], [1, 2]], {"begin_mask": 1, "end_mask": 1}, ["Slice"]),
    ],
)
def test_one_op_stays_one_op(lowered, op, operands, attrs, expected):
    nodes = lowered(op, *operands, **attrs).model.graph
    assert [node.op_type for node in nodes if node.op_type != "Transpose"] == expected


def test_same_padding_is_explicit_where_sizes_are_known(lowered):
    _, conv, _ = lowered("Conv2D", IMAGES, KERNEL, strides=TWO, padding="SAME").model.graph
    assert attributes_of(conv)["pads"] == (0, 1, 1, 1)


def test_many_updates_to_one_place_all_count(lowered):
    graph = lowered("ScatterNd", np.zeros((50_000, 1), int), (50_000, 8), [1, 8])
    session = Session(graph)
    assert "ScatterND" not in [node.op_type for node in session.graph.model.graph]  # its threads race
    for _ in range(20):
        assert session.run({"x1": np.ones((50_000, 8), "float32")})["y"].tolist() == [[50_000] * 8]


@pytest.mark.parametrize(
    ("op", "operands", "attrs", "message"),
    [
        ("Conv2D", [IMAGES, KERNEL], {"strides": [2, 1, 1, 1], "padding": "SAME"}, "strides=.* is not supported"),
        ("Conv2D", [IMAGES, KERNEL], {"strides": [1, 1], "padding": "SAME"}, "4 numbers are needed"),
        ("Conv2D", [IMAGES, KERNEL], {"strides": ONE, "padding": "FULL"}, "padding=FULL"),
        ("Conv2D", [(1, 8, 7, 3), KERNEL], {"strides": ONE, "padding": "SAME"}, "3 channels does not fit"),
        ("DepthToSpace", [IMAGES], {"block_size": 2, "data_format": "NCHW_VECT_C"}, "data_format=NCHW_VECT_C"),
        (
            "AvgPool",
            [IMAGES],
            {"ksize": [1, 1, 1, 2], "strides": ONE, "padding": "SAME"},
            "ksize=.* is not supported",
        ),
        ("Cast", [(3,)], {"DstT": np.dtype("float16"), "Truncate": True}, "Truncate=True"),
        ("GatherNd", [(3,), [[0]]], {"bad_indices_policy": "IGNORE"}, "bad_indices_policy=IGNORE"),
        ("GatherV2", [(3,), [0, -1], 0], {}, "index -1 is out of range"),
        (
            "ResizeBilinear",
            [IMAGES, [2, 2]],
            {"align_corners": True, "half_pixel_centers": True},
            "exclude each other",
        ),
        ("Split", [0, (7,)], {"num_split": 2}, "7 cannot be split into 2"),
        ("Unpack", [(None,)], {"num": 10**9}, "from 0 to 65,536"),
        ("FakeQuantWithMinMaxArgs", [(3,)], {"num_bits": 10**9}, "from 2 to 16"),
        ("Slice", [(4,), [3], [2]], {}, "do not lie within"),
        ("Sum", [(4,), 1], {}, "no axis 1"),
        ("Pad", [(4,), [[-1, 0]]], {}, "must not be negative"),
        ("Transpose", [(2, 3), (2,)], {}, "must be known before the run"),
        ("RFFT", [(8,), [8]], {}, "complex tensor"),
        ("_FusedMatMul", [(2, 2), (2, 2)], {"fused_ops": ["Mish"]}, "a fused Mish"),
    ],
)
def test_refusals(lowered, op, operands, attrs, message):
    with pytest.raises(RegraftError, match=rf"(?s)node \({op}\).*{message}"):
        Session(lowered(op, *operands, **attrs))
