"""Small networks under the names that published models use, each with its true port to PyTorch.

A builder fills in a `Port`. What it returns are the layers that names and shapes cannot settle. Model-labelled.
"""

import itertools
import re

import numpy as np

MODELS = {}
KERAS = {"kernel": "kernel", "bias": "bias"}
SLIM = {"kernel": "weights", "bias": "biases"}
STATISTICS = {"moving_mean": "running_mean", "moving_variance": "running_var"}


class Port:
    def __init__(self):
        self.source, self.target, self.words = {}, {}, KERAS
        self._random, self._counts = np.random.default_rng(0), {}

    def auto(self, kind):
        """The next of Keras's automatic names."""
        number = next(self._counts.setdefault(kind, itertools.count()))
        return f"{kind}_{number}" if number else kind

    def new(self, name, *shape):
        return self.source.setdefault(name, self._random.standard_normal(shape, np.float32))

    def copy(self, old, new, *shape):
        self.target[new] = self.new(old, *shape)

    def dense(self, old, new, *shape, bias=True):
        kernel = self.new(f"{old}/{self.words['kernel']}", *shape)
        self.target[f"{new}.weight"] = np.moveaxis(kernel, (-1, -2), (0, 1))
        if bias:
            self.copy(f"{old}/{self.words['bias']}", f"{new}.bias", shape[-1 if bias is True else -2])

    def conv(self, old, new, size, inputs, outputs, bias=False):
        self.dense(old, new, size, size, inputs, outputs, bias=bias)

    def depthwise(self, old, new, size, width):
        self.target[f"{new}.weight"] = self.new(old, size, size, width, 1).transpose(2, 3, 0, 1)

    def norm(self, old, new, width, **statistics):
        for ours, theirs in {"gamma": "weight", "beta": "bias", **statistics}.items():
            self.copy(f"{old}/{ours}", f"{new}.{theirs}", width)

    def bn(self, old, new, width):
        self.norm(old, new, width, **STATISTICS)


def model(builder):
    MODELS[builder.__name__] = builder
    return builder


@model
def slim_vgg(p):
    p.words, width, at = SLIM, 3, 0
    for stage, (count, new) in enumerate([(2, 4), (2, 8), (3, 16), (3, 16)], 1):
        for n in range(1, count + 1):
            p.conv(f"vgg_16/conv{stage}/conv{stage}_{n}", f"features.{at}", 3, width, new, True)
            width, at = new, at + 2
        at += 1
    for n, outputs in [(6, 16), (7, 16), (8, 10)]:
        p.dense(f"vgg_16/fc{n}", f"classifier.{3 * (n - 6)}", 16, outputs)


@model
def slim_resnet_v2(p):
    p.words, width = SLIM, 8
    p.conv("resnet_v2_50/conv1", "stem.conv", 7, 3, 8, True)
    for stage, inner in enumerate([8, 16]):
        for unit in range(3):
            old, new = f"resnet_v2_50/block{stage + 1}/unit_{unit + 1}/bottleneck_v2", f"stages.{stage}.blocks.{unit}"
            if not unit:
                p.conv(f"{old}/shortcut", f"{new}.downsample.conv", 1, width, 4 * inner, True)
            p.bn(f"{old}/preact", f"{new}.norm1", width)
            for n, (size, inputs) in enumerate([(1, width), (3, inner)], 1):
                p.conv(f"{old}/conv{n}", f"{new}.conv{n}", size, inputs, inner)
                p.bn(f"{old}/conv{n}/BatchNorm", f"{new}.norm{n + 1}", inner)
            p.conv(f"{old}/conv3", f"{new}.conv3", 1, inner, width := 4 * inner, True)
    p.bn("resnet_v2_50/postnorm", "norm", width)
    p.conv("resnet_v2_50/logits", "head.fc", 1, width, 10, True)


def _inception(p, name):
    def unit(old, new, size, inputs, outputs):
        conv, norm = name(old)
        p.conv(conv, f"{new}.conv", size, inputs, outputs)
        p.bn(norm, f"{new}.bn", outputs)

    unit("Conv2d_1a_7x7", "conv1", 7, 3, 24)
    for old, new in [("3b", "3a"), ("3c", "3b"), ("4b", "4a")]:
        old, new = f"Mixed_{old}/Branch_", f"inception{new}.branch"
        unit(f"{old}0/Conv2d_0a_1x1", f"{new}1", 1, 24, 6)
        for n in (1, 2):
            unit(f"{old}{n}/Conv2d_0a_1x1", f"{new}{n + 1}.0", 1, 24, 4)
            unit(f"{old}{n}/Conv2d_0b_3x3", f"{new}{n + 1}.1", 3, 4, 6)
        unit(f"{old}3/Conv2d_0b_1x1", f"{new}4.1", 1, 24, 6)


@model
def slim_inception(p):
    p.words = SLIM
    _inception(p, lambda old: (f"InceptionV1/{old}", f"InceptionV1/{old}/BatchNorm"))


@model
def keras_inception(p):
    _inception(p, lambda old: (p.auto("conv2d"), p.auto("batch_normalization")))
    return {name.rsplit(".", 1)[0] for name in p.target if "branch" in name}


@model
def keras_branches_made_in_another_order(p):
    """The port numbers its branches from left to right, and the source made the pooling branch first."""
    p.conv(p.auto("conv2d"), "stem", 3, 3, 12, True)
    for block in range(2):
        for branch, size in [("branch3", 1), ("branch1", 1), ("branch2", 3)]:
            p.conv(p.auto("conv2d"), f"mixed.{block}.{branch}", size, 12, 4, True)
    p.dense("dense", "fc", 12, 5)
    return {f"mixed.{block}.branch{n}" for block in range(2) for n in (1, 3)} | {"fc"}


def _bottlenecks(p, name, outer=(8, 8, 16, 16, 16)):
    def unit(key, conv, norm, size, inputs, outputs, depthwise=False):
        old_conv, old_norm = name(*key)
        if depthwise:
            p.depthwise(f"{old_conv}/depthwise_{p.words['kernel']}", conv, size, outputs)
        else:
            p.conv(old_conv, conv, size, inputs, outputs)
        p.bn(old_norm, norm, outputs)

    unit((None, "stem"), "features.0.0", "features.0.1", 3, 3, 8)
    for n, (inputs, outputs) in enumerate(itertools.pairwise(outer), 1):
        new, wide = f"features.{n}.conv", 4 * inputs
        unit((n, "expand"), f"{new}.0.0", f"{new}.0.1", 1, inputs, wide)
        unit((n, "depthwise"), f"{new}.1.0", f"{new}.1.1", 3, wide, wide, True)
        unit((n, "project"), f"{new}.2", f"{new}.3", 1, wide, outputs)
    unit((None, "top"), "features.5.0", "features.5.1", 1, 16, 64)


@model
def keras_mobilenet_v2(p):
    ends = {"stem": ("Conv1", "bn_Conv1"), "top": ("Conv_1", "Conv_1_bn")}
    _bottlenecks(p, lambda n, word: ends.get(word, (f"block_{n}_{word}", f"block_{n}_{word}_BN")))
    p.dense("predictions", "classifier.1", 64, 10)


@model
def slim_mobilenet_v2(p):
    def name(n, word):
        old = {"stem": "Conv", "top": "Conv_1"}.get(word) or f"expanded_conv{f'_{n - 1}' * (n > 1)}/{word}"
        return f"MobilenetV2/{old}", f"MobilenetV2/{old}/BatchNorm"

    p.words = SLIM
    _bottlenecks(p, name)


@model
def automatic_mobilenet(p):
    _bottlenecks(
        p, lambda n, w: (p.auto("depthwise_conv2d" if w == "depthwise" else "conv2d"), p.auto("batch_normalization"))
    )


@model
def keras_efficientnet(p):
    p.conv("stem_conv", "conv_stem", 3, 3, 8)
    p.bn("stem_bn", "bn1", 8)
    for stage, unit in itertools.product(range(2), range(2)):
        old, new = f"block{stage + 1}{'ab'[unit]}_", f"blocks.{stage}.{unit}."
        p.conv(f"{old}expand_conv", f"{new}conv_pw", 1, 8, 32)
        p.bn(f"{old}expand_bn", f"{new}bn1", 32)
        p.depthwise(f"{old}dwconv/depthwise_kernel", f"{new}conv_dw", 3, 32)
        p.bn(f"{old}bn", f"{new}bn2", 32)
        p.conv(f"{old}se_reduce", f"{new}se.conv_reduce", 1, 32, 2, True)
        p.conv(f"{old}se_expand", f"{new}se.conv_expand", 1, 2, 32, True)
        p.conv(f"{old}project_conv", f"{new}conv_pwl", 1, 32, 8)
        p.bn(f"{old}project_bn", f"{new}bn3", 8)
    p.conv("top_conv", "conv_head", 1, 8, 32)
    p.bn("top_bn", "bn2", 32)
    p.dense("predictions", "classifier", 32, 10)
    return {f"blocks.{stage}.{unit}.bn{n}" for stage in (0, 1) for unit in (0, 1) for n in (1, 2)}


@model
def keras_densenet(p):
    p.conv("conv1/conv", "features.conv0", 7, 3, 8)
    p.bn("conv1/bn", "features.norm0", 8)
    for stage in (1, 2):
        for unit in (1, 2):
            old, new, width = (
                f"conv{stage + 1}_block{unit}",
                f"features.denseblock{stage}.denselayer{unit}",
                4 + 4 * unit,
            )
            for n, (size, inputs, outputs) in enumerate([(1, width, 16), (3, 16, 4)], 1):
                p.bn(f"{old}_{n - 1}_bn", f"{new}.norm{n}", inputs)
                p.conv(f"{old}_{n}_conv", f"{new}.conv{n}", size, inputs, outputs)
        if stage == 1:
            p.bn("pool2_bn", "features.transition1.norm", 16)
            p.conv("pool2_conv", "features.transition1.conv", 1, 16, 8)
    p.bn("bn", "features.norm5", 16)
    p.dense("predictions", "classifier", 16, 10)
    return {"classifier"}


@model
def keras_resnet_of_2015(p):
    p.conv("conv1", "conv1", 7, 3, 4, True)
    p.bn("bn_conv1", "bn1", width := 4)
    for stage, inner in enumerate([4, 8]):
        for unit, letter in enumerate("abc"):
            old, new = f"{stage + 2}{letter}_branch", f"layer{stage + 1}.{unit}"
            for n, sizes in enumerate([(1, width, inner), (3, inner, inner), (1, inner, 4 * inner)]):
                p.conv(f"res{old}2{'abc'[n]}", f"{new}.conv{n + 1}", *sizes, True)
                p.bn(f"bn{old}2{'abc'[n]}", f"{new}.bn{n + 1}", sizes[2])
            if not unit:
                p.conv(f"res{old}1", f"{new}.downsample.0", 1, width, 4 * inner, True)
                p.bn(f"bn{old}1", f"{new}.downsample.1", 4 * inner)
            width = 4 * inner
    p.dense("fc1000", "fc", width, 10)


@model
def automatic_resnet(p):
    """As in TensorFlow's official model, which makes a block's shortcut first."""

    def unit(conv, norm, *sizes):
        p.conv(f"resnet_model/{p.auto('conv2d')}", conv, *sizes)
        p.bn(f"resnet_model/{p.auto('batch_normalization')}", norm, sizes[2])

    unit("conv1", "bn1", 3, 3, width := 4)
    for stage, block in itertools.product(range(3), range(2)):
        new, outputs = f"layer{stage + 1}.{block}", 4 << stage
        if outputs != width:
            unit(f"{new}.downsample.0", f"{new}.downsample.1", 1, width, outputs)
        unit(f"{new}.conv1", f"{new}.bn1", 3, width, outputs)
        unit(f"{new}.conv2", f"{new}.bn2", 3, outputs, width := outputs)
    p.dense("resnet_model/dense", "fc", width, 10)
    return {f"layer{stage}.0.{norm}" for stage in (2, 3) for norm in ("bn1", "bn2", "downsample.1")}


@model
def dcgan(p):
    p.words = {"kernel": "w", "bias": "biases"}
    for n, width in enumerate([16, 8, 4]):
        p.bn(f"generator/g_bn{n}", f"gen.bn{n}", width)
        p.dense(f"generator/g_h{n + 1}", f"gen.deconv{n + 1}", 5, 5, width // 2, width, bias="inputs")
    for n, width in enumerate([4, 8, 16]):
        p.conv(f"discriminator/d_h{n}_conv", f"disc.conv{n}", 5, width // 2, width, True)
        p.bn(f"discriminator/d_bn{n}", f"disc.bn{n}", width)


@model
def named_unet(p):
    def double(old, new, inputs, outputs):
        for n in (0, 1):
            p.conv(f"{old}/conv{n + 1}", f"{new}.{3 * n}", 3, outputs if n else inputs, outputs)
            p.bn(f"{old}/bn{n + 1}", f"{new}.{3 * n + 1}", outputs)

    double("down_0", "encoders.0", 3, 4)
    double("down_1", "encoders.1", 4, 8)
    double("bottom", "bottleneck", 8, 16)
    for n, width in enumerate([8, 4]):
        p.dense(f"up_{1 - n}/deconv", f"ups.{n}", 2, 2, width, 2 * width, bias="inputs")
        double(f"up_{1 - n}", f"decoders.{n}", 2 * width, width)
    p.conv("logits", "out_conv", 1, 4, 2, True)


@model
def levels_that_count_down(p):
    """A decoder of one width. The source numbers its levels by their resolution, and the port by their turn."""
    p.conv("input", "stem", 3, 3, 8, True)
    for n in range(3):
        p.conv(f"enc{n + 1}/conv", f"down.{n}", 3, 8, 8, True)
    for n in range(3):
        p.conv(f"dec{3 - n}/conv", f"up.{n}", 3, 16, 8, True)
    return {f"up.{n}" for n in range(3)}


def _bert(p, tables, block):
    for old, new, rows in zip(("word", "position", "token_type"), tables, (30, 8, 2), strict=False):
        p.copy(f"bert/embeddings/{old}_embeddings", f"{new}.weight", rows, 8)
    p.norm("bert/embeddings/LayerNorm", tables[3], 8)
    for n in range(3):
        old, new = f"bert/encoder/layer_{n}", [name.format(n) for name in block]
        for word, name in zip(("self/query", "self/key", "self/value", "output/dense"), new, strict=False):
            p.dense(f"{old}/attention/{word}", name, 8, 8)
        p.norm(f"{old}/attention/output/LayerNorm", new[4], 8)
        p.dense(f"{old}/intermediate/dense", new[5], 8, 32)
        p.dense(f"{old}/output/dense", new[6], 32, 8)
        p.norm(f"{old}/output/LayerNorm", new[7], 8)


@model
def bert_with_tied_weights(p):
    tables = [
        f"bert.embeddings.{n}" for n in ("word_embeddings", "position_embeddings", "token_type_embeddings", "LayerNorm")
    ]
    attention = [f"attention.{n}" for n in ("self.query", "self.key", "self.value", "output.dense", "output.LayerNorm")]
    names = [*attention, "intermediate.dense", "output.dense", "output.LayerNorm"]
    _bert(p, tables, [f"bert.encoder.layer.{{}}.{name}" for name in names])
    p.dense("bert/pooler/dense", "bert.pooler.dense", 8, 8)
    p.dense("cls/predictions/transform/dense", "cls.predictions.transform.dense", 8, 8)
    p.norm("cls/predictions/transform/LayerNorm", "cls.predictions.transform.LayerNorm", 8)
    p.copy("bert/embeddings/word_embeddings", "cls.predictions.decoder.weight", 30, 8)
    p.copy("cls/predictions/output_bias", "cls.predictions.bias", 30)
    p.copy("cls/predictions/output_bias", "cls.predictions.decoder.bias", 30)
    p.copy("cls/seq_relationship/output_weights", "cls.seq_relationship.weight", 2, 8)
    p.copy("cls/seq_relationship/output_bias", "cls.seq_relationship.bias", 2)
    return {"cls.predictions.decoder"}


@model
def bert_under_other_names(p):
    names = ["attention.q_lin", "attention.k_lin", "attention.v_lin", "attention.out_lin", "sa_layer_norm"]
    names += ["ffn.lin1", "ffn.lin2", "output_layer_norm"]
    _bert(p, ["tok", "pos", "seg", "emb_norm"], [f"transformer.layer.{{}}.{name}" for name in names])
    p.dense("bert/pooler/dense", "pre_classifier", 8, 8)
    p.copy("output_weights", "classifier.weight", 3, 8)
    p.copy("output_bias", "classifier.bias", 3)


@model
def gpt2(p):
    p.copy("model/wte", "transformer.wte.weight", 30, 8)
    p.copy("model/wpe", "transformer.wpe.weight", 8, 8)
    shapes = {"attn/c_attn": (8, 24), "attn/c_proj": (8, 8), "mlp/c_fc": (8, 32), "mlp/c_proj": (32, 8)}
    for n, (name, shape) in itertools.product(range(3), shapes.items()):
        new = f"transformer.h.{n}.{name.replace('/', '.')}"
        p.target[f"{new}.weight"] = p.new(f"model/h{n}/{name}/w", 1, *shape)[0].T
        p.copy(f"model/h{n}/{name}/b", f"{new}.bias", shape[1])
    for old, new in [*((f"h{n}/ln_{m}", f"h.{n}.ln_{m}") for n in range(3) for m in (1, 2)), ("ln_f", "ln_f")]:
        p.copy(f"model/{old}/g", f"transformer.{new}.weight", 8)
        p.copy(f"model/{old}/b", f"transformer.{new}.bias", 8)
    p.copy("model/wte", "lm_head.weight", 30, 8)
    return {"lm_head"}


@model
def flax_vit(p):
    p.copy("cls", "cls_token", 1, 1, 8)
    p.copy("Transformer/posembed_input/pos_embedding", "pos_embed", 1, 5, 8)
    p.conv("embedding", "patch_embed.proj", 4, 3, 8, True)
    for n in range(3):
        old, new = f"Transformer/encoderblock_{n}", f"blocks.{n}"
        heads = f"{old}/MultiHeadDotProductAttention_1"
        kernels, biases = (
            [p.new(f"{heads}/{word}/{role}", *shape) for word in ("query", "key", "value")]
            for role, shape in [("kernel", (8, 2, 4)), ("bias", (2, 4))]
        )
        for ours, theirs in [("scale", "weight"), ("bias", "bias")]:
            p.copy(f"{old}/LayerNorm_0/{ours}", f"{new}.norm1.{theirs}", 8)
        p.target[f"{new}.attn.qkv.weight"] = np.concatenate([kernel.reshape(8, 8).T for kernel in kernels])
        p.target[f"{new}.attn.qkv.bias"] = np.concatenate(biases, None)
        p.target[f"{new}.attn.proj.weight"] = p.new(f"{heads}/out/kernel", 2, 4, 8).reshape(8, 8).T
        p.copy(f"{heads}/out/bias", f"{new}.attn.proj.bias", 8)
        for ours, theirs in [("scale", "weight"), ("bias", "bias")]:
            p.copy(f"{old}/LayerNorm_2/{ours}", f"{new}.norm2.{theirs}", 8)
        p.dense(f"{old}/MlpBlock_3/Dense_0", f"{new}.mlp.fc1", 8, 32)
        p.dense(f"{old}/MlpBlock_3/Dense_1", f"{new}.mlp.fc2", 32, 8)
    p.copy("Transformer/encoder_norm/scale", "norm.weight", 8)
    p.copy("Transformer/encoder_norm/bias", "norm.bias", 8)
    p.dense("head", "head", 8, 10)
    return {f"blocks.{n}.attn.qkv" for n in range(3)}


@model
def translator(p):
    p.copy("source_embedding/embeddings", "src_emb.weight", 30, 8)
    p.copy("target_embedding/embeddings", "tgt_emb.weight", 30, 8)
    for side, n in itertools.product(("encoder", "decoder"), range(2)):
        old, new = f"{side}/layer_{n}", f"transformer.{side}.layers.{n}"
        kinds = [("self_attention", "self_attn"), ("encdec_attention", "multihead_attn")][: 1 + (side == "decoder")]
        for ours, theirs in kinds:
            kernels = [p.new(f"{old}/{ours}/{word}/kernel", 8, 8).T for word in "qkv"]
            p.target[f"{new}.{theirs}.in_proj_weight"] = np.concatenate(kernels)
            p.dense(f"{old}/{ours}/output_transform", f"{new}.{theirs}.out_proj", 8, 8, bias=False)
        p.dense(f"{old}/ffn/filter_layer", f"{new}.linear1", 8, 32)
        p.dense(f"{old}/ffn/output_layer", f"{new}.linear2", 32, 8)
        for at, ours in enumerate([*dict(kinds), "ffn"], 1):
            p.norm(f"{old}/{ours}/layer_normalization", f"{new}.norm{at}", 8)
    p.dense("logits", "generator", 8, 30)
    return {name.removesuffix(".bias") for name in p.target if ".norm" in name and name.endswith("bias")}


@model
def mixer(p):
    p.conv("stem", "patch_embed", 4, 3, 8, True)
    for n in range(3):
        for at, (old, new) in enumerate([("token_mixing", "mlp_tokens"), ("channel_mixing", "mlp_channels")]):
            p.norm(f"MixerBlock_{n}/LayerNorm_{at}", f"blocks.{n}.norm{at + 1}", 8)
            for m in (0, 1):
                p.dense(f"MixerBlock_{n}/{old}/Dense_{m}", f"blocks.{n}.{new}.fc{m + 1}", 8, 8)
    p.norm("pre_head_layer_norm", "norm", 8)
    p.dense("head", "head", 8, 10)


@model
def wavenet(p):
    p.dense("wavenet/causal_layer", "start_conv", 2, 3, 8)
    for n, word in itertools.product(range(11), ("filter", "gate", "residual", "skip")):
        p.dense(f"wavenet/dilated_stack/layer{n}/{word}", f"{word}_convs.{n}", 1 + (word in ("filter", "gate")), 8, 8)
    for n in (1, 2):
        p.dense(f"wavenet/postprocessing/postprocess{n}", f"end_conv_{n}", 1, 8, 8)


@model
def text_cnn(p):
    p.words = {"kernel": "W", "bias": "b"}
    p.copy("embedding/W", "embed.weight", 30, 8)
    for n, size in enumerate((3, 4, 5)):
        p.dense(f"conv-maxpool-{size}", f"convs.{n}", size, 8, 1, 4)
    p.dense("output", "fc", 12, 2)
    return {"fc"}


@model
def nameless_variables(p):
    for n, shape in enumerate([(5, 5, 1, 4), (5, 5, 4, 8), (8, 16), (16, 16), (16, 16), (16, 10)]):
        p.target[f"net.{2 * n}.weight"] = np.moveaxis(p.new(p.auto("Variable"), *shape), (-1, -2), (0, 1))
        p.copy(p.auto("Variable"), f"net.{2 * n}.bias", shape[-1])


@model
def numbered_variables(p):
    for n, shape in enumerate([(5, 16), (16, 16), (16, 16), (16, 10)], 1):
        p.target[f"fc{n}.weight"] = p.new(f"mlp/W{n}", *shape).T
        p.copy(f"mlp/b{n}", f"fc{n}.bias", shape[-1])


@model
def actor_critic(p):
    for old, new, outputs in [("pi", "actor", 3), ("vf", "critic", 1)]:
        for n, shape in enumerate([(5, 16), (16, 16), (16, outputs)]):
            p.dense(f"{old}/dense{f'_{n}' * (n > 0)}", f"{new}.{2 * n}", *shape)


@model
def automatic_heads(p):
    """Which of the two heads was made first, nothing tells."""
    for new, shape in [("body.0", (5, 16)), ("body.2", (16, 8)), ("head2", (8, 3)), ("head1", (8, 3))]:
        p.dense(p.auto("dense"), new, *shape)
    return {"head1", "head2"}


@model
def recommender(p):
    p.copy("user_embedding/embeddings", "users.weight", 8, 8)
    p.copy("item_embedding/embeddings", "items.weight", 8, 8)
    for new, shape in [("mlp.0", (16, 8)), ("mlp.2", (8, 8)), ("mlp.4", (8, 8)), ("out", (8, 1))]:
        p.dense(p.auto("dense"), new, *shape, bias=new != "mlp.4")


@model
def automatic_stem_and_head(p):
    p.dense(p.auto("dense"), "input_proj", 8, 8)
    for n in range(6):
        p.norm(p.auto("layer_normalization"), f"blocks.{n}.norm", 8)
        for m in (1, 2):
            p.dense(p.auto("dense"), f"blocks.{n}.fc{m}", 8, 8)
    p.norm(p.auto("layer_normalization"), "final_norm", 8)
    p.dense(p.auto("dense"), "head", 8, 8)


@model
def cells_written_out(p):
    p.copy("embedding", "embed.weight", 30, 6)
    p.dense("rnn/gru_cell/gates", "gru.gates", 10, 8)
    p.dense("rnn/gru_cell/candidate", "gru.candidate", 10, 4)
    p.dense("rnn/basic_lstm_cell", "lstm.linear", 9, 20)
    p.dense("dense", "fc", 5, 3)
    return {"lstm.linear", "gru.gates"}


@model
def tensorflow_rnn(p):
    p.copy("embedding", "embed.weight", 30, 6)
    kernel = p.new("rnn/basic_rnn_cell/kernel", 10, 4).T
    p.target |= {"rnn.weight_ih_l0": kernel[:, :6], "rnn.weight_hh_l0": kernel[:, 6:]}
    p.copy("rnn/basic_rnn_cell/bias", "rnn.bias_ih_l0", 4)
    p.target["rnn.bias_hh_l0"] = np.zeros(4, np.float32)
    p.target["decoder.weight"] = p.new("softmax_w", 4, 30).T
    p.copy("softmax_b", "decoder.bias", 30)


@model
def super_resolution(p):
    p.conv(p.auto("conv2d"), "head.0", 3, 3, 8, True)
    for n in range(6):
        p.conv(p.auto("conv2d"), f"body.{n}.conv1", 3, 8, 8, True)
        p.target[f"body.{n}.act.weight"] = p.new(f"{p.auto('p_re_lu')}/alpha", 1, 1, 8).ravel()
        p.conv(p.auto("conv2d"), f"body.{n}.conv2", 3, 8, 8, True)
    p.conv(p.auto("conv2d"), "tail.0", 3, 8, 8, True)
    p.conv(p.auto("conv2d"), "tail.1", 3, 8, 3, True)


@model
def pixel_shuffle(p):
    p.conv(p.auto("conv2d"), "conv1", 5, 3, 8, True)
    p.conv(p.auto("conv2d"), "conv2", 3, 8, 32, True)
    p.conv(p.auto("conv2d"), "conv3", 3, 8, 3, True)
    for name in ("conv2.weight", "conv2.bias"):
        p.target[name] = p.target[name][np.arange(32).reshape(4, 8).T.ravel()]
    return {"conv2"}


@model
def norm_after_a_flatten(p):
    p.conv("conv2d", "conv", 3, 3, 4, True)
    p.bn("batch_normalization", "norm", 36)
    p.dense("dense", "fc", 36, 5)
    for name in p.target.keys() - {"conv.weight", "conv.bias", "fc.bias"}:
        p.target[name] = p.target[name][..., np.arange(36).reshape(9, 4).T.ravel()]
    return {"norm", "fc"}


@model
def flatten_as_wide_as_a_layer_in_no_order(p):
    p.conv("conv", "conv", 3, 3, 4, True)
    p.dense("hidden", "hidden", 16, 5)
    p.dense("code", "code", 5, 16)
    p.target["hidden.weight"] = p.target["hidden.weight"][:, np.arange(16).reshape(4, 4).T.ravel()]
    return {"hidden"}


@model
def roles_of_no_convention(p):
    p.dense("hidden", "fc1", 5, 8, bias=False)
    p.copy("hidden/intercept", "fc1.bias", 8)
    p.dense("out", "fc2", 8, 3)
    return {"fc1"}


@model
def automatic_transformer(p):
    p.copy("embedding/embeddings", "tok_emb.weight", 30, 8)
    p.copy("embedding_1/embeddings", "pos_emb.weight", 8, 8)
    for n in range(3):
        for word in ("q", "k", "v", "out"):
            p.dense(p.auto("dense"), f"layers.{n}.attn.{word}_proj", 8, 8)
        p.norm(p.auto("layer_normalization"), f"layers.{n}.ln1", 8)
        p.dense(p.auto("dense"), f"layers.{n}.ff.0", 8, 16)
        p.dense(p.auto("dense"), f"layers.{n}.ff.2", 16, 8)
        p.norm(p.auto("layer_normalization"), f"layers.{n}.ln2", 8)
    p.dense(p.auto("dense"), "lm_head", 8, 30)
    return {f"layers.{n}.attn.{word}_proj" for n in range(3) for word in ("q", "k", "v", "out")} | {"pos_emb"}


@model
def subclassed_blocks(p):
    """Keras numbers a block's layers through the whole model."""
    p.conv(f"net/{p.auto('conv2d')}", "stem.0", 3, 3, 8)
    p.bn(f"net/{p.auto('batch_normalization')}", "stem.1", 8)
    for n in range(11):
        scope = f"net/{p.auto('res_block')}"
        for m in (0, 1):
            p.conv(f"{scope}/{p.auto('conv2d')}", f"trunk.{n}.body.{3 * m}", 3, 8, 8)
            p.bn(f"{scope}/{p.auto('batch_normalization')}", f"trunk.{n}.body.{3 * m + 1}", 8)
    p.dense("net/dense", "fc", 8, 10)


@model
def wide_resnet(p):
    p.conv("init/init_conv", "conv1", 3, 3, width := 4)
    for stage, unit in itertools.product(range(3), range(2)):
        old, new, outputs = f"unit_{stage + 1}_{unit}", f"block{stage + 1}.layer.{unit}", 4 << stage
        for n, inputs in enumerate([width, outputs], 1):
            p.bn(f"{old}/sub{n}/bn{n}", f"{new}.bn{n}", inputs)
            p.conv(f"{old}/sub{n}/conv{n}", f"{new}.conv{n}", 3, inputs, outputs)
        width = outputs
    p.bn("unit_last/final_bn", "bn1", width)
    p.dense("logit", "fc", width, 10)


@model
def norms_before_their_convolutions(p):
    p.conv("stem", "stem", 3, 3, 8, True)
    for n, m in itertools.product(range(3), (0, 1)):
        p.bn(f"block{n}/bn{m + 1}", f"blocks.{n}.{3 * m}", 8)
        p.conv(f"block{n}/conv{m + 1}", f"blocks.{n}.{3 * m + 2}", 3, 8, 8)
    p.dense("logits", "fc", 8, 10)


@model
def llama(p):
    p.copy("token_embedding/embeddings", "model.embed_tokens.weight", 30, 8)
    for n in range(3):
        old, new = f"transformer_layer_{n}", f"model.layers.{n}"
        for word in ("query", "key", "value", "attention_output"):
            p.dense(f"{old}/self_attention/{word}", f"{new}.self_attn.{word.split('_')[-1][0]}_proj", 8, 8, bias=False)
        p.dense(f"{old}/feedforward_gate_dense", f"{new}.mlp.gate_proj", 8, 24, bias=False)
        p.dense(f"{old}/feedforward_intermediate_dense", f"{new}.mlp.up_proj", 8, 24, bias=False)
        p.dense(f"{old}/feedforward_output_dense", f"{new}.mlp.down_proj", 24, 8, bias=False)
        p.copy(f"{old}/self_attention_layernorm/scale", f"{new}.input_layernorm.weight", 8)
        p.copy(f"{old}/feedforward_layernorm/scale", f"{new}.post_attention_layernorm.weight", 8)
    p.copy("sequence_output_layernorm/scale", "model.norm.weight", 8)
    return {name.removesuffix(".weight") for name in p.target if re.search("norm|[qk]_proj", name)}


@model
def feature_pyramid(p):
    for n, width in enumerate([4, 8, 16]):
        p.conv(f"backbone/c{n + 3}", f"body.layer{n + 1}", 3, width // 2, width, True)
    for n, width in enumerate([4, 8, 16]):
        p.conv(f"fpn_c{n + 3}p{n + 3}", f"fpn.inner_blocks.{n}", 1, width, 6, True)
        p.conv(f"fpn_p{n + 3}", f"fpn.layer_blocks.{n}", 3, 6, 6, True)
    for old, new, outputs in [("classification", "cls_head", 27), ("regression", "reg_head", 36)]:
        for n in range(2):
            p.conv(f"pyramid_{old}_{n}", f"{new}.conv.{2 * n}", 3, 6, 6, True)
        p.conv(f"pyramid_{old}", f"{new}.pred", 3, 6, outputs, True)
    return {"reg_head.pred"}  # as wide as a pixel shuffle would need


@model
def squeezenet(p):
    p.conv("conv1", "features.0", 3, 3, 16, True)
    for n, at in enumerate([3, 4, 6, 7], 2):
        for word, sizes in {"squeeze1x1": (1, 16, 4), "expand1x1": (1, 4, 8), "expand3x3": (3, 4, 8)}.items():
            p.conv(f"fire{n}/{word}", f"features.{at}.{word.replace('squeeze1x1', 'squeeze')}", *sizes, True)
    p.conv("conv10", "classifier.1", 1, 16, 10, True)


@model
def automatic_autoencoder(p):
    for side, widths in [("encoder", (20, 8, 8, 8, 3)), ("decoder", (3, 8, 8, 8, 20))]:
        for n, shape in enumerate(itertools.pairwise(widths)):
            p.dense(p.auto("dense"), f"{side}.{2 * n}", *shape)


@model
def automatic_unet(p):
    def double(new, inputs, outputs):
        for n in (1, 2):
            p.conv(p.auto("conv2d"), f"{new}.conv{n}", 3, inputs if n == 1 else outputs, outputs, True)

    for new, *widths in [("enc1", 3, 4), ("enc2", 4, 8), ("bottleneck", 8, 16)]:
        double(new, *widths)
    for n, width in [(2, 8), (1, 4)]:
        p.dense(p.auto("conv2d_transpose"), f"upconv{n}", 2, 2, width, 2 * width, bias="inputs")
        double(f"dec{n}", 2 * width, width)
    p.conv(p.auto("conv2d"), "final", 1, 4, 2, True)


@model
def spelt_out_numbers(p):
    for n, word in enumerate(["first", "second", "third", "fourth", "fifth"], 1):
        p.dense(f"{word}_layer", f"fc{n}", 8, 8)
    p.dense("readout", "out", 8, 3)
    return {f"fc{n}" for n in range(1, 6)}


@model
def lettered_layers(p):
    p.conv("stem", "conv0", 3, 3, 8, True)
    for n, letter in itertools.product(range(3), "ab"):
        p.conv(f"res{n}/conv_{letter}", f"blocks.{n}.conv{'ab'.index(letter) + 1}", 3, 8, 8)
        p.bn(f"res{n}/bn_{letter}", f"blocks.{n}.norm{'ab'.index(letter) + 1}", 8)


@model
def two_towers(p):
    for old, new in [("image_tower", "visual"), ("text_tower", "text")]:
        for n in range(3):
            p.dense(f"{old}/fc{n + 1}", f"{new}.mlp.{2 * n}", 8, 8)
    p.copy("temperature", "logit_scale")


@model
def convnext(p):
    p.conv("stem/conv", "downsample_layers.0.0", 4, 3, 8, True)
    p.norm("stem/layernorm", "downsample_layers.0.1", 8)
    for n in range(3):
        old, new = f"convnext_stage_0_block_{n}", f"stages.0.{n}"
        p.conv(f"{old}_depthwise_conv", f"{new}.dwconv", 7, 1, 8, True)
        p.norm(f"{old}_layernorm", f"{new}.norm", 8)
        p.dense(f"{old}_pointwise_conv_1", f"{new}.pwconv1", 8, 32)
        p.dense(f"{old}_pointwise_conv_2", f"{new}.pwconv2", 32, 8)
        p.copy(f"{old}_layer_scale/gamma", f"{new}.gamma", 8)
    p.norm("head_layernorm", "norm", 8)
    p.dense("head_dense", "head", 8, 10)


@model
def square_tables(p):
    p.words = SLIM
    p.copy("embed/weights", "embedding.weight", 8, 8)
    p.copy("pos_encoding", "pos_enc", 8, 8)
    for n in range(3):
        p.dense(p.auto("fully_connected"), f"mlp.{2 * n}", 8, 8)
    p.dense("logits", "out", 8, 3)


@model
def sonnet_mlp(p):
    p.words = {"kernel": "w", "bias": "b"}
    p.copy("embed/embeddings", "table.weight", 8, 8)
    for n in range(12):
        p.dense(f"mlp/linear_{n}", f"layers.{n}", 8, 3 if n == 11 else 8)


@model
def convolutions_in_time(p):
    for n, shape in enumerate([(5, 3, 8), (3, 8, 8), (3, 8, 8)]):
        p.dense(p.auto("conv1d"), f"features.{4 * n}", *shape)
        p.bn(p.auto("batch_normalization"), f"features.{4 * n + 1}", 8)
    p.dense(p.auto("dense"), "classifier.0", 8, 8)
    p.bn(p.auto("batch_normalization"), "classifier.1", 8)
    p.dense(p.auto("dense"), "classifier.3", 8, 4)
    return {"features.1", "features.5", "features.9", "classifier.1"}


@model
def gated_blocks(p):
    for n in range(3):
        p.norm(f"block_{n}/pre_norm", f"layers.{n}.norm_in", 8)
        p.dense(f"block_{n}/wi_0", f"layers.{n}.w1", 8, 16, bias=False)
        p.dense(f"block_{n}/wi_1", f"layers.{n}.w3", 8, 16, bias=False)
        p.dense(f"block_{n}/wo", f"layers.{n}.w2", 16, 8, bias=False)
        p.norm(f"block_{n}/post_norm", f"layers.{n}.norm_out", 8)
    return {f"layers.{n}.{word}" for n in range(3) for word in ("norm_in", "norm_out", "w1", "w3")}
