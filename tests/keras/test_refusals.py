"""What cannot run is refused by name, and a cut or a plugin gets past it."""

import h5py
import numpy as np
import pytest

import regraft
from regraft import RegraftError
from tests.keras.support import change_config, functional, layer, layers_of

ONES = {"x": np.ones((1, 4), np.float32)}
PLUGIN = """
from regraft import keras_layer

@keras_layer("Gate")
def gate(g, layer, x):
    return g.op("Mul", x, g.op("Pow", layer.weight(0), float(layer.config["power"])))

@keras_layer("triple")
def triple(g, layer, x):
    return g.op("Mul", x, 3.0)
"""
PASSES_THE_MASK = """
@keras_layer("Gate.compute_mask")
def gate_mask(g, layer, x):
    return layer.mask
"""


@pytest.mark.parametrize("case", ["tf2/custom.h5", "3.16/custom.keras"])
def test_a_plugin_defines_a_class_a_lambda_and_a_mask(answer, tmp_path, case):
    found, plugin = answer(case), tmp_path / "plugin.py"
    with pytest.raises(RegraftError, match=r'(?s)Gate \(block/gate\).*Lambda \(triple\).*@keras_layer\("Gate"\)'):
        regraft.load(*found.paths).run(found.inputs)
    plugin.write_text(PLUGIN)
    with pytest.raises(RegraftError, match=r'@keras_layer\("Gate.compute_mask"\)'):
        regraft.load(*found.paths, plugin=plugin).run(found.inputs)
    plugin.write_text(PLUGIN + PASSES_THE_MASK)
    found.check(regraft.load(*found.paths, plugin=plugin).run(found.inputs, outputs=list(found.expected)))


def test_the_layers_on_either_side_run(answer):
    found = answer("3.16/custom.keras")
    model = regraft.load(*found.paths)
    found.check(model.run(found.inputs, outputs=["embedding"]))
    found.check(model.run({"triple": found.expected["triple"]}))


@pytest.mark.parametrize(
    ("entry", "version", "message"),
    [
        (layer("a", "Attention", "x"), "2.2.4", "its class is not one that regraft knows"),
        (layer("a", "Activation", "x", activation="gelu"), "2.2.4", r'@keras_layer\("activations.gelu"\)'),
        (layer("a", "Activation", "x", activation="mine"), "3.4.1", "activation mine"),
        (layer("a", "ReLU", "x", strange=1), "2.15.0", "strange=1"),
        (layer("a", "ReLU", "x", call={"strange": 1}), "2.15.0", "cannot be called with these arguments"),
        (layer("a", "ReLU", "nothing"), "2.15.0", "reads nothing, which is no layer"),
        (layer("a", "ReLU", "a"), "2.15.0", "a result of a that nothing makes"),
        (layer("x", "ReLU", "x"), "2.15.0", "2 of its layers are called x"),
        (layer("a", "Dense", "x", units=2), "2.15.0", "name the file of weights"),
        (layer("a", "Reshape", "x", target_shape=[3]), "2.15.0", "4 values cannot take the shape"),
        (layer("a", "AlphaDropout", "x", call={"training": True}, rate=0.5), "2.15.0", "training=True"),
        (layer("a", "ReLU", "x"), "new", "version 'new'"),
    ],
)
def test_a_refusal_names_its_cause(tmp_path, entry, version, message):
    with pytest.raises(RegraftError, match=message):
        regraft.load(functional(tmp_path, entry, version=version)).run(ONES)


@pytest.mark.parametrize("case", ["tf2/sequential.h5", "3.16/sequential.keras"])
@pytest.mark.parametrize(
    ("setting", "message"), [({"units": 5}, r"\(2, 2\), where \(2, 5\) is needed"), ({"use_bias": False}, "1 weight")]
)
def test_weights_that_do_not_fit_the_config(answer, case, setting, message):
    found = answer(case)
    change_config(found.paths[0], lambda config: [*layers_of(config)][-1]["config"].update(setting))
    with pytest.raises(RegraftError, match=message):
        regraft.load(*found.paths).run(found.inputs)


@pytest.mark.parametrize("case", ["tf2/sequential.h5", "3.16/sequential.keras"])
def test_stored_weights_for_no_layer(answer, case):
    found = answer(case)
    change_config(found.paths[0], lambda config: config["config"]["layers"].pop())
    with pytest.raises(RegraftError, match="the config has no such layer"):
        regraft.load(*found.paths).run(found.inputs)


def test_a_listed_weight_that_is_missing(answer):
    found = answer("tf2/sequential.h5")
    with h5py.File(found.paths[0], "r+") as file:
        del file["model_weights/words/words/embeddings:0"]
    with pytest.raises(RegraftError, match="listed, but not stored"):
        regraft.load(*found.paths).run(found.inputs)


def test_nested_models_that_multiply_are_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr("regraft.formats.keras.lowering.steps.MAX_STEPS", 500)
    block = layer("m", "ReLU", "x")
    for _ in range(30):
        block["inbound_nodes"] = [[["x", 0, 0, {}]], [["m", 0, 0, {}]]]
        layers = [layer("x", "InputLayer"), block]
        block = layer("m", "Model", "x", layers=layers, input_layers=[["x", 0, 0]], output_layers=[["m", 1, 0]])
    with pytest.raises(RegraftError, match="more than 500 layers"):
        regraft.load(functional(tmp_path, block)).run(ONES)


@pytest.mark.parametrize(
    "entry",
    [
        layer("a", "LayerScale", "x", init_values=0.1, projection_dim=4),
        layer("a", "StochasticDepth", "x", drop_path_rate=0.5),
        layer("a", "CustomScaleLayer", "x", "x", scale=0.5),
        layer("a", "RandomInvert", "x"),
        layer("a", "MelSpectrogram", "x"),
    ],
)
def test_a_class_of_the_users_is_not_taken_for_keras_own(tmp_path, entry):
    with pytest.raises(RegraftError, match=rf'@keras_layer\("{entry["class_name"]}"\)'):
        regraft.load(functional(tmp_path, entry)).run(ONES)


def test_the_classes_of_keras_applications_are_known_by_their_layer_names(tmp_path):
    branch = layer("block35_1_conv", "ReLU", "x")
    residual = layer("a", "CustomScaleLayer", "x", "block35_1_conv", scale=0.5)
    depth = layer("convnext_tiny_stage_0_block_1_stochastic_depth", "StochasticDepth", "a", drop_path_rate=0.5)
    (y,) = regraft.load(functional(tmp_path, branch, residual, depth)).run(ONES).values()
    np.testing.assert_array_equal(y, ONES["x"] * 1.5)
