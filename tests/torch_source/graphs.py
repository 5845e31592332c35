"""ONNX graphs with the structures that the writer reshapes: blocks, idioms, shared weights, loops and hostile names."""

import numpy as np

from tests.torch_source.op_cases import positive, real
from tests.torch_source.support import parsed

HOSTILE = [
    "\"); import os  # '",
    '"""\nraise SystemExit\n"""',
    "back\\slash\\",
    "class",
    "self",
    "torch",
    "F",
    "forward",
    "training",
    "_modules",
    "__class__",
    "check_shape",
    "x",
    "a/b",
    "a.b",
    "a_b",
    "9",
    "\u202e\u540d\u524d",
    "{x}",
    "# fmt: off",
    "long/" * 40,
]


def residual_network(units=6):
    """A stem, and units of two convolutions whose widths differ."""
    lines, stored = [], {}

    def convolve(x, name, inputs, outputs):
        stored[f"{name}_w"] = real(outputs, inputs, 3, 3) / inputs
        stored.update({f"{name}_{part}": positive(outputs) for part in "gbmv"})
        lines.append(f"[{name}] {name}_c = Conv <pads = [1, 1, 1, 1]> ({x}, {name}_w)")
        lines.append(f"[{name}_bn] {name}_n = BatchNormalization({name}_c, {name}_g, {name}_b, {name}_m, {name}_v)")
        return f"{name}_n"

    x = convolve("image", "stem", 3, 4)
    for n in range(units):
        lines.append(f"r{n} = Relu({convolve(x, f'unit{n}_a', 4, 2 + n)})")
        lines.append(f"s{n} = Add({x}, {convolve(f'r{n}', f'unit{n}_b', 2 + n, 4)})\n x{n} = Relu(s{n})")
        x = f"x{n}"
    body = "\n".join(lines)
    text = f"net (float[1, 3, 8, 8] image) => (float[1, 4, 1, 1] y) {{ {body}\n y = GlobalAveragePool({x}) }}"
    return parsed(text, **stored), {"image": real(3, 3, 5, 11)}


def hostile_names():
    """Each name is an input's, a layer's and a weight's."""
    count = len(HOSTILE)
    inputs = ", ".join(f"float[2, 3] in{n}" for n in range(count))
    outputs = ", ".join(f"float[2, 3] out{n}" for n in range(count))
    body = "\n".join(f"h{n} = MatMul(in{n}, w{n})\n out{n} = Div(h{n}, p{n})" for n in range(count))
    stored = {f"w{n}": real(3, 3) for n in range(count)} | {f"p{n}": positive(3) for n in range(count)}
    model = parsed(f"net ({inputs}) => ({outputs}) {{ {body} }}", **stored)
    names = {
        f"{kind}{n}": name + end
        for n, name in enumerate(HOSTILE)
        for kind, end in [("in", ""), ("out", "'"), ("p", '"')]
    }
    for item in (*model.graph.input, *model.graph.output, *model.graph.initializer):
        item.name = names.get(item.name, item.name)
    for n, node in enumerate(model.graph.node):
        node.name = HOSTILE[n // 2] + "\\" * (n % 2)
        node.input[:], node.output[:] = ([names.get(x, x) for x in side] for side in (node.input, node.output))
    return model, {name: real(2, 3) for name in HOSTILE}


def unfused_norms():
    text = """net (float[2, 3, 4, 5] x) => (float[2, 3, 4, 5] y) {
        a = Add(variance, eps)  b = Sqrt(a)  c = Reciprocal(b)  factor = Mul(c, gamma)
        d = Mul(x, factor)  e = Mul(mean, factor)  f = Sub(beta, e)  normal = Add(d, f)
        centre = ReduceMean(normal, last)  g = Sub(normal, centre)  h = Pow(g, two)  i = ReduceMean(h, last)
        j = Add(i, eps)  k = Sqrt(j)  l = Div(g, k)  m = Mul(l, scale)  n = Add(m, shift)
        o = Sigmoid(n)  y = Mul(n, o)
    }"""
    stored = {name: positive(3, 1, 1) for name in ["variance", "gamma", "mean", "beta"]}
    constants = {"eps": np.float32(0.01), "two": np.float32(2), "last": [-1]}
    return parsed(text, **stored, **constants, scale=real(5), shift=real(5)), {"x": real(2, 3, 4, 5)}


def keras_channels_last():
    """Keras 3 works out a batch norm's factors channels-last, and its Swish multiplies by one."""
    text = """net (float[2, 3, 3, 3] x) => (float[2, 3, 3, 3] y) {
        a = Add(variance, eps)  b = Sqrt(a)  factor = Reciprocal(b)  e = Mul(mean, factor)  f = Sub(beta, e)
        scale = Transpose <perm = [0, 3, 1, 2]> (factor)  shift = Transpose <perm = [0, 3, 1, 2]> (f)
        d = Mul(x, scale)  n = Add(d, shift)  same = Mul(one, n)  o = Sigmoid(same)  y = Mul(n, o)
    }"""
    stored = {name: positive(1, 1, 1, 3) for name in ["variance", "mean", "beta"]}
    return parsed(text, **stored, eps=np.float32(0.01), one=np.float32(1)), {"x": real(2, 3, 3, 3)}


def norm_with_a_scale_for_each_row():
    """It looks like layer normalisation, but `nn.LayerNorm` would scale the columns."""
    text = """net (float[2, 4, 4] x) => (float[2, 4, 4] y) {
        mean = ReduceMean(x, last)  g = Sub(x, mean)  h = Mul(g, g)  variance = ReduceMean(h, last)
        a = Add(variance, eps)  b = Sqrt(a)  c = Reciprocal(b)  factor = Mul(c, gamma)
        d = Mul(x, factor)  e = Mul(mean, factor)  f = Sub(beta, e)  y = Add(d, f)
    }"""
    return parsed(text, gamma=real(4, 1), beta=real(4, 1), eps=np.float32(0.01), last=[-1]), {"x": real(2, 4, 4)}


def scale_after_a_fetched_norm():
    """The scale must not be folded into a layer whose own result is wanted."""
    text = """net (float[2, 3] x) => (float[2, 3] a, float[2, 3] y) { a = MatMul(x, w)  y = Add(a, b) }"""
    return parsed(text, w=real(3, 3), b=real(3)), {"x": real(2, 3)}


def shared_weights():
    text = """net (float[1, 2, 9, 9] x) => (float[1, 2, 3, 3] y) {
        [first] a = Conv(x, w)  [second] y = Conv <strides = [2, 2]> (a, w)
    }"""
    return parsed(text, w=real(2, 2, 3, 3)), {"x": real(1, 2, 9, 9)}


def flattened_image():
    text = """net (float[1, 2, 3, 4] x) => (float[1, 5] y) {
        a = Transpose <perm = [0, 2, 3, 1]> (x)  b = Reshape(a, rows)  y = MatMul(b, w)
    }"""
    return parsed(text, rows=[-1, 24], w=real(24, 5)), {"x": real(3, 2, 3, 4)}


def tokens():
    """No input is a float, so new floats have only the weights to follow."""
    text = """net (int64[N, T] ids) => (float[] y) {
        e = Gather(table, ids)  f = Cast <to = 1> (ids)  g = Unsqueeze(f, last)  h = Concat <axis = 2> (g, g, g)
        a = MatMul(h, w)  y = Add(e, a)
    }"""
    return parsed(text, table=real(9, 4), w=real(3, 4), last=[-1]), {"ids": np.arange(6).reshape(2, 3)}


def size_arithmetic():
    """Division of a negative size rounds towards zero."""
    text = """net (float[N, W] x) => (float[?, ?] y, int64 q) {
        s = Shape(x)  w = Gather(s, one)  d = Sub(one, w)  q = Div(d, four)  half = Div(s, twos)
        y = Slice(x, zeros, half)
    }"""
    return parsed(text, one=1, four=4, twos=[2, 2], zeros=[0, 0]), {"x": real(5, 7)}


def swapping_loop():
    """Two values change places in each iteration, and one branch or the other is taken."""
    text = """net (float[3] a, float[3] b, int64 n) => (float[3] c, float[3] d, float[?, 3] trace) {
        c, d, trace = Loop(n, , a, b) <body = turn (int64 i, bool go, float[3] p, float[3] q)
            => (bool again, float[3] next_p, float[3] next_q, float[3] seen) {
            again = Identity(go)  next_p = Identity(q)  rest = Mod(i, two)  even = Equal(rest, zero)
            next_q = If(even) <
                then_branch = yes () => (float[3] kept) { kept = Identity(p) },
                else_branch = no () => (float[3] mixed) { mixed = Sub(p, q) }>
            seen = Mul(p, q)
        }>
    }"""
    return parsed(text, two=2, zero=0), {"a": real(3), "b": real(3), "n": np.array(5)}


def loop_that_tests_last():
    """It runs one iteration though the limit is 0."""
    text = """net (float[3] x, int64 n) => (float[3] y) {
        count, y = Loop(, yes, zero, x) <body = turn (int64 turn, bool go, int64 i, float[3] p)
            => (bool again, int64 j, float[3] q) { j = Add(i, one)  again = Less(j, n)  q = Add(p, p) }>
    }"""
    return parsed(text, yes=True, zero=0, one=1), {"x": real(3), "n": np.array(0)}


def loop_that_overflows():
    text = """net (int64 n) => (int32 y) {
        seed = Loop(n, , one) <body = turn (int64 turn, bool go, int32 p) => (bool again, int32 q) {
            again = Identity(go)  q = Mul(p, big)
        }>
        y = Mod(seed, prime)
    }"""
    return parsed(text, one=np.int32(1), big=np.int32(48271), prime=np.int32(97)), {"n": np.array(4)}


def _lstm_step(x, h, c, n=""):
    """As TensorFlow 1 has it: one kernel for the input and the state, and a bias of 1 on the forget gate."""
    return f"""both{n} = Concat <axis = 1> ({x}, {h})  sums{n} = Gemm(both{n}, kernel, bias)
        i{n}, g{n}, f{n}, o{n} = Split <axis = 1, num_outputs = 4> (sums{n})  raised{n} = Add(f{n}, unit)
        keep{n} = Sigmoid(raised{n})  write{n} = Sigmoid(i{n})  show{n} = Sigmoid(o{n})  fresh{n} = Tanh(g{n})
        kept{n} = Mul({c}, keep{n})  added{n} = Mul(write{n}, fresh{n})  c{n} = Add(kept{n}, added{n})
        squashed{n} = Tanh(c{n})  h{n} = Mul(squashed{n}, show{n})
    """


def _lstm_weights(features=4):
    return {"kernel": real(features + 3, 12), "bias": real(12), "unit": np.float32(1)}


def _over_steps(states, step, **stored):
    """A loop over 5 steps of `xs`. `step` reads `x` and each `old_STATE`, and makes `item` and each `new_STATE`."""

    def listed(prefix, kind="float[2, 3] "):
        return ", ".join(f"{kind}{prefix}_{state}" for state in states)

    text = f"""net (float[2, 5, 4] xs, int32[2] lengths, {listed("first")}) => (float[] ys, {listed("last")}) {{
        count, {listed("last", "")}, ys = Loop(, yes, zero, {listed("first", "")}) <body =
            turn (int64 turn, bool go, int64 t, {listed("old")})
            => (bool again, int64 u, {listed("new")}, float[2, 3] item)
            {{ u = Add(t, one)  again = Less(u, five)  x = Gather <axis = 1> (xs, t)  {step} }}>
    }}"""
    feeds = {"xs": real(2, 5, 4), "lengths": np.int32([0, 4])} | {f"first_{state}": real(2, 3) for state in states}
    return parsed(text, yes=True, zero=0, one=1, five=5, **stored), feeds


def lstm_in_a_loop():
    step = _lstm_step("x", "old_h", "old_c") + "new_c = Identity(c)  new_h = Identity(h)  item = Identity(h)"
    return _over_steps("ch", step, **_lstm_weights())


def lstm_with_lengths_in_a_loop():
    step = """now = Cast <to = 6> (t)  over = GreaterOrEqual(now, lengths)  ended = Unsqueeze(over, last)
        new_c = Where(ended, old_c, c)  new_h = Where(ended, old_h, h)  item = Where(ended, nothing, h)"""
    return _over_steps(
        "hc", _lstm_step("x", "old_h", "old_c") + step, **_lstm_weights(), last=[1], nothing=np.float32(0)
    )


def lstm_that_lists_its_cells():
    """`nn.LSTM` gives only the last one."""
    step = _lstm_step("x", "old_h", "old_c") + "new_c = Identity(c)  new_h = Identity(h)  item = Identity(c)"
    return _over_steps("ch", step, **_lstm_weights())


def gru_in_a_loop():
    step = """own = Gemm(x, w, b)  xz, xr, xn = Split <axis = 1, num_outputs = 3> (own)
        recurrent = Gemm(old_h, r, rb)  hz, hr, hn = Split <axis = -1, num_outputs = 3> (recurrent)
        zs = Add(xz, hz)  z = Sigmoid(zs)  rs = Add(xr, hr)  reset = Sigmoid(rs)  part = Mul(reset, hn)
        ns = Add(xn, part)  n = Tanh(ns)  rest = Sub(unit, z)  kept = Mul(z, old_h)  added = Mul(rest, n)
        new_h = Add(kept, added)  item = Identity(new_h)"""
    return _over_steps("h", step, w=real(4, 9), b=real(9), r=real(3, 9), rb=real(9), unit=np.float32(1))


def rnn_in_a_loop():
    step = "a = Gemm(x, w, b)  d = MatMul(old_h, r)  s = Add(a, d)  new_h = Tanh(s)  item = Identity(new_h)"
    return _over_steps("h", step, w=real(4, 3), b=real(3), r=real(3, 3))


def _unrolled(inputs):
    steps = "".join(_lstm_step(x, f"h{n}", f"c{n}", n + 1) for n, x in enumerate(inputs))
    ports = "float[2, 3] x0, float[2, 3] x1, float[2, 3] x2, float[2, 3] h0, float[2, 3] c0"
    text = f"net ({ports}) => (float[2, 3] h1, float[2, 3] h3, float[2, 3] c3) {{ {steps} }}"
    return parsed(text, **_lstm_weights(3)), {name: real(2, 3) for name in ["x0", "x1", "x2", "h0", "c0"]}


def unrolled_lstm():
    return _unrolled(["x0", "x1", "x2"])


def unrolled_decoder():
    """Its last input is its first output, so its steps cannot run as one layer."""
    return _unrolled(["x0", "x1", "h1"])


def spelt_out_transformer():
    """A group norm, an RMS norm and attention, as PyTorch exports them before opset 21."""
    text = """net (float[2, 4, 3, 6] x, float[2, 1, 3, 3] mask) => (float[2, 4, 3, 6] y) {
        a = Reshape(x, groups)  b = InstanceNormalization(a, ones, zeros)  whole = Shape(x)  c = Reshape(b, whole)
        d = Mul(c, gamma)  e = Add(d, beta)
        squares = Pow(e, two)  mean = ReduceMean(squares, last)  f = Add(mean, eps)  root = Sqrt(f)
        inverse = Reciprocal(root)  g = Mul(e, inverse)  v = Mul(scale, g)
        q = Mul(v, factor)  turned = Transpose <perm = [0, 1, 3, 2]> (x)  k = Mul(turned, factor)
        products = MatMul(q, k)  scores = Add(products, mask)  p = Softmax(scores)
        lost = IsNaN(p)  weights = Where(lost, nothing, p)  y = MatMul(weights, v)
    }"""
    numbers = {"two": 2, "eps": 0.01, "factor": 0.7, "nothing": 0, "ones": [1, 1], "zeros": [0, 0]}
    stored = {name: np.float32(number) for name, number in numbers.items()} | {"groups": [0, 2, -1], "last": [-1]}
    mask = real(2, 1, 3, 3)
    mask[0, 0, 1] = mask[1, 0, 2, 0] = -np.inf
    model = parsed(text, **stored, gamma=real(4, 1, 1), beta=real(4, 1, 1), scale=real(6))
    return model, {"x": real(2, 4, 3, 6), "mask": mask}


def minimum_of_three():
    """Its first two terms are those of a ReLU6."""
    text = "net (float[9] x, float[9] z) => (float[9] y) { a = Min(x, six, z)  y = Max(a, zero) }"
    return parsed(text, six=np.float32(6), zero=np.float32(0)), {"x": positive(9) + 1, "z": positive(9)}


def sum_of_many():
    return parsed(f"net (float[2] x) => (float[2] y) {{ y = Sum({', '.join('x' * 400)}) }}"), {"x": real(2)}


def layers_named_as_in_fx():
    text = """net (float[1, 3] x) => (float[1, 3] y) {
        [code] a = MatMul(x, u)  [graph] b = MatMul(a, v)  [meta] y = MatMul(b, w)
    }"""
    return parsed(text, u=real(3, 3), v=real(3, 3), w=real(3, 3)), {"x": real(1, 3)}


def bias_cut_for_each_step():
    """Two steps share the first row of `biases`. The second row is equal to it, but is another weight."""
    text = """net (float[2, 3] x) => (float[2, 3] y) {
        first = Gather(biases, zero)  again = Slice(biases, start, stop)  other = Gather(biases, one)
        a = MatMul(x, w)  b = Add(a, first)  c = MatMul(b, w)  d = Add(c, again)  e = MatMul(d, v)  y = Add(e, other)
    }"""
    stored = {"w": real(3, 3), "v": real(3, 3), "biases": np.tile(real(3), (2, 1))}
    return parsed(text, **stored, zero=0, one=1, start=[0], stop=[1]), {"x": real(2, 3)}


def rows_or_a_blank():
    """As a detector's output, it has one row of -1 if nothing is found."""
    text = """net (float[6] x) => (float[] y) {
        found = Greater(x, nothing)  rows = Compress(x, found)  count = Shape(rows)  size = Squeeze(count)
        empty = Equal(size, zero)  blanks = Cast <to = 7> (empty)  stop = Unsqueeze(blanks, start)
        rest = Slice(blank, start, stop)  y = Concat <axis = 0> (rows, rest)
    }"""
    return parsed(text, nothing=np.float32(0), zero=0, start=[0], blank=np.float32([-1])), {"x": -positive(6)}


def rnn_that_stops_after_the_longest_sequence():
    """As `dynamic_rnn` does, it then pads its outputs to all 5 steps."""
    text = """net (float[5, 2, 4] xs, int64[2] lengths, float[2, 3] h0) => (float[5, 2, 3] y, float[2, 3] h) {
        longest = ReduceMax <keepdims = 0> (lengths)  any = Less(zero, longest)
        count, h, ys = Loop(, any, zero, h0) <body = step (int64 i, bool go, int64 t, float[2, 3] old)
            => (bool again, int64 u, float[2, 3] next, float[2, 3] item) {
            u = Add(t, one)  again = Less(u, longest)  x = Gather(xs, t)
            a = MatMul(x, w)  b = MatMul(old, r)  s = Add(a, b)  new = Tanh(s)
            over = GreaterOrEqual(t, lengths)  ended = Unsqueeze(over, last)
            next = Where(ended, old, new)  item = Where(ended, nothing, new)
        }>
        done = Shape <end = 1> (ys)  missing = Sub(five, done)  pads = Concat <axis = 0> (before, missing, after)
        y = Pad(ys, pads)
    }"""
    numbers = {"zero": 0, "one": 1, "five": [5], "last": [1], "before": [0, 0, 0], "after": [0, 0]}
    model = parsed(text, **numbers, nothing=np.float32(0), w=real(4, 3), r=real(3, 3))
    return model, {"xs": real(5, 2, 4), "lengths": np.int64([1, 3]), "h0": real(2, 3)}


def tied_head():
    text = """net (int64[2, 3] ids) => (float[2, 3, 9] y) {
        [embed] e = Gather(table, ids)  turned = Transpose <perm = [1, 0]> (table)  [head] y = MatMul(e, turned)
    }"""
    return parsed(text, table=real(9, 4)), {"ids": np.arange(6).reshape(2, 3)}


GRAPHS = {
    make.__name__: make()
    for make in [
        residual_network,
        hostile_names,
        unfused_norms,
        keras_channels_last,
        norm_with_a_scale_for_each_row,
        scale_after_a_fetched_norm,
        shared_weights,
        flattened_image,
        tokens,
        size_arithmetic,
        swapping_loop,
        loop_that_tests_last,
        loop_that_overflows,
        lstm_in_a_loop,
        lstm_with_lengths_in_a_loop,
        lstm_that_lists_its_cells,
        gru_in_a_loop,
        rnn_in_a_loop,
        unrolled_lstm,
        unrolled_decoder,
        spelt_out_transformer,
        tied_head,
        minimum_of_three,
        sum_of_many,
        layers_named_as_in_fx,
        bias_cut_for_each_step,
        rows_or_a_blank,
        rnn_that_stops_after_the_longest_sequence,
    ]
}
