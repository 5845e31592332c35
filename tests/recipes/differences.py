"""Ports in which two implementations hold different numbers for one layer, and their look-alikes that do not.

A builder fills in a `Port` from the published definitions. It returns the tensors that must be flagged. Model-labelled.
"""

import numpy as np

MODELS = {}


def model(builder):
    MODELS[builder.__name__] = builder
    return builder


def linear(p, old, new, outputs, inputs, change=lambda weight: weight):
    p.target[f"{new}.weight"] = change(p.new(f"{old}.weight", outputs, inputs))
    return f"{new}.weight"


def scale(p, old, new, offset=0):
    p.source[f"{old}.weight"] = np.abs(p.new(f"{old}.weight", 8)) + 0.1 - offset
    p.target[f"{new}.weight"] = p.source[f"{old}.weight"] + offset
    return f"{new}.weight"


def halves_of_a_head(weight):
    return weight.reshape(-1, 2, 2, 8).swapaxes(1, 2).reshape(weight.shape)


def exchanged(weight):
    return np.roll(weight, len(weight) // 2, 0)


def attention(p, change):
    linear(p, "attention.wv", "self_attn.v_proj", 8, 8), linear(p, "attention.wo", "self_attn.o_proj", 8, 8)
    return {linear(p, f"attention.w{x}", f"self_attn.{x}_proj", 8, 8, change) for x in "qk"}


@model
def rotary_pairs(p):
    scale(p, "norm", "model.norm")
    return attention(p, halves_of_a_head)


@model
def learned_positions(p):
    linear(p, "pos_emb", "wpe", 20, 8)
    attention(p, np.asarray)
    return set()


@model
def learned_positions_in_the_vision_tower_alone(p):
    linear(p, "vision.pos_emb", "vision.embeddings.position", 20, 8)
    for x in "qkv":
        linear(p, f"vision.attn.w{x}", f"vision.blocks.attn.{x}_proj", 8, 8)
    linear(p, "vision.attn.wo", "vision.blocks.attn.o_proj", 8, 8)
    return attention(p, halves_of_a_head)


@model
def position_wise_mlp(p):
    linear(p, "pos_ffn.w_1", "mlp.fc1", 12, 8), linear(p, "pos_ffn.w_2", "mlp.fc2", 8, 12)
    return attention(p, halves_of_a_head)


@model
def rotary_attention_of_keras_hub(p):
    linear(p, "head", "head", 3, 8)
    for word in ("query", "key"):
        kernel = p.new(f"attention/_{word}_dense/kernel", 8, 2, 4)
        p.target[f"attention.w{word[0]}.weight"] = kernel.reshape(8, 2, 2, 2).swapaxes(2, 3).reshape(8, 8).T
    return {"attention.wq.weight", "attention.wk.weight"}


@model
def one_implementation_in_a_wrapper(p):
    for name in ("q_proj", "k_proj", "v_proj", "o_proj"):
        linear(p, f"module.attn.{name}", f"attn.{name}", 8, 8)
    linear(p, "module.mlp.gate_up_proj", "mlp.gate_up_proj", 24, 8), linear(p, "module.mlp.down", "mlp.down", 8, 12)
    return set()


@model
def fused_head_by_head_and_in_thirds(p):
    def in_thirds(weight):
        return weight.reshape(2, 3, 4, 8).swapaxes(0, 1).reshape(24, 8)

    linear(p, "position", "wpe", 20, 8), linear(p, "attention.dense", "attn.c_proj", 8, 8)
    return {linear(p, "attention.query_key_value", "attn.c_attn", 24, 8, in_thirds)}


@model
def fused_in_thirds_on_both_sides(p):
    linear(p, "wpe", "position", 20, 8), linear(p, "attn.c_proj", "self_attn.out_proj", 8, 8)
    p.copy("attn.c_attn.weight", "self_attn.in_proj_weight", 24, 8)
    return set()


@model
def gate_and_value_in_one_layer(p):
    linear(p, "ffn.wo", "mlp.fc2", 8, 12)
    return {linear(p, "ffn.wi", "mlp.fc1", 24, 8, exchanged)}


@model
def scale_and_shift_in_one_layer(p):
    linear(p, "final.linear", "proj_out", 3, 8)
    return {linear(p, "final.adaLN_modulation.1", "norm_out.linear", 16, 8, exchanged)}


@model
def gate_and_value_by_number(p):
    linear(p, "mlp.c_proj", "ffn.w2", 8, 12)
    return {linear(p, "mlp.w2", "ffn.w1", 12, 8), linear(p, "mlp.w1", "ffn.w3", 12, 8)}


@model
def gate_and_value_by_name(p):
    linear(p, "ffn.gate", "mlp.gate_proj", 12, 8), linear(p, "ffn.up", "mlp.up_proj", 12, 8)
    linear(p, "ffn.down", "mlp.down_proj", 8, 12)
    return set()


@model
def cell_written_out(p):
    linear(p, "out", "head", 3, 4)
    return {linear(p, "lstm.linear", "cell.gates", 16, 9, exchanged)}


@model
def scale_less_one(p):
    linear(p, "embedder", "embed", 20, 8)
    return {scale(p, "final_norm", "norm", offset=1)}


@model
def scale_of_gemma(p):
    linear(p, "embedder", "embed", 20, 8)
    return {scale(p, "layer.pre_feedforward_layernorm", "layer.ffn_norm")}


@model
def flax_decoder(p):
    p.conv("params/Conv_0", "stem", 3, 5, 8, True)
    for n, outputs in enumerate([8, 6]):
        kernel = p.new(f"params/ConvTranspose_{n}/kernel", 2, 2, 8, outputs)
        p.target[f"decoder.{n}.weight"] = kernel[::-1, ::-1].transpose(2, 3, 0, 1)
        p.copy(f"params/ConvTranspose_{n}/bias", f"decoder.{n}.bias", outputs)
    return {"decoder.0.weight", "decoder.1.weight"}


@model
def haiku_decoder(p):
    p.words = {"kernel": "w", "bias": "b"}
    p.conv("net/stem", "stem", 3, 5, 8, True)
    p.target["up.weight"] = p.new("net/up/w", 3, 3, 8, 8)[::-1, ::-1].transpose(2, 3, 0, 1)
    return {"up.weight"}


@model
def keras_decoder(p):
    p.conv("conv2d", "stem", 3, 5, 8, True), p.conv("conv2d_transpose", "up", 2, 8, 8, True)
    return set()


@model
def theano_kernels(p):
    p.target["conv.weight"] = p.new("conv_W", 8, 5, 3, 3)[..., ::-1, ::-1]
    p.copy("conv_b", "conv.bias", 8)
    return {"conv.weight"}


@model
def mlx_kernels(p):
    for name, shape in {"stem": (8, 3, 3, 3), "point": (8, 8, 1, 1), "mix": (6, 8, 3, 3), "time": (4, 6, 6)}.items():
        p.target[f"{name}.weight"] = np.moveaxis(p.new(f"{name}.weight", *shape), 1, -1)
    return set()


@model
def dense_layers_stored_transposed_with_no_bias(p):
    linear(p, "embed", "embed", 20, 8), linear(p, "out", "out", 8, 3, np.transpose)
    shapes = {"widen": (8, 12), "narrow": (12, 8), "mix": (8, 8)}
    return {linear(p, name, name, *shape, np.transpose) for name, shape in shapes.items()}


@model
def adapter_left_beside_a_layer(p):
    down, up = p.new("fc.lora_A.weight", 2, 8), p.new("fc.lora_B.weight", 6, 2)
    linear(p, "head", "head", 3, 6)
    return {linear(p, "fc.base_layer", "fc", 6, 8, lambda weight: weight + up @ down)}


@model
def weight_norm_of_tensorflow(p):
    p.dense("out", "head", 6, 3)
    direction = p.new("hidden/V", 8, 6)
    p.target["fc.weight"] = (p.new("hidden/g", 6) * direction / np.linalg.norm(direction, axis=0)).T
    return {"fc.weight"}


@model
def bias_before_a_batch_norm(p):
    p.conv("conv1", "conv1", 3, 5, 8), p.bn("bn1", "bn1", 8)
    p.target["bn1.running_mean"] = p.target["bn1.running_mean"] - p.new("conv1/bias", 8)
    return {"conv1.weight", "bn1.running_mean"}


@model
def batch_norm_folded_into_its_convolution(p):
    p.conv("conv1", "conv1", 3, 5, 8, True), p.bn("bn1", "gone", 8), p.dense("fc", "fc", 8, 3)
    p.target = {name: value for name, value in p.target.items() if "gone" not in name}
    p.target["conv1.weight"] = p.target["conv1.weight"] * p.source["bn1/gamma"][:, None, None, None]
    return {"conv1.weight", "conv1.bias"}
