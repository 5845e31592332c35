"""One-op ONNX graphs, with every attribute that a lowering or an ONNX file may set.

An array is fed. A list, a number or `Stored(array)` is an initialiser. Sizes are unequal, so that swapped axes fail.
"""

import itertools
from dataclasses import dataclass

import numpy as np
from onnx import TensorProto, helper, numpy_helper

RANDOM = np.random.default_rng(8)
FAR = np.iinfo(np.int64).max


@dataclass
class Stored:
    array: np.ndarray


@dataclass
class Case:
    op: str
    inputs: tuple
    attributes: dict
    results: int
    opset: int

    @property
    def feeds(self):
        return {f"x{n}": x for n, x in enumerate(self.inputs) if isinstance(x, np.ndarray)}

    def model(self):
        names = ["" if x is None else f"x{n}" for n, x in enumerate(self.inputs)]
        fed = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in self.feeds.items()
        ]
        stored = [
            numpy_helper.from_array(_array(x), name)
            for name, x in zip(names, self.inputs, strict=True)
            if name and name not in self.feeds
        ]
        results = [f"y{n}" for n in range(self.results)]
        node = helper.make_node(self.op, names, results, **self.attributes)
        graph = helper.make_graph([node], "case", fed, list(map(helper.make_empty_tensor_value_info, results)), stored)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=10)


def _array(given):
    if isinstance(given, Stored):
        return given.array
    array = np.array(given)
    return array.astype(np.float32) if array.dtype == np.float64 else array


def case(op, *inputs, results=1, opset=18, **attributes):
    return Case(op, inputs, {key: value for key, value in attributes.items() if value is not None}, results, opset)


def real(*shape):
    return np.asarray(RANDOM.normal(size=shape), np.float32)


def positive(*shape):
    return np.asarray(RANDOM.uniform(0.1, 0.9, shape), np.float32)


def whole(low, high, *shape, dtype=np.int64):
    return np.asarray(RANDOM.integers(low, high, shape), dtype)


def weight(*shape):
    return Stored(real(*shape))


def ints(*numbers):
    return np.array(numbers, np.int64)


def elementwise():
    for op in "Abs Acos Asin Asinh Atan Atanh Cos Cosh Erf Exp Log Reciprocal Sin Sinh Sqrt Tan Tanh".split():
        yield case(op, positive(2, 3))
    for op in "Ceil Floor HardSigmoid HardSwish Mish Neg Relu Round Selu Sigmoid Softplus Softsign Hardmax".split():
        yield case(op, real(3, 5) * 4)
    odd = np.array([np.nan, np.inf, -np.inf, -2, 0], np.float32)
    yield from (case(op, odd) for op in ["IsNaN", "IsInf"])
    yield case("Sign", odd[1:])
    yield case("IsInf", odd, detect_negative=0)
    for op in ["LeakyRelu", "Elu", "Celu", "ThresholdedRelu", "HardSigmoid", "Selu"]:
        yield case(op, real(3, 5), alpha=0.3)
    yield case("Shrink", real(3, 5), bias=0.2, lambd=0.4)
    for op in "Add Sub Mul Div Max Min Less LessOrEqual Greater GreaterOrEqual Equal".split():
        yield case(op, real(2, 1, 4), real(3, 1))
        yield case(op, -2.5, real(2, 3))
        yield case(op, whole(-9, 9, 2, 5, dtype=np.int32), Stored(np.array(-2, np.int32)))
        yield case(op, real(), [[0.5]])
    for op in ["And", "Or", "Xor", "Equal"]:
        yield case(op, real(2, 4) > 0, real(4) > 0)
    yield from (case(op, whole(0, 99, 5), whole(0, 99, 5)) for op in ["BitwiseAnd", "BitwiseOr", "BitwiseXor"])
    yield from (case("Mod", whole(-9, 9, 8), [-4], fmod=fmod) for fmod in (0, 1))
    yield case("Mod", real(8), [-0.4], fmod=1)
    yield from (case("Pow", positive(2, 3), exponent) for exponent in (2.0, -0.75, 3, real(3)))
    yield case("Pow", whole(1, 5, 4), whole(0, 3, 4, dtype=np.int32))
    yield from (case(op, real(2, 3), real(3), real(2, 1)) for op in ["Sum", "Mean", "Max"])
    yield from (
        case("Where", real(2, 3) > 0, *pair) for pair in [(real(3), real(2, 1)), (1.5, 2.5), (3, whole(0, 5, 3))]
    )
    yield from (
        case("Clip", real(2, 9) * 5, *ends) for ends in [(0.0, 6.0), (None, 0.5), (-1.0,), (real(), 3.0), (2.0, 1.0)]
    )
    yield from (case("Cast", real(7) * 3, to=to) for to in (TensorProto.INT32, TensorProto.BOOL, TensorProto.DOUBLE))
    yield from (case("PRelu", real(2, 3, 3), slope) for slope in (weight(3, 1), weight(3), weight(1), real(3)))
    yield from (case(op, real(2, 3, 4), axis=1) for op in ["Softmax", "LogSoftmax", "Hardmax"])
    yield case("Dropout", real(2, 3), 0.3, results=2)
    yield case("QuantizeLinear", real(2, 3), [0.01, 0.02, 0.03], Stored(np.array([1, -2, 3], np.int8)))
    yield case("DequantizeLinear", whole(0, 255, 2, 3, dtype=np.uint8), 0.5, Stored(np.array(9, np.uint8)))


def windows():
    paddings = [{}, {"pads": [1, 1, 1, 1]}, {"pads": [0, 1, 1, 1]}, {"pads": [2, 0, 2, 1]}]
    paddings += [{"auto_pad": "SAME_UPPER"}, {"auto_pad": "SAME_LOWER"}]
    for padding, strides in itertools.product(paddings, [[1, 1], [2, 3], [2, 2]]):
        x, window = real(2, 4, 8, 9), {"strides": strides, **padding}
        yield case("Conv", x, weight(6, 2, 3, 2), weight(6), group=2, **window)
        yield case("ConvTranspose", x, weight(4, 3, 4, 3), weight(6), group=2, **window)
        for ceil in (0, 1) if "auto_pad" not in padding else (0,):
            yield case("MaxPool", x, kernel_shape=[3, 3], ceil_mode=ceil, **window)
            yield case("AveragePool", x, kernel_shape=[3, 3], ceil_mode=ceil, **window)
        yield case("AveragePool", x, kernel_shape=[3, 3], count_include_pad=1, **window)
    x = real(1, 2, 9, 8)
    yield case("Conv", x, real(3, 2, 3, 3), real(3), dilations=[2, 1], pads=[1, 0, 0, 2])
    yield case("Conv", real(2, 3, 9), weight(4, 3, 4), auto_pad="SAME_UPPER", strides=[2])
    yield case("Conv", real(1, 2, 4, 5, 6), weight(3, 2, 2, 3, 1), pads=[0, 1, 0, 1, 1, 0])
    yield case("ConvTranspose", x, real(2, 3, 3, 3), strides=[2, 2], dilations=[2, 1], output_padding=[1, 0])
    yield case(
        "ConvTranspose", x, weight(2, 1, 3, 3), weight(1), strides=[2, 2], pads=[0, 1, 1, 0], output_padding=[0, 1]
    )
    yield case("ConvTranspose", x, weight(2, 1, 3, 3), strides=[2, 2], output_shape=[18, 16])
    yield case("MaxPool", x, kernel_shape=[3, 2], dilations=[2, 2], pads=[1, 1, 1, 1])
    yield case("MaxPool", real(2, 3, 7, 8), kernel_shape=[3, 3], strides=[2, 2], pads=[1, 0, 2, 1], results=2)
    yield case(
        "AveragePool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1], count_include_pad=1, ceil_mode=1
    )
    yield case("AveragePool", real(1, 2, 2, 5, 4), kernel_shape=[3, 3, 3], pads=[1] * 6)
    yield case("LpPool", x, kernel_shape=[2, 3], strides=[2, 1], pads=[1, 0, 0, 1], p=3)
    yield from (case(f"Global{kind}Pool", x) for kind in ["Average", "Max", "Lp"])
    yield case(
        "MaxUnpool", real(1, 1, 2, 2), ints(5, 7, 13, 15).reshape(1, 1, 2, 2), kernel_shape=[2, 2], strides=[2, 2]
    )


def layers():
    for a, b in itertools.product((0, 1), (0, 1)):
        yield case("Gemm", real(3, 3), weight(3, 3), weight(3), transA=a, transB=b)
    yield case("Gemm", real(2, 3), weight(3, 4), real(2, 1), alpha=0.5, beta=2.0)
    yield from (case("MatMul", real(2, 3, 4), other) for other in (weight(4, 5), weight(4), real(2, 4, 1)))
    yield case("MatMul", real(2, 3).astype(np.float64), Stored(RANDOM.normal(size=(3, 4))))
    yield case("Einsum", real(2, 3, 4), weight(3, 4, 5), equation="abc,bcd->ad")
    yield case("Einsum", real(2, 3), weight(3, 4, 5), equation="ac,cde->ade")
    yield case("Einsum", real(2, 3, 4), real(2, 4, 5), equation="...ij,...jk->...ki")
    yield from (case("Trilu", real(2, 4, 5), 1, upper=upper) for upper in (0, 1))
    yield case("Det", real(2, 3, 3))
    yield case("DFT", real(2, 8, 1), onesided=1)
    yield case("DFT", real(2, 8, 2), inverse=1)
    for shape in [(2, 3), (2, 3, 4), (2, 3, 4, 5)]:
        yield case(
            "BatchNormalization", real(*shape), weight(3), weight(3), weight(3), Stored(positive(3)), epsilon=0.01
        )
    yield case("BatchNormalization", real(2, 3, 4), real(3), real(3), real(3), positive(3))
    yield case("InstanceNormalization", real(2, 3, 4, 5), weight(3), weight(3), epsilon=0.1)
    yield case("LayerNormalization", real(2, 3, 4), weight(4), weight(4), results=3)
    yield case("LayerNormalization", real(2, 3, 4), real(3, 4), axis=1, epsilon=0.1)
    yield case("LRN", real(2, 7, 3, 2), size=5, alpha=0.5, beta=0.6, bias=2.0)
    yield from (case("LpNormalization", real(3, 4), axis=0, p=p) for p in (1, 2))
    yield case("MeanVarianceNormalization", real(2, 3, 4, 5))
    for (op, gates), direction in itertools.product(
        [("LSTM", 4), ("GRU", 3), ("RNN", 1)], ["forward", "reverse", "both"]
    ):
        ways, results = 1 + (direction == "both"), 2 + (op == "LSTM")
        cell = {"hidden_size": 3, "direction": direction.replace("both", "bidirectional"), "results": results}
        given = real(5, 2, 4), weight(ways, gates * 3, 4), weight(ways, gates * 3, 3), weight(ways, gates * 6)
        states = [real(ways, 2, 3) for _ in range(results - 1)]
        yield case(op, *given, None, *states, linear_before_reset=1 if op == "GRU" else None, **cell)
        peepholes = [weight(ways, 9)] * (op == "LSTM")
        yield case(op, *given, np.array([3, 5], np.int32), *states, *peepholes, **cell)
    yield case("RNN", real(5, 2, 4), weight(1, 3, 4), weight(1, 3, 3), hidden_size=3, activations=["Relu"])


def reductions():
    for op in "Sum Mean Max Min Prod L1 L2 SumSquare LogSum LogSumExp".split():
        yield case(f"Reduce{op}", positive(2, 3, 4), [0, -1], keepdims=0)
        yield case(f"Reduce{op}", positive(2, 3, 4))
    for op in ["ReduceSum", "ReduceMean", "ReduceProd", "ReduceMax"]:
        yield case(op, whole(-5, 5, 3, 4, dtype=np.int32), [1])
    yield case("ReduceSum", real(2, 3), noop_with_empty_axes=1)
    ties = whole(0, 3, 3, 9).astype(np.float32)
    for op, last in itertools.product(["ArgMax", "ArgMin"], (0, 1)):
        yield case(op, ties, axis=1, keepdims=last, select_last_index=last)
    yield from (case("TopK", ties, [4], largest=largest, results=2) for largest in (0, 1))
    for exclusive, reverse in itertools.product((0, 1), (0, 1)):
        yield case("CumSum", whole(0, 9, 2, 5, dtype=np.int32), 1, exclusive=exclusive, reverse=reverse)
    yield case("NonZero", ties)
    yield from (case("Unique", whole(0, 5, 12), sorted=order, results=4) for order in (0, 1))


def moves():
    x = real(2, 3, 4, 5)
    yield from (case("Reshape", x, shape) for shape in ([0, -1], [4, 0, -1], [-1], ints(0, 20, -1)))
    yield from (case("Flatten", x, axis=axis) for axis in (0, 1, 2, 3, 4, -1))
    yield from (case("Transpose", x, perm=perm) for perm in (None, [0, 2, 1, 3], [1, 2, 3, 0]))
    yield from (case("Squeeze", real(2, 1, 3, 1), *axes) for axes in ([], [[1]], [[-1, 1]]))
    yield from (case("Unsqueeze", real(2, 3), axes) for axes in ([-1], [3, 0], [1, -1]))
    yield case("Concat", x, weight(2, 1, 4, 5), axis=-3)
    yield case("Split", x, axis=3, num_outputs=3, results=3)
    yield from (case("Split", x, sizes, axis=3, results=2) for sizes in ([1, 4], ints(5, 0)))
    yield case("Split", real(2, 8), axis=1, num_outputs=8, results=8)
    yield from (case("Expand", real(3, 1), shape) for shape in ([2, 1, 4], [1], ints(2, 1, 4)))
    yield from (case("Tile", real(2, 3), repeats) for repeats in ([2, 3], ints(1, 2)))
    for mode in ["constant", "reflect", "edge"]:
        yield from (
            case("Pad", x, pads, mode=mode) for pads in ([0, 0, 1, 2, 0, 0, 3, 0], ints(1, 2, 0, 0, 0, 1, 0, 3))
        )
    yield case("Pad", x, [1, -1, 0, 2], 2.5, [1, -1])
    yield from (case("DepthToSpace", real(1, 12, 2, 3), blocksize=2, mode=mode) for mode in ["DCR", "CRD"])
    yield case("SpaceToDepth", real(1, 3, 4, 6), blocksize=2)
    yield case("ReverseSequence", x, ints(1, 3), batch_axis=0, time_axis=1)
    yield case("ReverseSequence", x, ints(1, 2, 0))
    for start, stop, step in [
        (1, FAR, 2),
        (-3, -1, 1),
        (-1, -FAR, -1),
        (3, 0, -2),
        (-9, -FAR, -1),
        (9, 2, 1),
        (FAR, 1, -1),
    ]:
        yield case("Slice", x, [start, 1], [stop, 3], [-1, 1], [step, 1])
        yield case("Slice", x, ints(start), ints(stop), [2], ints(step))
    for indices in (1, [2, -1], whole(-3, 3, 2, 5), whole(0, 3), whole(0, 3, 4, dtype=np.int32)):
        yield case("Gather", x, indices, axis=1)
    yield case("Gather", weight(7, 3), whole(0, 7, 2, 4))
    yield case("GatherElements", x, whole(-4, 4, 2, 3, 6, 5), axis=2)
    yield from (case("GatherND", x, whole(-2, 2, 2, 6, 2), batch_dims=batch) for batch in (0, 1))
    for reduction in ["none", "add", "mul", "max"]:
        rows = [[0, 1], [1, -1], [0, 1 + (reduction == "none")]]
        yield case("ScatterND", x, np.array(rows), real(3, 4, 5), reduction=reduction)
        yield case("ScatterElements", real(3, 4), np.array(rows), real(3, 2), axis=1, reduction=reduction)
    yield from (case("Compress", x, np.array([True, False, True]), axis=axis) for axis in (None, 1))
    yield from (case("OneHot", whole(-6, 6, 2, 3), 4, [0.5, 2.0], axis=axis) for axis in (-1, 0))
    yield from (case("Shape", x, start=start) for start in (0, -2))
    yield case("Size", x)
    yield case("ConstantOfShape", ints(2, 3), value=numpy_helper.from_array(np.array([7], np.int32)))
    yield from (case("Range", np.array(a), np.array(b), np.array(c)) for a, b, c in [(0, 5, 1), (9, -2, -3), (4, 1, 1)])
    yield case("Range", np.array(0.5, np.float32), 2.0, 0.4)
    yield case("EyeLike", real(3, 4), k=1)


def images():
    x = real(1, 2, 5, 6)
    modes = [{"mode": "linear"}, {"mode": "cubic"}, {"mode": "cubic", "cubic_coeff_a": -0.5, "exclude_outside": 1}]
    modes += [{"nearest_mode": mode} for mode in ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]]
    for mode, how in itertools.product(modes, ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]):
        options = {**mode, "coordinate_transformation_mode": how}
        yield case("Resize", x, None, None, [1, 2, 13, 4], **options)
        yield case("Resize", x, None, [1.0, 1.0, 2.0, 2.0], **options)
    yield case("Resize", x, None, [1.0, 1.0, 1.7, 0.6], mode="linear")
    yield case("Resize", x, None, None, ints(1, 9), axes=[2, 3], mode="linear")
    yield case("Resize", real(1, 4, 5, 3), None, None, [1, 7, 3, 3], mode="linear")
    yield case("GridSample", x, real(1, 3, 4, 2), padding_mode="border")
    for centred in (0, 1):
        yield case(
            "NonMaxSuppression", positive(2, 20, 4), positive(2, 3, 20), [4], [0.3], [0.2], center_point_box=centred
        )
    regions = np.array([[0, 1, 1, 9, 7], [1, 0, 3, 5, 30], [1, 20, 20, 22, 22]], np.float32)
    yield case("MaxRoiPool", real(2, 3, 6, 7), regions, pooled_shape=[2, 3], spatial_scale=0.5)
    yield case("Col2Im", real(1, 8, 6), [3, 4], [2, 2])
    x = real(1, 2, 9, 12)
    for mode, exclude in itertools.product(["linear", "cubic"], (0, 1)):
        yield case("Resize", x, None, None, [1, 2, 4, 17], mode=mode, antialias=1, exclude_outside=exclude)
    for policy in ["not_larger", "not_smaller"]:
        yield case("Resize", x, None, None, [7, 7], axes=[2, 3], mode="linear", keep_aspect_ratio_policy=policy)
    for mode in ["nearest", "linear"]:
        crop = {"mode": mode, "coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 7.0}
        yield case("Resize", x, [0, 0, 0.13, -0.2, 1, 1, 1.2, 0.7], None, [1, 2, 5, 11], **crop)
    symmetric = {"mode": "linear", "coordinate_transformation_mode": "half_pixel_symmetric"}
    yield case("Resize", x, None, [1.0, 1.0, 1.7, 0.6], **symmetric, opset=19)
    regions = np.array([[1, 1, 9, 7], [0.5, 3, 5, 30], [-4, -3, 2.2, 1], [3, 3, 3.5, 3.2]], np.float32)
    for mode, ratio, how in itertools.product(["avg", "max"], (0, 2), ["half_pixel", "output_half_pixel"]):
        options = {"mode": mode, "sampling_ratio": ratio, "coordinate_transformation_mode": how, "spatial_scale": 0.7}
        yield case("RoiAlign", real(2, 3, 6, 7), regions, ints(1, 0, 1, 0), output_height=2, output_width=3, **options)


def quantised():
    def steps(*shape, dtype=np.uint8):
        return whole(np.iinfo(dtype).min // 2, np.iinfo(dtype).max // 2, *shape, dtype=dtype)

    for dtype in (np.int8, np.uint8, np.int16, np.uint16):
        zeros = Stored(steps(3, dtype=dtype))
        yield case("QuantizeLinear", real(3, 2, 4), [1e-2, 2e-3, 1e-5], zeros, axis=0, opset=21)
        yield case("DequantizeLinear", steps(2, 4, 3, dtype=dtype), [0.1, 0.2, 0.3], zeros, axis=-1, opset=21)
    yield case("DequantizeLinear", steps(2, 3, dtype=np.int32), 1e-6)
    blocks = Stored(positive(2, 3) / 50), Stored(steps(2, 3))
    yield case("QuantizeLinear", real(2, 5), *blocks, block_size=2, opset=21)
    yield case("DequantizeLinear", steps(2, 5), *blocks, block_size=2, opset=21)
    yield from (case("DynamicQuantizeLinear", x, results=3) for x in (real(3, 4), positive(5), real(2) * 0))
    matrix, kernel, zero = Stored(steps(4, 5, dtype=np.int8)), Stored(steps(6, 2, 3, 2)), Stored(steps())
    yield case("MatMulInteger", steps(2, 3, 4), matrix, steps(), Stored(steps(5, dtype=np.int8)))
    yield case("QLinearMatMul", steps(3, 4), 0.1, zero, matrix, 0.03, Stored(np.array(-3, np.int8)), 0.41, zero)
    window = {"group": 2, "pads": [1, 0, 2, 1], "strides": [2, 1]}
    yield case("ConvInteger", steps(2, 4, 5, 6), kernel, zero, zero, **window)
    scaled = kernel, Stored(positive(6) / 9), zero, 0.93, zero, Stored(whole(-999, 999, 6, dtype=np.int32))
    yield case("QLinearConv", steps(2, 4, 5, 6), 0.1, zero, *scaled, **window)


def unusual_cells():
    others = [
        {"activations": ["HardSigmoid", "Elu", "Softsign"], "activation_alpha": [0.3, 0.7], "activation_beta": [0.4]},
        {
            "activations": ["ScaledTanh", "Affine", "Relu"],
            "activation_alpha": [0.9, 0.2],
            "activation_beta": [0.7, 0.1],
        },
        {"activations": ["Softplus", "LeakyRelu", "Tanh"], "activation_alpha": [0.2], "clip": 0.8},
    ]
    for op, gates, count in [("LSTM", 4, 3), ("GRU", 3, 2), ("RNN", 1, 1)]:
        given = real(5, 3, 4), weight(2, gates * 3, 4), weight(2, gates * 3, 3), weight(2, gates * 6)
        cell, lengths = {"hidden_size": 3, "direction": "bidirectional"}, np.array([3, 0, 5], np.int32)
        reset = {"linear_before_reset": 1} if op == "GRU" else {}
        yield case(op, *given, lengths, real(2, 3, 3), **cell, **reset, results=2)
        one_way = given[0], *(Stored(x.array[:1]) for x in given[1:])
        for other in others:
            own = other | {"activations": other["activations"][:count]}
            yield case(op, *one_way, lengths, real(1, 3, 3), hidden_size=3, **own, results=2)
    given = real(5, 3, 4), weight(1, 12, 4), weight(1, 12, 3), weight(1, 24)
    yield case("LSTM", *given, np.array([3, 0, 5], np.int32), real(1, 3, 3), real(1, 3, 3), hidden_size=3, results=3)
    yield case("LSTM", *given, hidden_size=3, input_forget=1, results=3)


def newer_opsets():
    x, q, k, v = real(2, 4, 6, 7), real(2, 4, 3, 8), real(2, 2, 5, 8), real(2, 2, 5, 6)
    masks = [None, real(3, 5), real(2, 1, 3, 5) > -0.7]
    yield from (case("Attention", q, k, v, mask, scale=0.3, opset=23) for mask in masks)
    yield case(
        "Attention", real(2, 5, 32), real(2, 5, 16), real(2, 5, 6), q_num_heads=4, kv_num_heads=2, is_causal=1, opset=23
    )
    past = real(2, 2, 4, 8), real(2, 2, 4, 6)
    yield case("Attention", q, k[:, :, :3], v[:, :, :3], real(3, 7), *past, is_causal=1, results=3, opset=23)
    yield case("Attention", q, k, v, real(3, 9), *past, softcap=2.0, qk_matmul_output_mode=3, results=4, opset=23)
    yield case("Attention", q, k, v, None, None, None, ints(4, 5), opset=24)
    tables = weight(9, 3), weight(9, 3), whole(0, 9, 2, 3)
    yield case("RotaryEmbedding", q, *tables, rotary_embedding_dim=6, interleaved=1, opset=23)
    yield case("RotaryEmbedding", real(2, 3, 12), real(2, 3, 2), real(2, 3, 2), num_heads=3, opset=23)
    yield case("RMSNormalization", x, weight(7), epsilon=0.1, opset=23)
    yield case("RMSNormalization", x, real(6, 7), axis=2, opset=23)
    yield case("GroupNormalization", x, weight(4), weight(4), num_groups=2, epsilon=0.1, opset=21)
    yield from (case("GridSample", x, real(2, 3, 4, 2), mode=mode, opset=20) for mode in ["linear", "cubic"])
    yield case("GridSample", real(1, 2, 3, 4, 5), real(1, 2, 3, 2, 3), align_corners=1, opset=20)
    yield case("AffineGrid", real(2, 2, 3), [2, 3, 4, 5], opset=20)
    window = {"pads": [1, 0, 2, 1], "strides": [2, 1], "dilations": [1, 2]}
    bent = weight(6, 2, 3, 2), real(2, 24, 4, 6), weight(6), positive(2, 12, 4, 6)
    yield case("DeformConv", x, *bent, group=2, offset_group=2, **window, opset=22)
    for counted in (0, 1):
        yield case("AveragePool", x, kernel_shape=[3, 2], count_include_pad=counted, **window, opset=19)
    yield case("LpPool", x, kernel_shape=[3, 2], **window)
    yield case("MaxPool", x, kernel_shape=[3, 2], storage_order=1, results=2)
    yield from (case("Pad", x, pads, mode="wrap", opset=19) for pads in ([0, 0, 1, 2, 0, 0, 3, 0], [1, 0, 0, 0] * 2))
    yield case("Pad", x, [0, 0, -1, 2, 0, 0, 3, -2], mode="edge")
    yield from (case(op, x, opset=24) for op in ["Gelu", "Swish"])
    yield case("TensorScatter", x, real(2, 4, 3, 7), ints(1, 5), mode="circular", opset=24)
    yield case("CumProd", x, 2, exclusive=1, reverse=1, opset=26)
    yield case("ReduceMax", x > 1, [1], opset=20)
    yield case("DFT", real(2, 3, 8, 2), opset=20)
    yield case("STFT", real(2, 20, 1), 3, Stored(positive(8)))
    yield case("CenterCropPad", x, [3, 10], axes=[2, 3])
    yield case("SoftmaxCrossEntropyLoss", x, whole(0, 4, 2, 6, 7), Stored(positive(4)), ignore_index=2, results=2)


CASES = {}
FAMILIES = elementwise, windows, layers, reductions, moves, images, quantised, unusual_cells, newer_opsets
for each in (each for family in FAMILIES for each in family()):
    CASES[f"{each.op.lower()}_{sum(other.op == each.op for other in CASES.values())}"] = each
