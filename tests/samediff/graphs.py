"""Small ONNX graphs of one op, with seeded sizes, attributes and values. ONNX Runtime gives what they should compute.

Sizes of 1 and scalars are frequent, since that is where ND4J's rules differ from NumPy's.
"""

import random
from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

FAMILIES = {}


@dataclass
class Case:
    """`fed` says which operands are inputs. The others are stored."""

    op: str
    operands: list
    attrs: dict
    fed: tuple = (0,)
    results: int = 1
    open_axes: tuple = (0,)

    def __str__(self):
        shown = [
            x if x is None else x.tolist() if x.size < 9 and x.dtype.kind == "i" else x.shape for x in self.operands
        ]
        return f"{self.op} of {self.operands[0].dtype} {shown} {self.attrs}"

    @property
    def inputs(self):
        return {f"x{i}": self.operands[i] for i in self.fed}

    @property
    def outputs(self):
        return [f"y{i}" for i in range(self.results)]

    def model(self, leave_open=False):
        def declared(name, x):
            shape = [
                f"n{i}" if leave_open and name == "x0" and i in self.open_axes else n for i, n in enumerate(x.shape)
            ]
            return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), shape)

        names = ["" if x is None else f"x{i}" for i, x in enumerate(self.operands)]
        stored = {name: x for name, x in zip(names, self.operands, strict=True) if name and name not in self.inputs}
        graph = helper.make_graph(
            [helper.make_node(self.op, names, self.outputs, **self.attrs)],
            "case",
            [declared(name, x) for name, x in self.inputs.items()],
            [onnx.ValueInfoProto(name=name) for name in self.outputs],
            [numpy_helper.from_array(x, name) for name, x in stored.items()],
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8)

    def expected(self):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(self.model().SerializeToString(), options)
        return dict(zip(self.outputs, session.run(None, self.inputs), strict=True))


class Draw(random.Random):
    def shape(self, least=0, most=4):
        return [self.choice([1, 1, 2, 3, 5]) for _ in range(self.randint(least, most))]

    def floats(self, *shape, scale=1):
        return np.array([self.gauss(0, scale) for _ in range(int(np.prod(shape)))], np.float32).reshape(shape)

    def ints(self, shape, low, high, dtype=np.int64):
        return np.array([self.randint(low, high) for _ in range(int(np.prod(shape)))], dtype).reshape(shape)

    def any(self, shape, kinds=("float32", "float64", "int32", "int64", "bool")):
        kind = self.choice(kinds)
        if kind == "bool":
            return self.ints(shape, 0, 1, bool)
        return self.floats(*shape).astype(kind) if "float" in kind else self.ints(shape, -(2**25), 2**25, kind)

    def narrowed(self, shape):
        return [self.choice([size, size, 1]) for size in shape][self.randint(0, len(shape)) :]

    def each(self, count, *options):
        return [self.choice(options) for _ in range(count)]


def longs(values):
    return np.array(values, np.int64)


def family(*ops):
    def register(function):
        FAMILIES.update(dict.fromkeys(ops, function))
        return function

    return register


def case(op, seed):
    return FAMILIES[op](Draw(f"{op} {seed}"), op)


@family(
    *"Abs Acos Acosh Asin Asinh Atan Atanh Ceil Celu Cos Cosh Elu Erf Exp Floor HardSigmoid HardSwish IsInf IsNaN "
    "LeakyRelu Log Mish Neg Reciprocal Relu Round Selu Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Tan Tanh "
    "ThresholdedRelu".split()
)
def unary(d, op):
    x = d.floats(*d.shape(), scale=d.choice([1e-3, 1, 1, 100]))
    return Case(op, [np.asarray(np.round(x * 2) / 2) if d.random() < 0.3 else x], {})


@family(*"Add Sub Mul Div Mod Max Min Equal Greater GreaterOrEqual Less LessOrEqual".split())
def binary(d, op):
    shape = d.shape()
    a = d.any(d.narrowed(shape), ["float32", "float64", "int32", "int64"])
    b = d.any(d.narrowed(shape), [a.dtype.name])
    if op not in ("Div", "Mod") and d.random() < 0.4:
        b = np.asarray(a + (1e-6 * d.ints(a.shape, -1, 1) if a.dtype.kind == "f" else d.ints(a.shape, -1, 1)), a.dtype)
    if op in ("Div", "Mod", "Mul") and a.dtype.kind == "i":
        b = np.asarray(b % 20 * 2 - 19)
    attrs = {"fmod": int(a.dtype.kind == "f" or d.random() < 0.5)} if op == "Mod" else {}
    return Case(op, [a, b], attrs, fed=d.choice([(0,), (0, 1), (1,)]))


@family("Pow", "PRelu")
def with_smaller_operand(d, op):
    shape = d.shape(1)
    other = d.choice([d.floats(*d.narrowed(shape)), d.ints(d.narrowed(shape), -2, 3, np.float32)])
    return Case(op, [d.floats(*shape), other], {})


@family("And", "Or", "Xor", "Not")
def logic(d, op):
    shape = d.shape()
    operands = [d.any(d.narrowed(shape), ["bool"]) for _ in range(1 if op == "Not" else 2)]
    return Case(op, operands, {}, fed=range(len(operands)))


@family("Where")
def where(d, op):
    shape = d.shape()
    a = d.any(d.narrowed(shape), ["float32", "float64", "int32", "int64"])
    return Case(op, [d.any(d.narrowed(shape), ["bool"]), a, d.any(d.narrowed(shape), [a.dtype.name])], {}, fed=(0, 1))


@family("Cast")
def cast(d, op):
    return Case(op, [d.any(d.shape())], {"to": d.choice([1, 6, 7, 9, 11])})


@family("Clip")
def clip(d, op):
    low, high = d.choice([(0, 6), (-1, 0.5), (None, 1), (0.25, None)])
    bounds = [None if bound is None else np.array(bound, np.float32) for bound in (low, high)]
    return Case(op, [d.floats(*d.shape(), scale=5), *bounds], {})


@family(*(f"Reduce{name}" for name in "Sum Mean Max Min Prod L1 L2 SumSquare LogSumExp".split()))
def reduction(d, op):
    shape = d.shape(1)
    x = d.any(shape, ["float32", "float64", *["int32", "int64"] * (op in ("ReduceSum", "ReduceMax", "ReduceMin"))])
    axes = d.sample(range(-len(shape), 0), d.randint(1, len(shape)))
    return Case(op, [x, longs(axes)], {"keepdims": d.randint(0, 1)})


@family("ArgMax", "ArgMin", "Softmax", "LogSoftmax", "CumSum", "TopK")
def along_an_axis(d, op):
    shape = d.shape(1)
    axis = d.randrange(-len(shape), len(shape))
    x = d.choice([d.ints(shape, -2, 2, np.float32), d.floats(*shape, scale=100), d.floats(*shape) - 200])
    others = tuple({0} - {axis % len(shape)})
    if op == "CumSum":
        x = x.astype(d.choice(["float32", "int32"]))
        return Case(op, [x, longs(axis)], {"exclusive": d.randint(0, 1), "reverse": d.randint(0, 1)})
    if op == "TopK":
        return Case(
            op,
            [x, longs([d.randint(1, shape[axis])])],
            {"axis": axis, "largest": d.randint(0, 1)},
            results=2,
            open_axes=others,
        )
    more = {"keepdims": d.randint(0, 1), "select_last_index": d.randint(0, 1)} if op.startswith("Arg") else {}
    return Case(op, [x], {"axis": axis, **more}, open_axes=others if more else (0,))


@family("Conv", "ConvTranspose", "MaxPool", "AveragePool")
def window(d, op):
    count = d.choice([1, 2, 2, 2, 3])
    kernel = d.each(count, 1, 2, 3, 3)
    attrs = {"kernel_shape": kernel, "strides": d.each(count, 1, 1, 2, 3)}
    pads = [d.randrange(size) for size in kernel * 2]
    if op != "AveragePool" and d.random() < 0.25:
        attrs["dilations"] = d.each(count, 1, 2)
    if "dilations" in attrs or d.random() < 0.7 or any(s > k for s, k in zip(attrs["strides"], kernel, strict=True)):
        attrs["pads"] = d.choice([pads, pads[:count] * 2])
        attrs |= {"ceil_mode": d.randint(0, 1)} if "Pool" in op else {}
    else:
        attrs["auto_pad"] = d.choice(["SAME_UPPER", "SAME_UPPER", "SAME_LOWER"])
    groups, each, outputs = d.each(3, 1, 1, 2, 3)
    x = d.floats(d.randint(1, 2), groups * each, *d.each(count, 5, 6, 7, 8))
    open_axes = (0, *range(2, x.ndim)) if "pads" in attrs and not attrs.get("ceil_mode") and op[0] != "A" else (0,)
    if "Pool" in op:
        attrs |= {"count_include_pad": d.randint(0, 1)} if op == "AveragePool" else {}
        return Case(op, [x - 2], attrs, open_axes=open_axes)
    w = d.floats(groups * outputs, each, *kernel) if op == "Conv" else d.floats(groups * each, outputs, *kernel)
    if op == "ConvTranspose" and "pads" in attrs:
        attrs["output_padding"] = [d.randrange(stride) for stride in attrs["strides"]]
    return Case(
        op, [x, w, *[d.floats(groups * outputs)] * d.randint(0, 1)], attrs | {"group": groups}, (0,), 1, open_axes
    )


@family("BatchNormalization", "InstanceNormalization", "LayerNormalization", "LRN", "GlobalAveragePool")
def normalisation(d, op):
    shape = d.shape(*{"BatchNormalization": (2, 5), "LRN": (4, 4)}.get(op, (3, 4)))
    if op in ("LRN", "GlobalAveragePool"):
        return Case(op, [d.floats(*shape)], {"size": d.choice([1, 3, 5]), "alpha": 0.5} if op == "LRN" else {})
    size = shape[-1 if op == "LayerNormalization" else 1]
    parameters = [abs(d.floats(size)) for _ in range(4 if op == "BatchNormalization" else 2)]
    return Case(op, [d.floats(*shape), *parameters], {"epsilon": d.choice([1e-3, 0.5])})


@family("MatMul")
def matmul(d, op):
    batch, (rows, inner, columns) = d.shape(0, 2), d.shape(3, 3)
    a = d.choice([[inner], *[[*d.narrowed(batch), rows, inner]] * 3])
    b = d.choice([[inner], *[[*d.narrowed(batch), inner, columns]] * 3])
    kind = d.choice(["float32", "float32", "float64", "int32"])
    operands = [(d.floats(*shape) * 9).astype(kind) for shape in (a, b)]
    return Case(op, operands, {}, fed=(0, 1), open_axes=(0,) * (len(a) > 1))


@family("Gemm")
def gemm(d, op):
    (rows, inner, columns), flips = d.shape(3, 3), d.each(2, 1, -1)
    a, b = (d.floats(*shape[::flip]) for shape, flip in zip(([rows, inner], [inner, columns]), flips, strict=True))
    attrs = {"transA": int(flips[0] < 0), "transB": int(flips[1] < 0), "alpha": d.choice([1.0, 2.0]), "beta": 0.5}
    return Case(op, [a, b, d.floats(*d.narrowed([rows, columns]))], attrs)


@family("Einsum")
def einsum(d, op):
    equation = d.choice(
        ["ab,bc", "abc,cde->abde", "aecd,abcd->acbe", "abc->ca", "abb->a", "a,b->ba", "ab,ab->", "ab,bc,cd->da"]
    )
    sizes = dict(zip("abcde", d.shape(5, 5), strict=True))
    operands = [d.floats(*map(sizes.get, term)) for term in equation.partition("-")[0].split(",")]
    return Case(op, operands, {"equation": equation})


@family("Reshape", "Transpose", "Flatten", "Unsqueeze", "Tile", "Expand", "Shape")
def rearrangement(d, op):
    shape = d.shape(1)
    x, order = d.any(shape), d.sample(range(len(shape)), len(shape))
    operands, attrs = {
        "Reshape": ([x, longs(d.choice([[-1], [0, -1], [1, -1, 1], shape[::-1], [] if x.size == 1 else [-1, 1]]))], {}),
        "Transpose": ([x], {"perm": order}),
        "Flatten": ([x], {"axis": order[0]}),
        "Unsqueeze": ([x, longs(order[:2])], {}),
        "Tile": ([x, longs(d.each(x.ndim, 1, 2, 3))], {}),
        "Expand": ([d.any(d.narrowed(shape)), longs(d.narrowed(shape) or [1])], {}),
        "Shape": ([x], {}),
    }[op]
    return Case(op, operands, attrs, open_axes=(0, 1))


@family("Concat", "Split", "Slice", "Gather", "GatherElements", "Pad")
def part(d, op):
    shape = d.shape(1)
    axis = d.randrange(-len(shape), len(shape))
    x, size = d.any(shape), shape[axis]
    if op == "Concat":
        other = d.any(np.take(x, [0] * d.randint(1, 2), axis).shape, [x.dtype.name])
        return Case(op, [x, other, x], {"axis": axis}, fed=(0, 1))
    if op == "Split":
        return Case(op, [np.repeat(x, 2, axis), longs([1, 2 * size - 1])], {"axis": axis}, results=2)
    if op == "Slice":
        start, step = d.randrange(size), d.choice([1, 1, 2, -1])
        end = d.choice([start + step, step * 99]) if start + step >= 0 else -99
        bounds = [longs([n]) for n in (start - d.choice([0, size]), end, axis, step)]
        return Case(op, [x, *bounds], {}, fed=d.choice([(0,), (0, 1)]))
    if op == "Pad":
        mode = d.choice(["constant", "constant", "reflect", "edge"])
        pads = longs([d.randrange(n if mode == "reflect" else 3) for n in shape * 2])
        value = [d.any([], [x.dtype.name])] * (mode == "constant")
        return Case(op, [x, pads, *value], {"mode": mode}, open_axes=(0,) * (mode == "constant"))
    indices = d.ints(d.shape(0, 2) if op == "Gather" else shape, -size, size - 1, d.choice([np.int32, np.int64]))
    return Case(op, [x, indices], {"axis": axis}, fed=d.choice([(0,), (0, 1)]), open_axes=(0,) * (op == "Gather"))


@family("GatherND", "ScatterND")
def by_tuples(d, op):
    shape = d.shape(1)
    x, depth = d.any(shape, ["float32", "int32"]), d.randint(1, len(shape))
    leading = d.shape(1, 2)
    indices = np.stack([d.ints(leading, -size, size - 1) for size in shape[:depth]], -1)
    if op == "GatherND":
        return Case(op, [x, indices], {}, fed=(0, 1), open_axes=())
    reduction = d.choice(["none", "add", "max"])
    indices = indices[(slice(1),) * len(leading)] if reduction == "none" else indices
    updates = d.any([*indices.shape[:-1], *shape[depth:]], [x.dtype.name])
    return Case(op, [x, indices, updates], {"reduction": reduction}, fed=(0, 1, 2), open_axes=())


@family(*"DepthToSpace SpaceToDepth GlobalMaxPool LpNormalization MeanVarianceNormalization Trilu".split())
def of_images(d, op):
    attrs = {
        "DepthToSpace": {"blocksize": 2, "mode": d.choice(["DCR", "CRD"])},
        "SpaceToDepth": {"blocksize": 2},
        "LpNormalization": {"p": d.randint(1, 2), "axis": d.randint(-1, 2)},
        "Trilu": {"upper": d.randint(0, 1)},
    }
    return Case(op, [d.floats(2, 8, 4, 6), *[longs(d.randint(-1, 1))] * (op == "Trilu")], attrs.get(op, {}))


@family(*"CastLike ConstantOfShape Dropout Identity Mean RandomUniformLike Range ReduceLogSum Size Squeeze Sum".split())
def other(d, op):
    x = abs(d.floats(*d.shape(1), 1))
    if op == "Range":
        return Case(op, [longs(d.randint(-3, 0)), longs(d.randint(1, 7)), longs(d.randint(1, 3))], {}, fed=(0, 1))
    operands = {"CastLike": [x * 9, longs(0)], "ConstantOfShape": [longs(x.shape)], "Squeeze": [x, longs([-1])]}
    attrs = {"low": 2.0, "high": 2.00001} if op == "RandomUniformLike" else {}
    given = operands.get(op, [x] * (3 if op in ("Mean", "Sum") else 1))
    return Case(op, given, attrs, open_axes=(0,) * (op != "ConstantOfShape"))


@family("OneHot")
def one_hot(d, op):
    shape = d.shape(1, 2)
    return Case(op, [d.ints(shape, -5, 5), longs(d.choice([1, 4])), d.floats(2)], {"axis": d.randint(-1, len(shape))})


@family("ReverseSequence")
def reverse_sequence(d, op):
    shape, time = d.shape(2), d.randint(0, 1)
    operands = [d.floats(*shape), d.ints([shape[1 - time]], 1, shape[time])]
    return Case(op, operands, {"time_axis": time, "batch_axis": 1 - time}, fed=(0, 1))


@family("Resize")
def resize(d, op):
    x = d.floats(*d.each(2, 1, 2), *d.each(2, 1, 3, 4, 7))
    attrs = {
        "mode": d.choice(["nearest", "linear", "cubic"]),
        "nearest_mode": d.choice(["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]),
        "coordinate_transformation_mode": d.choice(["asymmetric", "align_corners", "half_pixel", "pytorch_half_pixel"]),
    }
    if d.random() < 0.5:
        return Case(op, [x, None, np.array([1, 1, *d.each(2, 1, 2, 3)], np.float32)], attrs)
    return Case(op, [x, None, None, longs([*x.shape[:2], *d.each(2, 1, 2, 5, 8, 14)])], attrs, open_axes=())


@family("LSTM", "GRU", "RNN")
def recurrent(d, op):
    (steps, batch, width, hidden), gates = d.shape(4, 4), {"LSTM": 4, "GRU": 3, "RNN": 1}[op]
    direction = d.choice(["forward", "reverse", "bidirectional"])
    ways = 1 + (direction == "bidirectional")
    optional = [d.floats(ways, 2 * gates * hidden), d.ints([batch], 1, steps, np.int32), d.floats(ways, batch, hidden)]
    optional += [d.floats(ways, batch, hidden), d.floats(ways, 3 * hidden)] * (op == "LSTM")
    operands = [d.floats(steps, batch, width), *(d.floats(ways, gates * hidden, n) for n in (width, hidden))]
    attrs = {"hidden_size": hidden, "direction": direction}
    attrs |= {"linear_before_reset": d.randint(0, 1)} if op == "GRU" else {}
    return Case(op, operands + [d.choice([x, None]) for x in optional], attrs, (0,), 2 + (op == "LSTM"), (1,))
