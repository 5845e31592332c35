"""Pairs of PyTorch modules that compute the same, and hold their weights in different ways.

Each function returns a source, a target and the shape of an input. A vocabulary's size comes first for tokens.
"""

import math
from functools import partial

import torch
from torch import nn
from torch.nn import functional as F

PAIRS = {}
WIDTH, HEADS, WORDS = 32, 4, 50
TOKENS, IMAGES, SERIES = (WORDS, 2, 9), (None, 2, 3, 8, 8), (None, 2, 5, 6)


def pair(function):
    PAIRS[function.__name__] = function
    return function


class Net(nn.Module):
    """A function of the module and the input, and the modules and parameters that it uses."""

    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        for name, member in members.items():
            setattr(self, name, member)

    def forward(self, x):
        return self.function(self, x)


def weight(*shape):
    return nn.Parameter(torch.randn(shape) / 4)


def conv(inputs=6, outputs=6, size=3, **settings):
    return nn.Conv2d(inputs, outputs, size, padding=size // 2, **settings)


def head(inputs=6):
    return nn.Sequential(nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, 4))


def decoder(block, depth=2, words=WORDS):
    blocks = nn.Sequential(*(block() for _ in range(depth)))
    return Net(lambda m, x: m.out(m.blocks(m.words(x))), words=nn.Embedding(words, WIDTH), blocks=blocks, out=dense(7))


def dense(outputs=WIDTH, inputs=WIDTH, bias=True):
    return nn.Linear(inputs, outputs, bias)


def heads(x):
    return x.unflatten(-1, (-1, WIDTH // HEADS))


def attend(q, k, v, causal=True):
    """Of (batch, time, heads, size)."""
    y = F.scaled_dot_product_attention(*(x.transpose(1, 2) for x in (q, k, v)), is_causal=causal, enable_gqa=True)
    return y.transpose(1, 2).flatten(2)


def angles(x):
    return (torch.arange(x.shape[1])[:, None] * 100 ** -torch.linspace(0, 1, x.shape[-1] // 2))[:, None]


def rotate_halves(x):
    a, b = x.chunk(2, -1)
    both = torch.cat([angles(x)] * 2, -1)
    return x * both.cos() + torch.cat([-b, a], -1) * both.sin()


def rotate_pairs(x):
    a, b, by = x[..., 0::2], x[..., 1::2], angles(x)
    return torch.stack([a * by.cos() - b * by.sin(), a * by.sin() + b * by.cos()], -1).flatten(-2)


def rotate_complex(x):
    turned = torch.view_as_complex(x.reshape(*x.shape[:-1], -1, 2)) * torch.polar(torch.ones(1), angles(x))
    return torch.view_as_real(turned).flatten(-2)


def partly(rotate):
    return lambda x: torch.cat([rotate(x[..., :4]), x[..., 4:]], -1)


def separate(rotate=lambda x: x, groups=HEADS, normed=False, causal=True, key_bias=True):
    """The values run first, and the names say nothing."""

    def forward(m, x):
        v, k, q = heads(m.a(x)), m.e(heads(m.b(x))), m.f(heads(m.c(x)))
        return x + m.d(attend(rotate(q), rotate(k), v, causal))

    narrow = WIDTH // HEADS * groups
    norms = {name: nn.RMSNorm(WIDTH // HEADS, 1e-5) if normed else nn.Identity() for name in "ef"}
    return lambda: Net(forward, a=dense(narrow), b=dense(narrow, bias=key_bias), c=dense(), d=dense(), **norms)


def fused(cut, rotate=lambda x: x, groups=HEADS):
    def forward(m, x):
        q, k, v = cut(m.qkv(x))
        return x + m.proj(attend(rotate(q), rotate(k), v))

    return lambda: Net(forward, qkv=dense(WIDTH + WIDTH // HEADS * 2 * groups), proj=dense())


def in_thirds(y):
    return map(heads, y.split([WIDTH, (y.shape[-1] - WIDTH) // 2, (y.shape[-1] - WIDTH) // 2], -1))


def by_head(y):
    return y.unflatten(-1, (HEADS, -1)).chunk(3, -1)


def by_group(y):
    y = y.unflatten(-1, (2, 4, -1))
    return y[..., :2, :].flatten(2, 3), y[..., 2, :], y[..., 3, :]


for _name, _blocks in {
    "split": (fused(in_thirds), separate()),
    "join": (separate(), fused(in_thirds)),
    "split_by_head": (fused(by_head), separate()),
    "join_by_head": (separate(), fused(by_head)),
    "split_by_group": (fused(by_group, groups=2), separate(groups=2)),
    "join_by_group": (separate(groups=2), fused(by_group, groups=2)),
    "groups_to_thirds": (fused(by_group, rotate_pairs, 2), fused(in_thirds, rotate_halves, 2)),
    "join_with_no_key_bias": (separate(key_bias=False), fused(by_head)),
    "rotary_pairs_to_halves": (separate(rotate_pairs), separate(rotate_halves)),
    "rotary_halves_to_complex": (separate(rotate_halves, 2), fused(in_thirds, rotate_complex, 2)),
    "rotary_in_part": (separate(partly(rotate_pairs)), fused(by_head, partly(rotate_halves))),
    "rotary_after_a_norm": (separate(rotate_pairs, normed=True), separate(rotate_halves, normed=True)),
}.items():
    PAIRS[_name] = lambda blocks=_blocks: (*map(decoder, blocks), TOKENS)


@pair
def a_layer_for_each_head():
    def forward(m, x):
        return x + m.proj(torch.cat([attend(*(heads(each(x)) for each in one)) for one in m.heads], -1))

    def block():
        layers = (nn.ModuleList(dense(WIDTH // HEADS) for _ in range(3)) for _ in range(HEADS))
        return Net(forward, heads=nn.ModuleList(layers), proj=dense())

    return decoder(fused(in_thirds)), decoder(block), TOKENS


@pair
def cross_attention():
    def ours(m, x):
        q, k, v = heads(m.q(x)), heads(m.k(x.sin())), heads(m.v(x.cos()))
        return m.o(attend(q, k, v, causal=False))

    def theirs():
        attention = nn.MultiheadAttention(WIDTH, HEADS, batch_first=True)
        return Net(lambda m, x: m.attention(x, x.sin(), x.cos())[0], attention=attention)

    return decoder(lambda: Net(ours, q=dense(), k=dense(), v=dense(), o=dense()), 1), decoder(theirs, 1), TOKENS


@pair
def exchanged_halves():
    def block(order):
        def forward(m, x):
            gate, value = m.up(x).chunk(2, -1)[::order]
            return x + m.down(F.silu(gate) * value)

        return lambda: Net(forward, up=dense(48), down=dense(inputs=24))

    return decoder(block(1)), decoder(block(-1)), TOKENS


@pair
def joined_the_other_way_round():
    def net(order):
        def forward(m, x):
            return m.head(m.norm(torch.cat([m.a(x), m.b(x)][::order], 1)))

        return Net(forward, a=conv(3, 4), b=conv(3, 6, 1), norm=nn.BatchNorm2d(10), head=head(10))

    return net(1), net(-1), IMAGES


@pair
def towers_that_only_the_join_tells_apart():
    def tower():
        return nn.Sequential(conv(3), nn.ReLU(), conv(), nn.ReLU(), conv())

    source = Net(lambda m, x: m.head(m.a(x) - m.b(x)), a=tower(), b=tower(), head=head())
    return source, Net(lambda m, x: m.head(-m.a(x) + m.b(x)), a=tower(), b=tower(), head=head()), IMAGES


@pair
def outputs_of_one_shape():
    source = Net(lambda m, x: (m.a(x), m.b(x)), a=dense(4, 6), b=dense(4, 6))
    return source, Net(lambda m, x: (m.a(x), m.b(x))[::-1], a=dense(4, 6), b=dense(4, 6)), SERIES


@pair
def axes_in_any_order():
    def forward(m, x):
        y = F.conv2d(x, m.kernel.permute(2, 0, 3, 1), padding=1).relu()
        return torch.einsum("bchw,woc->bho", y, m.matrix)

    target = Net(lambda m, x: m.out(m.conv(x).relu().transpose(1, 2).flatten(2)), conv=conv(3, bias=False))
    target.out = dense(4, 48, bias=False)
    return Net(forward, kernel=weight(3, 3, 6, 3), matrix=weight(8, 4, 6)), target, IMAGES


@pair
def a_true_convolution():
    source = Net(lambda m, x: F.conv2d(x, m.kernel.flip(2, 3), padding=1), kernel=weight(6, 3, 3, 3))
    return source, conv(3, bias=False), IMAGES


@pair
def a_transposed_convolution_as_a_plain_one():
    return nn.ConvTranspose2d(3, 6, 3, padding=1), conv(3), IMAGES


@pair
def patches_by_a_dense_layer():
    def forward(m, x):
        patches = x.reshape(-1, 3, 2, 4, 2, 4).permute(0, 2, 4, 3, 5, 1).reshape(-1, 4, 48)
        return m.out(torch.cat([m.token.expand(len(x), 1, 6), m.patch(patches)], 1) + m.places)

    def theirs(m, x):
        return m.out(torch.cat([m.token.repeat(len(x), 1, 1), m.patch(x).flatten(2).mT], 1) + m.places[:, :5])

    source = Net(forward, patch=dense(6, 48), token=weight(6), places=weight(5, 6), out=dense(4, 6))
    target = Net(theirs, patch=nn.Conv2d(3, 6, 4, 4), token=weight(1, 1, 6), places=weight(1, 5, 6), out=dense(4, 6))
    return source, target, IMAGES


@pair
def flatten_order():
    def net(flatten):
        return Net(lambda m, x: m.out(flatten(m.conv(x).relu())), conv=conv(3), out=dense(4, 384))

    return net(lambda x: x.permute(0, 2, 3, 1).flatten(1)), net(lambda x: x.flatten(1)), IMAGES


def offset_norm():
    return Net(lambda m, x: F.rms_norm(x, (WIDTH,), None, 1e-5) * (1 + m.offset), offset=weight(WIDTH))


@pair
def from_offsets_from_one():
    return decoder(offset_norm), decoder(lambda: nn.RMSNorm(WIDTH, 1e-5)), TOKENS


@pair
def to_offsets_from_one():
    return decoder(lambda: nn.RMSNorm(WIDTH, 1e-5)), decoder(offset_norm), TOKENS


@pair
def a_norm_that_is_spelt_out():
    def forward(m, x):
        return m.gain * (x - x.mean(-1, keepdim=True)) / (x.var(-1, keepdim=True, correction=0) + 1e-5).sqrt() + m.add

    return (
        decoder(lambda: nn.LayerNorm(WIDTH)),
        decoder(lambda: Net(forward, add=weight(WIDTH), gain=weight(WIDTH))),
        TOKENS,
    )


@pair
def a_norm_that_is_multiplied_out():
    def forward(m, x):
        factor = (x.var(-1, keepdim=True, correction=0) + 1e-5).rsqrt() * m.a
        return x * factor + (m.b - x.mean(-1, keepdim=True) * factor)

    source = decoder(lambda: Net(forward, b=weight(WIDTH), a=weight(WIDTH)))
    return source, decoder(lambda: nn.LayerNorm(WIDTH)), TOKENS


@pair
def an_input_that_fits_in_two_layouts():
    def net():
        return Net(lambda m, x: (m.slopes(x), m.out(x.flatten(1))), slopes=nn.PReLU(4), out=dense(4, 64))

    return net(), net(), (None, 2, 4, 4, 4)


def normed(dim=0):
    return nn.Sequential(nn.utils.parametrizations.weight_norm(conv(3), dim=dim), head())


@pair
def from_weight_norm():
    return normed(1), nn.Sequential(conv(3), head()), IMAGES


@pair
def to_weight_norm():
    return nn.Sequential(conv(3), head()), normed(), IMAGES


@pair
def the_same_function_of_a_weight():
    def net(*names):
        def forward(m, x):
            kernel, gain = (getattr(m, name) for name in names)
            return F.conv2d(x, (kernel - kernel.mean((1, 2, 3), keepdim=True)) * gain.exp().view(-1, 1, 1, 1))

        return Net(forward, **dict(zip(names, [weight(6, 3, 3, 3), weight(6)], strict=True)))

    return net("a", "b"), net("b", "a"), IMAGES


@pair
def a_bias_before_a_batch_norm():
    return *(nn.Sequential(conv(3, bias=bias), nn.BatchNorm2d(6), head()) for bias in (True, False)), IMAGES


@pair
def a_batch_norm_that_was_folded():
    return nn.Sequential(conv(3), head()), nn.Sequential(conv(3, bias=False), nn.BatchNorm2d(6), head()), IMAGES


@pair
def batch_norms_to_fold():
    def net(norm, bias):
        first = [conv(3, bias=bias), norm(eps=0.1), nn.ReLU(), conv(groups=6), norm(affine=False)]
        return nn.Sequential(*first, nn.ReLU(), nn.ConvTranspose2d(6, 6, 2, groups=2), norm(), head())

    return net(partial(nn.BatchNorm2d, 6), False), net(nn.Identity, True), IMAGES


@pair
def batch_norms_to_fold_and_join():
    def forward(m, x):
        return m.head(torch.cat([m.a(x), m.b(x)], 1))

    source = Net(forward, a=nn.Sequential(conv(3), nn.BatchNorm2d(6)), b=conv(3), head=head(12))

    def ours(m, x):
        return m.head(torch.cat(m.both(x).chunk(2, 1)[::-1], 1))

    return source, Net(ours, both=conv(3, 12), head=head(12)), IMAGES


@pair
def a_frozen_batch_norm():
    def forward(m, x):
        scale = m.a.view(-1, 1, 1) * (m.b.view(-1, 1, 1) + 1e-5).rsqrt()
        return x * scale + (m.c.view(-1, 1, 1) - m.d.view(-1, 1, 1) * scale)

    frozen = Net(forward)
    for name in "abcd":
        frozen.register_buffer(name, torch.ones(6))
    return nn.Sequential(conv(3), nn.BatchNorm2d(6), head()), nn.Sequential(conv(3, bias=False), frozen, head()), IMAGES


def language_model(words, tied=True, shown=WORDS, length=16):
    def forward(m, x):
        return m.out(m.mix(m.words(x) + m.places(torch.arange(x.shape[1]))).tanh())[..., :shown]

    tables = {"words": nn.Embedding(words, WIDTH), "places": nn.Embedding(length, WIDTH)}
    net = Net(forward, **tables, mix=dense(), out=dense(words, bias=False))
    net.out.weight = net.words.weight if tied else net.out.weight
    return net


@pair
def to_a_padded_vocabulary():
    return language_model(WORDS), language_model(64), TOKENS


@pair
def to_padded_logits():
    return language_model(WORDS, False), language_model(64, False, 64), TOKENS


@pair
def from_a_padded_vocabulary():
    return language_model(64, False), language_model(WORDS, False), TOKENS


@pair
def from_tied_weights():
    return language_model(WORDS), language_model(WORDS, False), TOKENS


def unrolled(cell, states=2):
    def forward(m, x):
        state, results = [x.new_zeros(len(x), 8)] * states, []
        for step in x.unbind(1):
            state = cell(m, step, *state)
            results.append(state[0])
        return m.out(torch.stack(results, 1))

    return forward


def recurrent(kind):
    return Net(lambda m, x: m.out(m.layer(x)[0]), layer=kind(6, 8, batch_first=True), out=dense(4, 8))


def tensorflow_lstm():
    """One kernel and one bias, its own order of gates, and a constant for the forget gate."""

    def cell(m, x, h, c):
        i, g, f, o = (torch.cat([x, h], 1) @ m.kernel + m.bias).chunk(4, 1)
        c = c * (f + 1).sigmoid() + i.sigmoid() * g.tanh()
        return c.tanh() * o.sigmoid(), c

    return Net(unrolled(cell), kernel=weight(14, 32), bias=weight(32), out=dense(4, 8))


@pair
def gates_to_two_biases():
    return tensorflow_lstm(), recurrent(nn.LSTM), SERIES


@pair
def gates_to_one_bias():
    return recurrent(nn.LSTM), tensorflow_lstm(), SERIES


@pair
def gates_to_a_cell():
    target = Net(unrolled(lambda m, x, *state: m.cell(x, state)), cell=nn.LSTMCell(6, 8), out=dense(4, 8))
    return tensorflow_lstm(), target, SERIES


@pair
def gates_of_a_gru():
    def cell(m, x, h):
        (xz, xr, xn), (hz, hr, hn) = m.a(x).chunk(3, 1), m.b(h).chunk(3, 1)
        z = (xz + hz).sigmoid()
        return [z * h + (1 - z) * (xn + (xr + hr).sigmoid() * hn).tanh()]

    return Net(unrolled(cell, 1), a=dense(24, 6), b=dense(24, 8), out=dense(4, 8)), recurrent(nn.GRU), SERIES


@pair
def a_plain_cell():
    def cell(m, x, h):
        return [(x @ m.a + h @ m.b + (m.c + m.d)).relu()]

    source = Net(unrolled(cell, 1), a=weight(6, 8), b=weight(8, 8), c=weight(8), d=weight(8), out=dense(4, 8))
    return source, recurrent(partial(nn.RNN, nonlinearity="relu")), SERIES


def hard_sigmoid(x):
    return (0.2 * x + 0.5).clamp(0, 1)


@pair
def hard_gates_with_peepholes_and_a_clip():
    def step(c, i, f, g, o, peepholes):
        c = hard_sigmoid(f + c * peepholes[0]) * c + hard_sigmoid(i + c * peepholes[1]) * g.tanh()
        c = c.clamp(-0.5, 0.5)
        return hard_sigmoid(o + c * peepholes[2]) * c.tanh(), c

    def theirs(m, x, h, c):
        i, g, f, o = m.a(torch.cat([x, h], 1)).chunk(4, 1)
        return step(c, i, f, g, o, [m.b, m.c, m.d])

    def ours(m, x, h, c):
        return step(c, *(m.a(x) + m.b(h)).chunk(4, 1), m.c.chunk(3)[::-1])

    source = Net(unrolled(theirs), a=dense(32, 14), b=weight(8), c=weight(8), d=weight(8), out=dense(4, 8))
    return source, Net(unrolled(ours), a=dense(32, 6), b=dense(32, 8), c=weight(24), out=dense(4, 8)), SERIES


@pair
def a_gru_that_resets_before_its_product():
    def theirs(m, x, h):
        r, z = m.a(torch.cat([x, h], 1)).sigmoid().chunk(2, 1)
        return [z * h + (1 - z) * m.b(torch.cat([x, r * h], 1)).tanh()]

    def ours(m, x, h):
        (xz, xr, xn), (hz, hr) = m.a(x).chunk(3, 1), m.b(h).chunk(2, 1)
        z = (xz + hz).sigmoid()
        return [z * h + (1 - z) * (xn + m.c((xr + hr).sigmoid() * h)).tanh()]

    source = Net(unrolled(theirs, 1), a=dense(16, 14), b=dense(8, 14), out=dense(4, 8))
    target = Net(unrolled(ours, 1), a=dense(24, 6), b=dense(16, 8, False), c=dense(8, 8, False), out=dense(4, 8))
    return source, target, SERIES


@pair
def two_directions():
    def forward(m, x):
        backward = m.a(x.flip(1))[0].flip(1)
        return m.out(torch.cat([m.b(x)[0], backward], 2))

    source = Net(forward, a=nn.GRU(6, 8, batch_first=True), b=nn.GRU(6, 8, batch_first=True), out=dense(4, 16))
    both = nn.GRU(6, 8, batch_first=True, bidirectional=True)
    return source, Net(lambda m, x: m.out(m.both(x)[0]), both=both, out=dense(4, 16)), SERIES


@pair
def a_constant_before_a_weight_of_its_shape():
    places = torch.arange(30.0).view(5, 6).sin()
    source = Net(lambda m, x: m.out(x + places + m.a), a=weight(5, 6), out=dense(4, 6))
    target = Net(lambda m, x: m.out(x + m.places + m.b), b=weight(5, 6), out=dense(4, 6))
    target.register_buffer("places", places)
    return source, target, SERIES


@pair
def a_bias_that_is_added_to_a_mask():
    def block(first):
        def forward(m, x):
            bias, mask = (
                m.table[torch.arange(x.shape[1])[:, None] - torch.arange(x.shape[1])],
                x.new_full(x.shape[1:2] * 2, -math.inf).triu(1),
            )
            scores = x @ m.key(x).mT
            return (scores + (bias + mask) if first else scores + bias + mask).softmax(-1) @ x

        return lambda: Net(forward, table=weight(40), key=dense())

    return decoder(block(False)), decoder(block(True)), TOKENS


def experts(order, count=4):
    def forward(m, x):
        rows = x.flatten(0, 1)
        shares, chosen = m.router(rows).softmax(-1).max(-1)
        y = torch.zeros_like(rows)
        for number in chosen.unique().tolist()[::order]:
            (taken,) = torch.where(chosen == number)
            y.index_add_(0, taken, m.experts[number](rows[taken]).tanh() * shares[taken, None])
        return x + y.view_as(x)

    return lambda: Net(forward, router=dense(count), experts=nn.ModuleList(dense() for _ in range(count)))


@pair
def routed_experts():
    return decoder(experts(1, 3)), decoder(experts(-1, 3)), TOKENS


@pair
def into_another_precision():
    return *(
        nn.Sequential(conv(3, bias=b), nn.BatchNorm2d(6), head()).to(t)
        for b, t in ((1, torch.float32), (0, torch.float64))
    ), IMAGES


def digits():
    """The demo's Caffe model."""
    first = [nn.Conv2d(1, 8, 5, bias=False), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(3, 2, ceil_mode=True)]
    second = [nn.Conv2d(8, 16, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()]
    layers = nn.Sequential(*first, *second, dense(48, 400), nn.ReLU(), dense(10, 48), nn.Softmax(1))
    return Net(lambda m, x: m.layers(x / 256), layers=layers)


def cnn(dims, padding=0):
    convolution, norm = getattr(nn, f"Conv{dims}d"), getattr(nn, f"BatchNorm{dims}d")
    pads = (padding, 1, 1)[-dims:]
    layers = [convolution(3, 6, 3, padding=pads), norm(6), nn.ReLU(), convolution(6, 6, 3, padding=pads), nn.ReLU()]
    return Net(lambda m, x: m.out(m.body(x).flatten(2).mean(2)), body=nn.Sequential(*layers), out=dense(4, 6))
